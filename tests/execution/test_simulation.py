"""The real scheduler and packing, on the simulated clock of `benchmarks.simulation`."""

import numpy as np
import pytest

from benchmarks import task_times
from benchmarks.record_scans import read_scans
from benchmarks.simulation import simulate_search
from benchmarks.surrogate import Surrogate
from raysearch.options import SearchOptions


@pytest.fixture(scope="module")
def scan():
    return read_scans("multi")["letter"]


def test_surrogate_has_the_scans_means_on_its_grid(scan):
    values = [
        [c["mcc"][c["auc"].argmax()] for c in seeds.values()] for seeds in scan.curves.values()
    ]
    means, surrogate = np.mean(values, axis=1), Surrogate(scan)
    regrets = [surrogate.compute_regret(config) for config in scan.curves]
    assert regrets == pytest.approx((means.max() - means).tolist(), abs=1e-9)


def test_more_workers_finish_sooner_with_the_same_selection(scan):
    space, model = task_times.build_timed_space(), task_times.TaskTimeModel.fit(2)
    one, sixteen = (
        simulate_search(
            space,
            SearchOptions(trials=192, concurrency=48, cpus=count),
            Surrogate(scan).get_curve,
            model,
        )
        for count in (1, 16)
    )
    assert one.best_config == sixteen.best_config
    assert one.utilisation == pytest.approx(1)
    assert sixteen.seconds < one.seconds / 8
