"""Move rows to a device, shuffle them for training, and split them into chunks for scoring."""

import math
import warnings
import weakref
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.engine.device import Hardware
from raysearch.engine.rng import SeedKey, derive_keys, hash_counters, permute_indices
from raysearch.engine.stacked_mlp import StackedMLP

LARGE_PARAMETER_COUNT, LARGE_MODEL_CHUNK_SIZE = 4_000_000, 256
"""A larger network takes seconds to score the padding of a larger chunk."""
SCORING_CHUNK_SIZE = {"cpu": 512, "cuda": 4096}
SINGLE_MODEL_CHUNK_SIZE, MAX_NARROW_INPUTS = 2048, 128
"""For one model with few inputs, larger chunks still fit a CPU's cache, and need fewer calls."""

_device_copies: dict[tuple[int, str], Tensor] = {}


def as_tensor(array: NDArray, device: str = "cpu") -> Tensor:
    """Return a view of `array` on the CPU, or a copy on another device.

    A read-only array, as those in Ray's object store are, must not be written through the view.
    It is copied to a GPU once, and the copy is cached until the array is freed.
    """
    if (key := (id(array), device)) in _device_copies:
        return _device_copies[key]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        tensor = torch.from_numpy(array).to(device)
    if not tensor.is_cpu and not array.flags.writeable:
        _device_copies[key] = tensor
        weakref.finalize(array, _device_copies.pop, key)
    return tensor


class Shuffler:
    """Samples each epoch's row order, on the device. The order does not depend on the pack.

    Seed key i samples `epoch_rows` of `row_counts[i]` rows without replacement, and repeats them if
    there are too few. A GPU's order differs from a CPU's, because numpy's shuffle is sequential.
    """

    def __init__(
        self,
        seed_keys: Sequence[SeedKey],
        row_counts: Sequence[int],
        epoch_rows: int,
        hardware: Hardware,
    ) -> None:
        self._streams = [*zip(seed_keys, row_counts, strict=True)]
        self._epoch_rows, self._is_gpu = epoch_rows, hardware.is_gpu
        self._keys = derive_keys(seed_keys, hardware.device)[:, None]
        self._row_counts = torch.tensor(row_counts, device=hardware.device)[:, None]

    def sample_indices(self, epoch: int) -> Tensor:
        """Return (seed keys, epoch rows)."""
        if self._is_gpu:
            keys = hash_counters(self._keys, self._keys.new_full([1], epoch))
            positions = torch.arange(self._epoch_rows, device=keys.device)
            return permute_indices(keys, positions, self._row_counts)
        orders = [
            np.random.default_rng([*key, epoch]).choice(count, min(count, self._epoch_rows), False)
            for key, count in self._streams
        ]
        return torch.from_numpy(np.stack([np.resize(order, self._epoch_rows) for order in orders]))


def group_by_seed(seed_keys: Sequence[SeedKey]) -> tuple[list[SeedKey], list[int]]:
    """Split members into the largest equal-sized runs that share a seed key.

    Returns the distinct keys, and for each group the index of its key.
    """
    group_keys = seed_keys[:: math.gcd(*(len(list(run)) for _, run in groupby(seed_keys)))]
    distinct_keys = list(dict.fromkeys(group_keys))
    return distinct_keys, [distinct_keys.index(key) for key in group_keys]


def select_cyclic(samples: Tensor, step_count: Tensor, hardware: Hardware) -> Tensor:
    """Return `samples[step_count % len(samples)]`. A GPU does not synchronize for it."""
    if hardware.is_gpu:
        return samples.index_select(0, step_count.long().view(1) % len(samples))[0]
    return samples[int(step_count) % len(samples)]


def iterate_chunks(
    x: Tensor, network: StackedMLP | None = None, is_row_major: bool = False
) -> Iterator[tuple[Tensor, int]]:
    """Yield ([groups,] rows, inputs) as (groups, inputs, chunk size), with the valid row count.

    All chunks share one buffer and size, so a row's result does not depend on its index.
    Its memory has the layout of `x` if `is_row_major`, or if that suits `network`.
    """
    size = SCORING_CHUNK_SIZE.get(x.device.type, 512)
    if network and network.member_count == 1 and x.shape[-1] <= MAX_NARROW_INPUTS:
        size = max(size, SINGLE_MODEL_CHUNK_SIZE)
    if network and x.is_cpu and max(network.parameter_counts) > LARGE_PARAMETER_COUNT:
        size = LARGE_MODEL_CHUNK_SIZE
    buffer = x.new_zeros(*x.shape[:-2], x.shape[-1], size)
    if is_row_major or (network and network.is_tiled):
        buffer = buffer.view(buffer.mT.shape).mT
    for rows in x.split(buffer.shape[-1], -2):
        buffer[..., : rows.shape[-2]].copy_(rows.mT)
        yield buffer.view(-1, *buffer.shape[-2:]), rows.shape[-2]
