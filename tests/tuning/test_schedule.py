"""Decisions depend on the seed and the concurrency, and not on timing or on interruptions."""

import math
import random

import numpy as np
import pytest
from optuna import pruners, samplers

from raysearch import InputError
from raysearch.options import SearchOptions
from raysearch.tuning.pruner import SuccessiveHalving
from raysearch.tuning.schedule import Schedule
from raysearch.tuning.selection import create_missing_jobs, rank_configs, select_best_config
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.strategies.latent_size import LatentSizeSearch
from raysearch.tuning.strategies.model_based import SurrogateSearch
from raysearch.tuning.strategy import Parallelism
from raysearch.tuning.trial import Trial

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

PARAMETERS = {"width": [16, 32], "latent": {"low": 1, "high": 15}, "noise": {"low": 0, "high": 1}}
CONTENT = {"epochs": 9, "seeds": 2, "grace": 0.11, "parameters": PARAMETERS}
SPACE = load_space(CONTENT)
HALVING = SuccessiveHalving.from_name("asha", SPACE)


def train_epoch(trial):
    """Advance by one epoch of a curve that peaks at latent size 6. High noise diverges."""
    config, epoch = trial.config, trial.epoch + 1
    value = (0.9 - 0.1 * math.log(config.latent / 6) ** 2 - config.noise / 10) * (1 - 0.5 / epoch)
    auc = math.nan if config.noise > 0.9 and epoch == 2 else epoch
    trial.extend_curve({"epoch": [epoch], "auc": [auc], "mcc": [value + trial.seed / 1000]})


def run_search(create_strategy, concurrency, timing_seed=0, restart_rate=0, on_step=None):
    """Train pending trials in a random order, and sometimes replace the strategy by a new one."""
    schedule, strategy, rng = Schedule(), create_strategy(), random.Random(timing_seed)
    while True:
        while (count := schedule.count_observable(concurrency)) is not None:
            if rng.random() < restart_rate:
                strategy = create_strategy()
            plan = schedule.request_plan(strategy, count, concurrency, math.inf)
            if not plan and not count:
                return schedule.trials
            schedule.apply_plan(plan, count, concurrency)
        if on_step:
            on_step(schedule)
        train_epoch(rng.choice([trial for trial in schedule.in_flight if trial.is_pending]))


def describe_trials(trials):
    return [(t.config, t.seed, t.state, t.epoch, t.role) for t in trials]


COMPONENTS = {
    "default": lambda: ("gp", HALVING),
    "tpe, hyperband": lambda: (samplers.TPESampler(seed=1), pruners.HyperbandPruner(1, 9)),
    "qmc, halving": lambda: (
        samplers.QMCSampler(seed=1, warn_independent_sampling=False),
        pruners.SuccessiveHalvingPruner(1),
    ),
    "nsga, median": lambda: (
        samplers.NSGAIISampler(population_size=4, seed=1),
        pruners.MedianPruner(1),
    ),
}


@pytest.mark.parametrize("create_components", COMPONENTS.values(), ids=COMPONENTS)
def test_trials_depend_on_neither_timing_nor_restarts(create_components):
    def create_strategy():
        return SurrogateSearch(SPACE, *create_components(), 30, seed=0)

    trials = run_search(create_strategy, 7)
    assert {trial.state for trial in trials} >= {"complete", "pruned"}
    for timing_seed in (1, 2):
        repeated = run_search(create_strategy, 7, timing_seed, restart_rate=0.1)
        assert describe_trials(repeated) == describe_trials(trials)


def test_unseeded_sampler_resumes_with_the_logged_configurations():
    class RecordingSampler(samplers.RandomSampler):
        def after_trial(self, study, trial, state, values):
            told[trial.number] = trial.params

    told = {}
    trials = run_search(
        lambda: SurrogateSearch(SPACE, RecordingSampler(), HALVING, 20, 0), 4, 0, 0.5
    )
    assert told == {t.number: t.config.model_dump(include=set(PARAMETERS)) for t in trials[:20]}


@pytest.mark.parametrize("concurrency", [1, 5, 16])
def test_concurrency_trials_stay_in_flight_while_budget_is_left(concurrency):
    def record_count(schedule):
        assert len(schedule.in_flight) <= concurrency
        if len(schedule.trials) < 40:
            counts.add(len(schedule.in_flight))

    counts = set()
    run_search(
        lambda: SurrogateSearch(SPACE, "gp", HALVING, 40, 0), concurrency, 0, 0, record_count
    )
    assert counts == {concurrency}


@pytest.mark.parametrize(
    ("trial_count", "workers", "expected"),
    [(32, 1, 12), (32, 4, 12), (32, 64, 32), (200, 2, 50), (2048, 2, 192), (2048, 64, 512)],
)
def test_default_concurrency_follows_workers_and_budget(trial_count, workers, expected):
    search = SurrogateSearch(SPACE, "gp", HALVING, trial_count, 0)
    assert search.suggest_concurrency([], Parallelism(workers, 32 * workers)) == expected


def test_grid_sampler_sees_real_values_and_ends_the_search():
    grid = {"width": [32], "latent": [2, 9], "noise": [0, 0.5]}
    sampler = samplers.GridSampler(grid, seed=0)
    trials = run_search(lambda: SurrogateSearch(SPACE, sampler, pruners.NopPruner(), 50, 0), 1)
    explored = sorted((t.config.latent, t.config.noise) for t in trials if t.role == "explore")
    assert explored == [(2, 0), (2, 0.5), (9, 0), (9, 0.5)]


def test_initial_configurations_are_tried_first():
    initial = [{"width": 16, "latent": 3, "noise": 0.25}, {"latent": 12}]
    space = load_space(CONTENT | {"initial": initial})
    first, second, *_ = run_search(lambda: SurrogateSearch(space, "gp", HALVING, 6, 0), 4)
    assert first.config == space.build_config(initial[0])
    assert (second.config.latent, second.config.width) == (12, 32)


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ([{"latent": 16}], "initial has latent 16, but parameters allows only 1 to 15"),
        ([{"depth": 3}], r"initial has depth 3, but parameters allows only \[5\]"),
        ([{"width": 16, "latent": 8}], "latent size is not below the width"),
        ({"latent": 2}, "initial must be a list"),
    ],
)
def test_invalid_initial_configuration_is_refused(initial, message):
    with pytest.raises(InputError, match=message):
        SurrogateSearch(load_space(CONTENT | {"initial": initial}), "gp", HALVING, 6, 0)


@pytest.mark.parametrize("value", ["grid", samplers.TPESampler, pruners.NopPruner()])
def test_other_value_than_a_sampler_is_refused(value):
    with pytest.raises(InputError, match="must be tpe, gp, random or an Optuna sampler object"):
        SearchOptions.from_keywords({"sampler": value})


def make_trials(results):
    """`results` maps a latent size to each seed's MCC, or to the state in which it ended."""
    trials = []
    for latent, seeds in results.items():
        for seed, result in enumerate(seeds):
            config = SPACE.build_config({"width": 32, "latent": latent, "noise": 0})
            trials.append(trial := Trial(len(trials), config, seed, 9, 9, "explore"))
            if result in ("failed", "pruned"):
                trial.state = result
            else:
                trial.extend_curve({"epoch": [9], "auc": [result], "mcc": [result]})
    return trials


def test_failed_seed_is_replaced_once_and_does_not_disqualify():
    trials = make_trials({1: [0.9, "failed"], 2: [0.5, 0.5], 3: [0.8, "failed", "failed"]})
    assert select_best_config(trials, SPACE).latent == 1
    jobs = create_missing_jobs([trials[0].config, trials[-1].config], trials, SPACE, "confirm")
    assert [(job.config.latent, job.seed) for job in jobs] == [(1, 2)]


def test_diverged_seed_counts_as_zero_in_search_and_in_latent():
    trials = make_trials({1: [0.9, np.nan], 2: [0.6, 0.6], 3: [np.nan, np.nan]})
    assert [(r.config.latent, r.mean) for r in rank_configs(trials, "mcc")] == [(2, 0.6), (1, 0.45)]
    space = load_space({"parameters": {"width": 32, "latent": [1, 2]}})
    trials = make_trials({1: [0.9, np.nan, np.nan], 2: [0.6, 0.6, 0.6]})
    assert LatentSizeSearch(space, 6).select_best(trials).latent == 2


def test_finalist_gets_every_fold_and_folds_have_equal_weight():
    space = SPACE.model_copy(update={"folds": 3, "seeds": 1})
    trials = make_trials({1: [0.9, "pruned", 0.3, 0.7]})
    assert [
        job.seed for job in create_missing_jobs([trials[0].config], trials, space, "confirm")
    ] == [4]
    assert rank_configs(trials, "mcc", 3)[0].mean == pytest.approx((0.8 + 0.3) / 2)
