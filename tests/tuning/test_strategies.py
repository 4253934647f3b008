"""Strategies, replayed on synthetic scans whose best configuration is known."""

import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler

from raysearch.execution.replay import ReplayExecutor
from raysearch.tuning.pruner import SuccessiveHalving
from raysearch.tuning.samplers import create_sampler
from raysearch.tuning.samplers.transform import SpaceTransform
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.strategies.grid import GridSearch
from raysearch.tuning.strategies.latent_size import LatentSizeSearch
from raysearch.tuning.strategies.model_based import SurrogateSearch
from raysearch.tuning.strategies.shortlist import build_log_spaced_search
from raysearch.tuning.study import SearchStudy
from raysearch.tuning.trial import Trial

SEEDS = range(8)
LATENT_RANGE = {"latent": {"low": 1, "high": 31}}
SPACE = load_space({"epochs": 27, "seeds": 3, "grace": 0.11, "parameters": LATENT_RANGE})


def compute_peaked_value(config):
    return 0.9 - 0.1 * math.log(config.latent / 6) ** 2


def make_curves(objective, noise_std=0.005, space=SPACE):
    rng, epochs = np.random.default_rng(0), np.arange(1, space.epochs + 1)
    growth = 1 - 0.5 / epochs
    return {
        config: {
            seed: {"epoch": epochs, "auc": growth, "mcc": growth * (objective(config) + offset)}
            for seed, offset in enumerate(rng.normal(0, noise_std, len(SEEDS)))
        }
        for config in space.iter_grid()
    }


def make_search(sampler="tpe", pruner="asha", trial_count=24, space=SPACE):
    halving = SuccessiveHalving.from_name(pruner, space)
    return SurrogateSearch(space, sampler, halving, trial_count, seed=0)


STRATEGIES = {
    "scan": GridSearch(SPACE),
    "latent": LatentSizeSearch(SPACE, 24),
    "shortlist": build_log_spaced_search(SPACE, 8, 3),
    "tpe, asha": make_search(),
    "gp, none": make_search("gp", "none", 12),
    "random, median": make_search("random", "median"),
}


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_strategy_finds_the_optimum_ends_every_trial_and_is_deterministic(strategy):
    curves = make_curves(compute_peaked_value)
    trials = ReplayExecutor(curves, SEEDS).execute(strategy)
    assert 5 <= strategy.select_best(trials).latent <= 7
    assert all(trial.state in ("complete", "pruned") and trial.reason for trial in trials)
    assert max(Counter((trial.config, trial.seed) for trial in trials).values()) == 1
    assert strategy.is_finished(trials)
    repeated = ReplayExecutor(curves, SEEDS).execute(strategy)
    assert [(t.config, t.epoch) for t in repeated] == [(t.config, t.epoch) for t in trials]


@pytest.mark.parametrize("name", ["scan", "latent", "tpe, asha", "gp, none"])
def test_diverged_trial_is_recorded_and_never_selected(name):
    curves = make_curves(compute_peaked_value)
    for config, seeds in curves.items():
        for curve in seeds.values() if config.latent in (5, 6, 7) else ():
            curve["auc"] = np.where(curve["epoch"] < 3, curve["auc"], np.nan)
    trials = ReplayExecutor(curves, SEEDS).execute(STRATEGIES[name])
    assert {trial.state for trial in trials if trial.config.latent in (5, 6, 7)} == {"diverged"}
    assert STRATEGIES[name].select_best(trials).latent not in (5, 6, 7)


def make_study_at_rung(values, final_values=()):
    """Trials that have reported `values` at epoch 3. The first ones end with `final_values`."""
    study = optuna.create_study(
        direction="maximize", pruner=SuccessiveHalving.from_name("asha", SPACE)
    )
    trials = [study.ask() for _ in values]
    for trial, value in zip(trials, values, strict=True):
        trial.report(value, 3)
    for trial, value in zip(trials, final_values, strict=False):
        study.tell(trial, value)
    return trials


@pytest.mark.parametrize("order", [range(9), range(8, -1, -1)], ids=["worst first", "best first"])
def test_halving_promotes_the_top_third_in_any_order(order):
    trials = dict(zip(order, make_study_at_rung([value / 10 for value in order]), strict=True))
    assert {value for value, trial in trials.items() if not trial.should_prune()} == {6, 7, 8}


@pytest.mark.parametrize(("gains", "is_pruned"), [([0.1] * 3, True), ([0, 0.1, 0.2], False)])
def test_margin_promotes_a_weaker_trial_only_if_gains_vary(gains, is_pruned):
    *_, near_trial, far_trial = make_study_at_rung([0.7, 0.7, 0.7, 0.55, 0.45], np.add(0.7, gains))
    assert near_trial.should_prune() == is_pruned
    assert far_trial.should_prune()


def test_seeds_of_a_configuration_share_one_pruning_decision():
    study = SearchStudy(SPACE, RandomSampler(0), SuccessiveHalving.from_name("asha", SPACE), 0)
    trials = []
    for number, value in enumerate([0.9, 0.5, 0.1, 0.4, 0.6, 0.2]):
        config = study.ask(SPACE.build_config({"latent": 1 + number % 3}))
        trials.append(Trial(number, config, number // 3, 3, 27, "explore"))
        trials[-1].extend_curve({"epoch": [3], "auc": [0.9], "mcc": [value]})
    study.assign_trials(trials)
    assert [trial.number for trial in study.observe(dict.fromkeys(trials, 3))] == [1, 2, 4, 5]


def test_pruning_saves_epochs_and_finalists_get_every_seed():
    trials = ReplayExecutor(make_curves(compute_peaked_value), SEEDS).execute(make_search())
    assert sum(t.epoch for t in trials if t.role == "explore") < 0.7 * 24 * SPACE.epochs
    best_config = make_search().select_best(trials)
    assert sum(t.config == best_config and t.state == "complete" for t in trials) >= SPACE.seeds


def test_confirmation_corrects_an_outlying_first_seed():
    space = load_space({"epochs": 2, "seeds": 4, "parameters": {"latent": [2, 3]}})
    curves = make_curves(lambda config: config.latent / 10, noise_std=0, space=space)
    curves[space.build_config({"latent": 2})][0]["mcc"] += 0.15
    strategy = make_search("random", "none", 4, space)
    assert strategy.select_best(ReplayExecutor(curves, SEEDS).execute(strategy)).latent == 3


def limit_epochs(strategy, epochs):
    """Wrap `strategy` so that it has time for `epochs` epochs."""

    def plan(request):
        budget = epochs - sum(trial.epoch for trial in request.trials)
        return strategy.plan(replace(request, epoch_budget=budget))

    return SimpleNamespace(plan=plan, suggest_concurrency=strategy.suggest_concurrency)


def test_no_trial_starts_beyond_the_epoch_budget():
    executor = ReplayExecutor(make_curves(compute_peaked_value), SEEDS)
    assert not executor.execute(limit_epochs(make_search(trial_count=100), 10))


@pytest.mark.parametrize("epochs", [400, 700, 2000])
def test_search_with_confirmation_fits_the_epoch_budget(epochs):
    executor = ReplayExecutor(make_curves(compute_peaked_value), SEEDS, concurrency=12)
    trials = executor.execute(limit_epochs(make_search(trial_count=10_000), epochs))
    assert epochs / 2 < sum(trial.epoch for trial in trials) <= epochs


def sample_after_random_trials(space, sampler_name, objective, trial_count, sample_count):
    """Return the configurations that a sampler proposes after `trial_count` complete trials."""
    sampler, rng = create_sampler(sampler_name, space, 0), np.random.default_rng(0)
    study = SearchStudy(space, sampler, SuccessiveHalving.from_name("none", space), 0)
    configs = [study.ask(SpaceTransform(space).sample_config(rng)) for _ in range(trial_count)]
    trials = [Trial(n, c, n, space.epochs, space.epochs, "explore") for n, c in enumerate(configs)]
    for trial in trials:
        trial.extend_curve({"epoch": [space.epochs], "auc": [1], "mcc": [objective(trial.config)]})
    study.assign_trials(trials)
    study.observe(dict.fromkeys(trials, space.epochs))
    return [study.ask() for _ in range(sample_count)]


def test_gp_sampler_outperforms_random_after_16_noisy_trials():
    def compute_value(config):
        return (config.scaling == "log") - 5 * config.noise + math.log(config.latent, 63)

    parameters = {"depth": [3, 5], "width": [64, 128], "latent": {"low": 1, "high": 63}}
    parameters |= {"noise": [0, 0.05, 0.2], "scaling": ["minmax", "log"]}
    parameters |= {"learning_rate": {"low": 5e-4, "high": 1e-2}}
    space, rng = load_space({"parameters": parameters}), np.random.default_rng(0)
    gp_configs, random_configs = (
        sample_after_random_trials(
            space, name, lambda c: compute_value(c) + rng.normal(0, 0.2), 16, n
        )
        for name, n in {"gp": 8, "random": 200}.items()
    )
    assert np.mean([*map(compute_value, gp_configs)]) > np.quantile(
        [*map(compute_value, random_configs)], 0.85
    )


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_sampler_returns_varied_allowed_configurations(sampler):
    space = load_space("song-2021")
    configs = sample_after_random_trials(space, sampler, lambda config: config.width, 12, 150)
    assert set(configs) <= set(space.iter_grid())
    assert len(set(configs)) > 20
