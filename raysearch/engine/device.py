"""The device and precision that a pack trains with, and the fastest matmul back end there."""

import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal, Self

import torch
from torch import Tensor

from raysearch.options import Precision


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    precision: Literal["fp32", "bf16"] = "fp32"
    compile_kernels: bool = True
    """Whether a CPU runs numba's kernels, which take half a second to load."""
    emulate_gpu: bool = False
    """Whether a CPU takes the code paths and the random streams of a GPU, as a reference."""

    @classmethod
    def from_precision(cls, device: str, precision: Precision) -> Self:
        """Resolve the precision `auto` for `device`."""
        if precision == "auto":
            return cls(device, "bf16" if supports_bf16(device) else "fp32")
        return cls(device, precision)

    @property
    def is_gpu(self) -> bool:
        return self.device != "cpu" or self.emulate_gpu

    @property
    def uses_numba(self) -> bool:
        return self.compile_kernels and not self.is_gpu

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of activations and gradients in training. Weights and scores are fp32."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def synchronize(self) -> None:
        """Wait for the kernels that have been launched."""
        if self.device != "cpu":
            torch.cuda.synchronize()

    def group_members[T](self, members: Sequence[T]) -> list[list[T]]:
        """Split fp32 inference: one batch on a GPU, and single members, which fit a CPU's cache."""
        return [[*members]] if self.is_gpu and members else [[member] for member in members]

    def copy_to_host(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Copy `tensors`, ordered by decreasing element size, in a single transfer."""
        if not self.is_gpu:
            return tensors
        parts = [tensor.reshape(-1).view(torch.uint8) for tensor in tensors]
        copies = torch.cat(parts).cpu().split([len(part) for part in parts])
        return [c.view(t.dtype).view(t.shape) for c, t in zip(copies, tensors, strict=True)]


def supports_bf16(device: str) -> bool:
    """Return whether `device` multiplies bf16 natively. Emulation is slower than fp32."""
    if device == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def use_fastest_fp32_matmul() -> Iterator[None]:
    """Route fp32 matmuls on the CPU to oneDNN or MKL, whichever is faster on this machine."""
    with _set_fp32_precision("bf16" if _is_onednn_exact_and_faster() else "ieee"):
        yield


@contextmanager
def _set_fp32_precision(precision: str) -> Iterator[None]:
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, settings.fp32_precision = settings.fp32_precision, precision
    try:
        yield
    finally:
        settings.fp32_precision = previous


@cache
def _is_onednn_exact_and_faster() -> bool:
    """Measure the error and time of fp32 matmuls under `fp32_precision="bf16"`.

    That setting selects oneDNN instead of MKL. On AMD cores oneDNN still computes in fp32, at
    twice MKL's speed. On other cores it rounds to bf16, so the error must be checked.
    """
    left, right = torch.rand(2, 8, 128, 128, generator=torch.Generator().manual_seed(0))

    def measure_seconds() -> float:
        return min(timeit.repeat(lambda: left @ right, number=1, repeat=8))

    with _set_fp32_precision("bf16"):
        error = (left @ right - left.double() @ right.double()).abs().max().item()
        onednn_seconds = measure_seconds()
    with _set_fp32_precision("ieee"):
        return error < 1e-4 and onednn_seconds < measure_seconds()
