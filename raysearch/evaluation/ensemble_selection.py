"""Select the members of a detector's branch, on validation rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from raysearch.detector.ensemble import BOOSTED_TREES, ModelGroup, compute_branch_scores
from raysearch.evaluation.members import Candidate, ValidationRows
from raysearch.metrics.binary import select_threshold

Ensemble = Mapping[Candidate, float]
"""The members of one branch with their weights. The first one explains the branch's alerts."""

COST_PER_PARAMETER, COST_PER_ENCODING = 1e-7, 0.002
"""What a member must add to the validation value, to be worth its scoring time."""


def standardise_members(ensemble: Ensemble, rows: ValidationRows) -> dict[ModelGroup, torch.Tensor]:
    """Return each member's group, scaled to the normal `rows`, with its raw scores of `rows`."""
    groups = {}
    for member, weight in ensemble.items():
        group, scores = member.group.with_metadata(weight=weight), rows.score_member(member)
        if group.metadata.branch == "anomaly":  # Log-odds already share one scale.
            group = group.fit_scale(scores[:, rows.normal_mask], use_log=len(ensemble) > 1)
        groups[group] = scores
    return groups


def score_ensemble(ensemble: Ensemble, rows: ValidationRows) -> NDArray:
    (score,) = compute_branch_scores(standardise_members(ensemble, rows)).values()
    return score


def evaluate_ensemble(ensemble: Ensemble, rows: ValidationRows) -> tuple[float, float]:
    """Return the validation objective and AUC."""
    config = rows.problem.evaluation_config
    score = score_ensemble(ensemble, rows)
    metrics = select_threshold(score, rows.is_attack, rows.weight, config.policy)
    return getattr(metrics, config.objective.removeprefix("class_")).item(), metrics.auc.item()


def select_greedily(
    candidates: Sequence[Candidate],
    initial: Ensemble,
    row_sets: Sequence[ValidationRows],
    size: int,
) -> Ensemble:
    """Extend `initial` to `size` members, each time by the candidate with the highest value.

    The value is the objective on the first of `row_sets`, plus the AUC on each, minus the cost. One
    model can be perfect on the known attacks, so a member is added even without a gain. The
    exception is beside gradient boosting, which a weaker network would impair.
    """

    def compute_value(ensemble: Ensemble) -> float:
        objectives, aucs = zip(
            *(evaluate_ensemble(ensemble, rows) for rows in row_sets), strict=True
        )
        return np.nan_to_num(objectives[0] + sum(aucs), nan=-1) - _compute_cost(ensemble)

    ensemble, has_trees = initial, any(m.group.metadata.model == BOOSTED_TREES for m in initial)
    while len(ensemble) < min(size, len(candidates)):
        best, best_value = ensemble, compute_value(ensemble) if has_trees else -np.inf
        for extended in ({**ensemble, m: 1} for m in candidates if m not in ensemble):
            # A large network is not scored if even perfect metrics would not make it the best.
            can_win = 1 + len(row_sets) - _compute_cost(extended) > best_value
            if can_win and (value := compute_value(extended)) > best_value:
                best, best_value = extended, value
        if best is ensemble:
            break
        ensemble = best
    return ensemble


def _compute_cost(ensemble: Ensemble) -> float:
    cost = COST_PER_PARAMETER * sum(member.parameter_count for member in ensemble)
    return cost + COST_PER_ENCODING * len({m.group.metadata.encoding.scaling for m in ensemble})


def select_seed_blend(
    seeds: Sequence[Candidate],
    gaussians: Sequence[Candidate],
    rows: ValidationRows,
    value_to_beat: float,
) -> Ensemble:
    """Return the mean of `seeds`, alone or half and half with a Gaussian, or the first seed."""
    mean = dict.fromkeys(seeds, 1.0)
    options = [mean] * (len(seeds) > 1) + [{**mean, g: float(len(seeds))} for g in gaussians]
    values = [evaluate_ensemble(option, rows)[0] for option in options]
    if max(values, default=-np.inf) > value_to_beat + 1e-9:  # A tie can differ by rounding.
        return options[values.index(max(values))]
    return {seeds[0]: 1}
