import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysearch.execution.packing import PackCapacity, TrialQueue
from raysearch.execution.worker_info import compute_task_seconds
from raysearch.models.autoencoder import AutoencoderConfig
from raysearch.tuning.trial import Trial


def estimate_memory(trial):
    return trial.config.estimate_memory(122, 1000)


def build_packs(shapes, capacity, max_size=math.inf):
    """`shapes` are (depth, width, seed)."""
    queue = TrialQueue(lambda trial: trial.config.pack_key, estimate_memory)
    queue.add(
        Trial(number, AutoencoderConfig(depth=depth, width=width, latent=1), seed, 1, 1, "explore")
        for number, (depth, width, seed) in enumerate(shapes)
    )
    return [queue.take_pack(capacity, max_size) for _ in iter(queue.__len__, 0)]


shape_strategy = st.tuples(
    st.sampled_from([3, 5]), st.sampled_from([16, 32, 64, 512]), st.integers(0, 2)
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(shape_strategy, min_size=1, max_size=60), st.integers(1, 20))
def test_every_trial_is_packed_once_with_similar_trials_within_capacity(shapes, max_members):
    capacity = PackCapacity(max_members, 32 * 2**20, math.inf, 15e6)
    packs = build_packs(shapes, capacity)
    assert sorted(trial.number for pack in packs for trial in pack) == list(range(len(shapes)))
    for pack in packs:
        weights = [estimate_memory(trial).parameter_count for trial in pack]
        assert len({trial.config.depth for trial in pack}) == 1
        assert 512 * (max(weights) - min(weights)) <= capacity.step_overhead
        assert len(pack) <= min(capacity.count_members(estimate_memory(trial)) for trial in pack)


def test_packs_are_even_and_keep_a_seed_together():
    packs = build_packs(
        [(5, 64, seed) for _ in range(9) for seed in (0, 1)], PackCapacity(16, math.inf, math.inf)
    )
    assert [[trial.seed for trial in pack] for pack in packs] == [[0] * 9, [1] * 9]


def test_narrow_members_are_padded_only_if_cheaper_than_separate_pack():
    capacity = PackCapacity(
        16, math.inf, math.inf, 512 * 30_000
    )  # Padding 64 to 128 adds 28,000 weights.
    assert [*map(len, build_packs([(5, 128, 0), (5, 64, 0)], capacity))] == [2]
    assert [*map(len, build_packs([(5, 128, 0), (5, 64, 0), (5, 64, 0)], capacity))] == [1, 2]


def test_little_memory_makes_small_packs():
    assert len(build_packs([(5, 64, 0)] * 8, PackCapacity(16, math.inf, 10e6))[0]) == 2


def test_a_scan_of_many_seeds_gets_packs_of_one_seed():
    packs = build_packs(
        [(5, 64, seed) for seed in range(4) for _ in range(15)], PackCapacity(32, 2**30, 2**40)
    )
    assert [[trial.seed for trial in pack] for pack in packs] == [[seed] * 15 for seed in range(4)]


@pytest.mark.parametrize(
    ("device", "worker_count", "seconds"),
    [("cpu", 1, 4), ("cpu", 100, 4), ("cpu", 200, 8), ("cpu", 1000, 10), ("cuda", 1000, 20)],
)
def test_tasks_lengthen_among_many_workers(device, worker_count, seconds):
    assert compute_task_seconds(device, worker_count) == seconds
