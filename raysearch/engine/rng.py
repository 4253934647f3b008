"""Counter-based random numbers, computed on the device for all members at once.

A value is a hash of a 64-bit key and a counter, so it depends on neither the pack nor the device.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

SeedKey = tuple[int, ...]
"""The integers that seed a random stream."""

# The constants of SplitMix64, as signed integers. int64 arithmetic wraps around.
INCREMENT, MULTIPLIER1, MULTIPLIER2 = (
    value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
FEISTEL_ROUNDS = 6


def derive_keys(seed_keys: Sequence[SeedKey], device: str) -> Tensor:
    """Return one int64 key per seed key."""
    keys = [np.random.SeedSequence(key).generate_state(1, np.uint64) for key in seed_keys]
    return torch.from_numpy(np.concatenate(keys).view(np.int64)).to(device)


def hash_counters(keys: Tensor, counters: Tensor) -> Tensor:
    """Return output number `counters` of SplitMix64 seeded with `keys`. The two broadcast."""
    x = keys + counters * INCREMENT
    x = x.bitwise_xor_(_shift_right(x, 30)).mul_(MULTIPLIER1)
    x = x.bitwise_xor_(_shift_right(x, 27)).mul_(MULTIPLIER2)
    return x.bitwise_xor_(_shift_right(x, 31))


def sample_normal(keys: Tensor, counters: Tensor) -> Tensor:
    """Return standard normal fp32 values. `keys` and `counters` broadcast."""
    uniform = (hash_counters(keys, counters) >> 40).float().add_(0.5).div_(2**23)  # In (-1, 1)
    return uniform.erfinv_().mul_(math.sqrt(2))


def permute_indices(keys: Tensor, indices: Tensor, sizes: Tensor) -> Tensor:
    """Map `indices` (n, length) through random permutations of `range(size)`, one per row.

    `keys` and `sizes` are (n, 1). The cost does not depend on `sizes`, unlike that of a sort.
    Each round rotates the range, then applies a Feistel round to its largest `width` x `height`
    prefix, which leaves fewer than `width` indices to the other rounds.
    """
    width = sizes.double().sqrt().long()
    height = sizes // width
    round_keys = _shift_right(
        hash_counters(keys, torch.arange(FEISTEL_ROUNDS, device=keys.device)), 2
    )
    for key in round_keys.split(1, 1):
        indices = (indices + key) % sizes
        row = indices // width
        hashed = (row ^ key) * MULTIPLIER1
        column = (indices + ((hashed ^ hashed >> 32) * MULTIPLIER2 >> 32)) % width
        indices = torch.where(row < height, torch.addcmul(row, column, height), indices)
    return indices


def _shift_right(x: Tensor, bit_count: int) -> Tensor:
    """A logical shift. torch shifts int64 arithmetically."""
    return (x >> bit_count).bitwise_and_(2 ** (64 - bit_count) - 1)
