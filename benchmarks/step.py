"""The training step against one core's peak matmul rate: python -m benchmarks.step.

Only the members' own matmuls count as work, not the padding. A sparse first layer counts as dense.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch

from raysearch.data import load_dataset
from raysearch.engine.device import Hardware, supports_bf16, use_fastest_fp32_matmul
from raysearch.models.autoencoder import AutoencoderConfig, create_pack
from raysearch.models.base import Member
from raysearch.problem import Problem
from raysearch.tuning.space_loader import load_space

LATENT_SIZES = {64: range(16, 32), 128: range(56, 64), 512: range(126, 128)}
"""Width -> the members' latent sizes."""


def measure_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=4))


def measure_peak_rate(dtype: torch.dtype) -> float:
    """Return the highest FLOP/s over square matmuls of several sizes."""
    squares = (torch.rand(size, size).to(dtype) for size in (256, 512, 1024, 2048))
    return max(2 * len(x) ** 3 / measure_seconds(partial(torch.mm, x, x)) for x in squares)


def count_flops(config: AutoencoderConfig, active_count: int, input_count: int) -> int:
    """Count for one row: three matmuls per layer, but no gradient at the inputs."""
    first, *others = (
        a * b for a, b in pairwise((active_count, *config.get_layer_sizes(input_count)[1:]))
    )
    return 2 * (2 * first + 3 * sum(others))


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    data = Problem(load_dataset("nsl-kdd"), load_space("song-2021"), 0).build_training_data(
        "minmax", None
    )
    (row_count, input_count), active_count = data.train.x.shape, int(data.train.x.any(0).sum())
    print("| Precision | Peak GFLOP/s | Model | Members | µs per member | Of peak |")
    print("|---|--:|---|--:|--:|--:|")
    with use_fastest_fp32_matmul():
        for precision in ("bf16", "fp32") if supports_bf16("cpu") else ("fp32",):
            hardware = Hardware("cpu", precision)
            peak_rate = measure_peak_rate(hardware.dtype)
            for width, sizes in LATENT_SIZES.items():
                configs = [AutoencoderConfig(width=width, latent=size) for size in sizes]
                pack = create_pack([Member(c, (0, 0)) for c in configs], data, hardware)
                epoch = partial(pack.train_epoch, 1)
                row_seconds = measure_seconds(epoch) / row_count
                rate = sum(count_flops(c, active_count, input_count) for c in configs) / row_seconds
                step = 1e6 * row_seconds * configs[0].batch_size / len(configs)
                print(
                    f"| {hardware.precision} | {peak_rate / 1e9:.0f} | (5,{width}) "
                    f"| {len(configs)} | {step:.0f} | {rate / peak_rate:.0%} |"
                )


if __name__ == "__main__":
    main()
