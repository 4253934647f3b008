"""Rank configurations by their mean objective over seeds, and give them the seeds they lack."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import count, islice
from statistics import fmean

from raysearch.models.base import Config
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Job, Role, Trial, get_valued_trials, group_by_config


@dataclass(frozen=True)
class ConfigResult:
    """A configuration, and the objective value of each of its scored or diverged trials."""

    config: Config
    values: Sequence[float]
    mean: float
    """The mean over seeds. Every fold has the same weight."""


def rank_configs(
    trials: Sequence[Trial], objective: str, fold_count: int | None = None
) -> list[ConfigResult]:
    """Return a result for each configuration that has a model, the highest mean first."""
    results = []
    for config, config_trials in group_by_config(get_valued_trials(trials)).items():
        if any(trial.is_usable for trial in config_trials):
            values, by_fold = [t.get_value(objective) for t in config_trials], defaultdict(list)
            for trial, value in zip(config_trials, values, strict=True):
                by_fold[trial.get_validation_fold(fold_count)].append(value)
            results.append(ConfigResult(config, values, fmean(map(fmean, by_fold.values()))))
    return sorted(results, key=lambda result: -result.mean)


def get_confirmed_results(trials: Sequence[Trial], space: Space) -> list[ConfigResult]:
    """Rank the configurations that have every seed or, if none has, those with the most seeds.

    A seed whose workers crashed has no value, but does not disqualify its configuration.
    """
    failed = [trial for trial in trials if trial.state == "failed"]
    seed_counts = {}
    for config, ended in group_by_config([*get_valued_trials(trials), *failed]).items():
        by_fold = Counter(trial.get_validation_fold(space.folds) for trial in ended)
        seed_counts[config] = sum(min(seed_count, space.seeds) for seed_count in by_fold.values())
    results = rank_configs(trials, space.objective, space.folds)
    required_count = max((seed_counts[result.config] for result in results), default=0)
    return [result for result in results if seed_counts[result.config] == required_count]


def select_best_config(trials: Sequence[Trial], space: Space) -> Config | None:
    return next((result.config for result in get_confirmed_results(trials, space)), None)


def create_missing_jobs(
    configs: Sequence[Config],
    trials: Sequence[Trial],
    space: Space,
    role: Role,
    in_flight: Container[Trial] = (),
) -> list[Job]:
    """Return the jobs that give each of `configs` `space.seeds` unpruned trials on every fold.

    Seed s validates on fold s mod k. A confirmation replaces the first failed trial of a fold.
    """
    trials_by_config, fold_count, jobs = group_by_config(trials), space.folds or 1, []
    for config in configs:
        for fold in range(fold_count):
            existing = [t for t in trials_by_config.get(config, ()) if t.seed % fold_count == fold]
            states = [trial.state for trial in existing if trial not in in_flight]
            lost_count = states.count("pruned") + (role == "confirm" and "failed" in states)
            used_seeds = {trial.seed for trial in existing}
            free_seeds = (seed for seed in count(fold, fold_count) if seed not in used_seeds)
            seeds = islice(free_seeds, max(space.seeds + lost_count - len(existing), 0))
            jobs += [Job(config, seed, space.epochs, space.epochs, role) for seed in seeds]
    return sorted(jobs, key=lambda job: job.seed)
