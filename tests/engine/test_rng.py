import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from raysearch.engine.batching import Shuffler
from raysearch.engine.device import Hardware
from raysearch.engine.rng import derive_keys, hash_counters, sample_normal

EMULATED = Hardware(emulate_gpu=True)


def test_hash_matches_splitmix64_on_python_integers():
    expected = []
    for counter in range(1, 6):
        x = (1234567 + counter * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(x ^ x >> 31)
    actual = hash_counters(torch.tensor(1234567), torch.arange(1, 6))
    assert actual.numpy().view(np.uint64).tolist() == expected


def test_samples_are_normal_and_uncorrelated():
    keys = derive_keys([(0, 0), (0, 1)], "cpu")[:, None]
    first, second = sample_normal(keys, torch.arange(100_000)).numpy()
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.01


@pytest.mark.parametrize("hardware", [Hardware(), EMULATED])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=4), st.integers(1, 3000))
def test_epoch_repeats_no_row_early_and_does_not_depend_on_pack(hardware, counts, epoch_rows):
    keys = [(0, seed) for seed in range(len(counts))]
    orders = Shuffler(keys, counts, epoch_rows, hardware).sample_indices(3)
    for key, count, order in zip(keys, counts, orders, strict=True):
        uses = order.bincount(minlength=count)
        assert (len(uses), uses.sum()) == (count, epoch_rows)
        assert uses.max() - uses.min() <= 1
        assert order.equal(Shuffler([key], [count], epoch_rows, hardware).sample_indices(3)[0])


@pytest.mark.parametrize("row_count", [97, 1000, 53_874])
def test_gpu_order_is_uniform_for_single_rows_and_for_neighbours(row_count):
    shuffler = Shuffler([(seed,) for seed in range(500)], [row_count] * 500, 2, EMULATED)
    first, second = torch.cat([shuffler.sample_indices(epoch) for epoch in range(40)]).T
    for values, low in ((first, 0), ((second - first) % row_count, 1)):
        bins = (torch.arange(low, row_count) * 50 // row_count).bincount()
        observed = (values * 50 // row_count).bincount()
        assert stats.chisquare(observed, bins.double() / bins.sum() * len(values)).pvalue > 0.001
