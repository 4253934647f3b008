"""Elementwise operations, written once in torch and compiled to a single pass over memory.

Eager torch makes one pass per operator, and converts bf16 to fp32 and back in each. On a CPU that
would be two fifths of a training step, so the operation is compiled there. On a GPU and in
scoring, an operation with a registered kernel runs as torch's in-place operators.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from raysearch.engine.device import Hardware

ElementwiseOp = Callable[..., tuple[Tensor, ...]]
"""Maps the targets and the operands to the targets' new values.

It may use arithmetic, comparisons, and the torch functions that `tracing` implements.
"""
Kernel = Callable[[], object]

_eager_kernels: dict[ElementwiseOp, Callable[..., object]] = {}


def register_eager_kernel(op: ElementwiseOp, kernel: Callable[..., object]) -> None:
    """Declare that `kernel`, called with the arguments of `op`, applies it in place."""
    _eager_kernels[op] = kernel


def build_kernel(
    hardware: Hardware,
    op: ElementwiseOp,
    targets: Sequence[Tensor],
    operands: Sequence[Tensor],
    sums: Tensor | None = None,
) -> Kernel:
    """Return a kernel that applies `op` in place to `targets`, contiguous tensors of one shape.

    `operands` broadcast to that shape. `sums` receives the first target's sums over the last axis.
    """
    if hardware.uses_numba:
        # Importing numba takes half a second.
        from raysearch.engine.kernels.elementwise_loops import compile_kernel

        return compile_kernel(op, targets, operands, sums)
    eager_kernel = _eager_kernels.get(op)

    def run_eagerly() -> None:
        if eager_kernel:
            eager_kernel(*targets, *operands)
        else:
            for target, value in zip(targets, op(*targets, *operands), strict=True):
                target.copy_(value)
        if sums is not None:
            torch.sum(targets[0], -1, out=sums.view(targets[0].shape[:-1]))

    return run_eagerly
