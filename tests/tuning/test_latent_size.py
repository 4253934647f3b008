import math

import numpy as np
import pytest

from raysearch import InputError
from raysearch.execution.replay import ReplayExecutor
from raysearch.tuning.space import list_latent_sizes
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.strategies.latent_size import LatentSizeSearch
from raysearch.tuning.strategies.shortlist import select_log_spaced


def build_space(**parameters):
    return load_space(
        {"epochs": 1, "parameters": {"depth": 3, "latent": list_latent_sizes(63), **parameters}}
    )


def compute_peak(config):
    return 0.9 - 0.1 * math.log(config.latent / 7) ** 2


def replay(space, objective, noise_std, trials_per_structure=None, seed=0):
    """Return the strategy and its trials, on `objective` with independent noise."""
    rng, one = np.random.default_rng(seed), np.ones(1, int)
    curves = {
        config: {
            s: {"epoch": one, "auc": one, "mcc": rng.normal(objective(config), noise_std, 1)}
            for s in range(48)
        }
        for config in space.iter_grid()
    }
    strategy = LatentSizeSearch.from_budget(space, trials_per_structure)
    return strategy, ReplayExecutor(curves, range(48)).execute(strategy)


@pytest.mark.parametrize("seed", range(5))
def test_default_budget_finds_a_peak_and_states_few_ties(seed):
    strategy, trials = replay(build_space(), compute_peak, 0.005, seed=seed)
    ties = strategy.fit_posterior(trials).find_ties(best := strategy.select_best(trials))
    assert len(trials) == 8
    assert compute_peak(best) > 0.885
    assert 7 in ties
    assert set(ties) <= {3, 5, 7, 10, 15}


def test_flat_curve_stops_early_with_every_size_tied():
    strategy, trials = replay(build_space(), lambda _: 0.99, 0.0003, 24)
    assert len(trials) == 4
    assert len(strategy.fit_posterior(trials).find_ties(strategy.select_best(trials))) == 11


def test_larger_budget_is_spent_only_at_high_noise():
    counts = [len(replay(build_space(), compute_peak, std, 48)[1]) for std in (0.0005, 0.1)]
    assert counts[0] <= 16
    assert counts[1] == 48


def test_three_structures_share_sixteen_trials():
    def compute_value(config):
        return compute_peak(config) + 0.05 * (config.width == 128)

    strategy, trials = replay(build_space(width=[32, 64, 128]), compute_value, 0.005)
    assert len(trials) == 16
    assert compute_value(strategy.select_best(trials)) > 0.93


def test_unrelated_structures_are_all_tried():
    def compute_value(config):
        return compute_peak(config) - 0.2 * (config.scaling != "quantile")

    strategy, trials = replay(
        build_space(scaling=["log", "minmax", "quantile"]), compute_value, 0.005
    )
    assert strategy.select_best(trials).scaling == "quantile"


@pytest.mark.parametrize("budget", [1, 2, 3, 5])
def test_any_budget_is_kept_and_recommends_a_trained_size(budget):
    strategy, trials = replay(build_space(), compute_peak, 0.005, budget)
    assert len(trials) == budget
    assert strategy.select_best(trials) in [trial.config for trial in trials]


def test_every_size_of_a_wide_layer_can_be_searched():
    space = build_space(width=256, latent={"low": 1, "high": 255})
    strategy, trials = replay(space, compute_peak, 0.005, 12)
    assert 5 <= strategy.select_best(trials).latent <= 10


def test_too_many_configurations_are_refused():
    with pytest.raises(InputError, match="5,000 configurations, and the limit of latent is 4,096"):
        LatentSizeSearch(build_space(width=8192, latent={"low": 1, "high": 5000}), 8)


@pytest.mark.parametrize(("high", "count"), [(31, 8), (9, 8), (3, 8), (1, 2)])
def test_log_spaced_sizes_are_distinct_and_span_the_range(high, count):
    sizes = select_log_spaced([*range(1, high + 1)], count)
    assert (len(set(sizes)), sizes[0], sizes[-1]) == (min(high, count), 1, high)
