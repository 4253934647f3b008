"""A trial's random streams. Each use has its own, so that no use shifts another's samples."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from raysearch.engine.stacked_mlp import LayerSizes


class Stream(IntEnum):
    """The values are part of the seeds, so changing one changes every result."""

    WEIGHTS = 1
    ICVAE_ORDER = 2
    ICVAE_NOISE = 3
    OVERSAMPLING = 4
    DNN_ORDER = 5


def initialize_weights(sizes: LayerSizes, seed_key: Sequence[int]) -> Tensor:
    """Return normal weights of variance 2 / fan-in and zero biases, as one member's vector."""
    rng, parts = np.random.default_rng([*seed_key, Stream.WEIGHTS, *sizes]), []
    for fan_in, fan_out in pairwise(sizes):
        parts += [rng.normal(0, np.sqrt(2 / fan_in), fan_in * fan_out), np.zeros(fan_out)]
    return torch.from_numpy(np.concatenate(parts, dtype=np.float32))


def derive_seed(seed_key: Sequence[int]) -> int:
    return int(np.random.SeedSequence(seed_key).generate_state(1)[0])


def sample_host_normal(seed_key: Sequence[int], *shape: int) -> Tensor:
    """Sample with torch's CPU generator, which on a CPU is faster than the counter-based one."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(derive_seed(seed_key)))
