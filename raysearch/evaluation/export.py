"""Build a run's detector from its trials, using only validation rows to choose."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from statistics import fmean

import torch

from raysearch.detector.ensemble import BOOSTED_TREES, GAUSSIAN, NEIGHBOURS
from raysearch.evaluation.assembly import ValidatedDetector, assemble_detector
from raysearch.evaluation.ensemble_selection import (
    COST_PER_PARAMETER,
    Ensemble,
    evaluate_ensemble,
    select_greedily,
    select_seed_blend,
)
from raysearch.evaluation.members import (
    Candidate,
    ValidationRows,
    iter_fitted_members,
    load_refits,
    load_trial,
)
from raysearch.models.base import Config
from raysearch.models.gaussian import MAX_INPUTS
from raysearch.models.scoring_cost import estimate_scoring_seconds
from raysearch.problem import Problem
from raysearch.storage.run_directory import RunDirectory
from raysearch.storage.summary import MemberResult
from raysearch.tuning.trial import Trial, get_refits, get_scored_trials, group_by_config

MAX_BLENDED_SEEDS = 3
"""The time that `predict` takes is proportional to the number of seeds in a detector."""
MAX_CANDIDATE_TRIALS = 24
"""Ensemble selection considers this many of a family's trials, the best first."""
TREES_WEIGHT = 3
"""Gradient boosting's weight. A network's log-odds vary more, and would dominate an equal mean."""
DEFAULT_SCALING = "quantile"
SCORING_OVERTIME_SECONDS = 5
"""The best seeds are evaluated alone only if that is likely to end this soon after `--time`."""


@dataclass(frozen=True, eq=False)
class Export:
    config: Config
    """The first family's best configuration, with one choice of each shared parameter."""
    selected: ValidatedDetector
    seeds: Sequence[Candidate]
    """The networks of `config`, the best first."""
    seed_detectors: Sequence[ValidatedDetector]
    """One single-model detector for each of `seeds`, or none if they would overrun `--time`."""
    description: str
    members: list[MemberResult]
    network_gains: dict[str, float]
    """For each branch with other candidates: the validation objective that networks add."""
    trees: Candidate | None
    """The detector's gradient boosting, which also serves as that baseline."""


@dataclass(frozen=True, eq=False)
class _Branch:
    ensemble: Ensemble
    rows: ValidationRows
    without_networks: Ensemble | None = None
    """What selection gives if no network is a candidate."""

    @property
    def name(self) -> str:
        return next(iter(self.ensemble)).group.metadata.branch


@torch.no_grad()
def export_detector(
    problems: Mapping[str, Problem], run: RunDirectory, best_configs: Mapping[str, Config | None]
) -> Export:
    """Give each of `problems` a branch. The first one's best configuration must not be None."""
    (model, problem), *other_problems = problems.items()
    seeds = _load_seeds(problem, run, best_configs[model])
    rows_by_folds = {f: ValidationRows(problem, f) for f in {(*m.fold_groups,) for m in seeds}}
    seed_detectors = [
        assemble_detector([{seed: 1}], rows_by_folds[*seed.fold_groups,])
        for seed in (seeds if _has_time_to_score(seeds, problem, run) else ())
    ]
    config = problem.space.family.CONFIG(**_get_most_common_config(seeds))
    matching = [m for m in seeds if m.group.metadata.config == config.model_dump(mode="json")]
    rows = rows_by_folds[*matching[0].fold_groups,]

    if problem.space.ensemble_size:
        branches = [_select_branch(rows, run, matching, has_trees=False)]
    else:
        branches = [_Branch(_blend_seeds(rows, seeds, matching), rows)]
    for model, problem in other_problems:
        # Each branch must be validated on rows that no member of the other one trained on.
        rows = ValidationRows(problem, rows.folds)
        networks = _load_seeds(problem, run, best_configs[model])
        has_trees = not is_wide_and_time_limited(run)
        if (branch := _select_branch(rows, run, networks, has_trees)).ensemble:
            branches.append(branch)
    return Export(
        config,
        assemble_detector([branch.ensemble for branch in branches], rows),
        seeds,
        seed_detectors,
        "; ".join(_describe_branch(branch, is_named=len(branches) > 1) for branch in branches),
        [result for branch in branches for result in _iter_member_results(branch)],
        {
            branch.name: _compute_network_gain(branch)
            for branch in branches
            if branch.without_networks
        },
        next((m for m in branches[-1].ensemble if m.group.metadata.model == BOOSTED_TREES), None),
    )


def is_wide_and_time_limited(run: RunDirectory) -> bool:
    """On wide data, boosting and each further scaling take seconds that `--time` does not leave."""
    return run.metadata.data.report.inputs > MAX_INPUTS and bool(run.metadata.settings.get("time"))


def _has_time_to_score(networks: Sequence[Candidate], problem: Problem, run: RunDirectory) -> bool:
    parameter_count = sum(network.parameter_count for network in networks)
    seconds = estimate_scoring_seconds(parameter_count, problem.evaluated_row_count)
    limit = run.metadata.settings.get("time") or math.inf
    return seconds <= max(limit - run.elapsed_seconds, 0) + SCORING_OVERTIME_SECONDS


def _rank_trials(trials: Sequence[Trial], problem: Problem) -> list[Trial]:
    return sorted(get_scored_trials(trials), key=lambda t: -t.get_metric(problem.space.objective))


def _load_seeds(problem: Problem, run: RunDirectory, config: Config | None) -> list[Candidate]:
    """Return the refits of `config`, or else its trials, the best first."""
    if config is None:
        return []
    trials = group_by_config(run.state.trials)[config]
    if refits := [trial for trial in get_refits(run.state.trials, config) if trial.is_usable]:
        return load_refits(problem, run, refits, get_scored_trials(trials))
    return [load_trial(problem, run, trial) for trial in _rank_trials(trials, problem)]


def _get_most_common_config(seeds: Sequence[Candidate]) -> dict:
    configs = [member.group.metadata.config for member in seeds]
    return max(configs, key=configs.count)


def _blend_seeds(
    rows: ValidationRows, seeds: Sequence[Candidate], matching: Sequence[Candidate]
) -> Ensemble:
    """Export one configuration. `matching` are the `seeds` that agree on the shared parameters."""
    problem, space = rows.problem, rows.problem.space
    if not space.blend or space.folds:
        return {matching[0]: 1}
    can_blend = problem.labelled and not space.family.SUPERVISED
    gaussians = iter_fitted_members(
        rows, GAUSSIAN, space.get_values("scaling") if can_blend else ()
    )
    # The best seed's value has selection bias, so a blend is compared with the seeds' mean.
    mean_value = fmean(evaluate_ensemble({seed: 1}, rows)[0] for seed in seeds)
    return select_seed_blend(matching[:MAX_BLENDED_SEEDS], [*gaussians], rows, mean_value)


def _select_branch(
    rows: ValidationRows, run: RunDirectory, best: Sequence[Candidate], has_trees: bool
) -> _Branch:
    """Select from a family's trials and from cheaper models. `best` are its best seeds."""
    problem, space = rows.problem, rows.problem.space
    if space.folds:  # Other configurations have no refit, and may lack folds.
        networks = [member for member in best if set(rows.folds) <= set(member.fold_groups)][:1]
    else:
        trials = _rank_trials(run.state.get_trials(space.model), problem)
        loaded = {seed.trial: seed for seed in best}  # Their scores are cached, too.
        networks = [
            loaded.get(trial) or load_trial(problem, run, trial)
            for trial in trials[:MAX_CANDIDATE_TRIALS]
            if trial in loaded or _can_repay_cost(trial, problem)
        ]
    select = partial(select_greedily, size=space.ensemble_size or 1)
    if space.family.SUPERVISED:
        # Trees are invariant to the scaling, so they share the best network's encoded rows.
        scalings = [m.group.metadata.encoding.scaling for m in networks] + [DEFAULT_SCALING]
        fitted = [*iter_fitted_members(rows, BOOSTED_TREES, scalings[:1] * has_trees)]
        select = partial(select, initial=dict.fromkeys(fitted, TREES_WEIGHT), row_sets=[rows])
    elif problem.labelled:
        fitted = _fit_anomaly_models(rows, problem.list_scalings())
        # Synthetic anomalies favour a model of all columns over one that only fits known attacks.
        synthetic = ValidationRows(problem, rows.folds, is_synthetic=True)
        select = partial(select, initial={}, row_sets=[rows, synthetic])
    else:
        # A Gaussian cannot learn the few attacks that unlabelled rows may hold, as the others do.
        fitted = _fit_anomaly_models(
            rows, [problem.sole_scaling or DEFAULT_SCALING, *problem.list_scalings()]
        )
        initial = {member: 1 for member in fitted[:1] if member.group.metadata.model == GAUSSIAN}
        select = partial(select, initial=initial, row_sets=[rows])
    ensemble = select([*fitted, *networks])
    if space.family.SUPERVISED and networks and not set(networks) & set(ensemble):
        ensemble = {**ensemble, networks[0]: 0}
    return _Branch(ensemble, rows, select(fitted))


def _can_repay_cost(trial: Trial, problem: Problem) -> bool:
    """A network whose cost exceeds any gain in the objective is not worth reading."""
    estimate = trial.config.estimate_memory(problem.dataset.schema.input_count, 0)
    return COST_PER_PARAMETER * estimate.parameter_count < 1


def _fit_anomaly_models(rows: ValidationRows, scalings: Sequence[str]) -> list[Candidate]:
    scalings = [*dict.fromkeys(scalings)]
    return [m for name in (GAUSSIAN, NEIGHBOURS) for m in iter_fitted_members(rows, name, scalings)]


def _describe_branch(branch: _Branch, is_named: bool) -> str:
    counts = Counter(member.name for member, weight in branch.ensemble.items() if weight)
    text = " + ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())
    if any(member.is_refit for member in branch.ensemble):
        text += ", refitted on all training rows"
    return f"{branch.name} branch: {text}" if is_named else text


def _iter_member_results(branch: _Branch) -> Iterator[MemberResult]:
    """A member's gain is what it adds to the objective of those that were selected before it."""
    items = branch.ensemble.items()
    values = [
        evaluate_ensemble(dict(islice(items, n + 1)), branch.rows)[0] for n in range(len(items))
    ]
    for (member, weight), (before, after) in zip(items, pairwise([0, *values]), strict=True):
        description = f"{member.name} ({member.details})" + ", for class names only" * (not weight)
        yield MemberResult(branch=branch.name, description=description, gain=after - before)


def _compute_network_gain(branch: _Branch) -> float:
    ensembles = branch.ensemble, branch.without_networks or {}
    values = [evaluate_ensemble(ensemble, branch.rows)[0] for ensemble in ensembles]
    return values[0] - values[1]
