"""Check a GPU's first training step against the CPU's."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from raysearch.engine.device import Hardware
from raysearch.models.base import EncodedSplit, Family, Member, TrainingData

MAX_RELATIVE_ERROR = {"fp32": 0.01, "bf16": 0.1}


class GpuCheckError(RuntimeError):
    """A GPU's step has failed, or differs from the CPU's by more than rounding."""


@torch.no_grad()
def check_first_step(
    family: Family, members: Sequence[Member], data: TrainingData, hardware: Hardware
) -> None:
    """Train the pack's smallest and largest member for one step on both devices, and score.

    Raises `GpuCheckError` if their gradients or scores differ.
    """
    x, classes = data.train.x, data.train.classes
    by_size = sorted(members, key=lambda m: m.config.estimate_memory(x.shape[1], 0).parameter_count)
    sample = [Member(m.config.for_single_step(), m.seed_key) for m in (by_size[0], by_size[-1])]
    batch_size = sample[0].config.batch_size
    stride = max(len(x) // batch_size, 1)
    split = EncodedSplit(x[::stride].copy(), classes[::stride].copy())
    data = replace(data, train=split, epoch_rows=batch_size)

    def run_step(hardware: Hardware) -> dict[str, Tensor]:
        pack = family.create_pack(sample, data, hardware)
        pack.train_epoch(1)
        scores = pack.score(torch.tensor(split.x, device=hardware.device))
        # After one step, Adam's first moment is proportional to the gradient.
        return {"gradients": pack.optimizer.mean.cpu(), "scores": scores[0].values.cpu()}

    limit = MAX_RELATIVE_ERROR[hardware.precision]
    try:
        actual = run_step(hardware)
    except RuntimeError as failure:  # As when torch has no kernels for the GPU's architecture.
        raise GpuCheckError(f"its first step raised {failure!r}") from failure
    for name, expected in run_step(Hardware(emulate_gpu=True)).items():
        error = ((actual[name] - expected).norm() / expected.norm().clamp(min=1e-30)).item()
        if expected.norm().isfinite() and not error <= limit:
            raise GpuCheckError(
                f"the {name} of its first step differ from the CPU's by {error:.1%}, "
                f"and the limit in {hardware.precision} is {limit:.0%}"
            )
