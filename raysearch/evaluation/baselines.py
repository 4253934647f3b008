"""The baselines, evaluated on the run's splits and under its threshold policy."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raysearch.data import subsample_evenly
from raysearch.data.table import subsample_by_type
from raysearch.detector.ensemble import BOOSTED_TREES
from raysearch.detector.prediction import Predictions
from raysearch.evaluation.members import DISPLAY_NAMES, Candidate
from raysearch.evaluation.test_metrics import compute_novelty_rates
from raysearch.metrics.binary import Metrics, compute_metrics, get_objective_value, select_threshold
from raysearch.metrics.intervals import compute_paired_differences
from raysearch.metrics.thresholds import ThresholdPolicy
from raysearch.models.base import EncodedSplit
from raysearch.models.baselines import (
    Baseline,
    ScoreFunction,
    fit_gradient_boosting,
    get_anomaly_baselines,
    to_score_function,
)
from raysearch.problem import Problem
from raysearch.storage.summary import BaselineResult, Difference

MAX_CELLS = 6_000_000
"""Training and test rows are each subsampled to this many values, which bounds the time taken."""
MAX_TEST_ROWS = 50_000


class _FittedBaseline(NamedTuple):
    name: str
    problem: Problem
    scaling: str
    score_rows: ScoreFunction
    threshold: float
    validation: Metrics


def evaluate_baselines(
    problems: Sequence[Problem],
    predictions: Predictions,
    trees: Candidate | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, BaselineResult]:
    """Evaluate each baseline with its best scaling on validation rows; with folds, on the first.

    `problems` has one element per family. `predictions` are the detector's, for the main test set.
    `trees` is gradient boosting that is already fitted. `should_stop` is called after each fit.
    """
    dataset, objective = problems[0].dataset, problems[0].space.objective
    selected: dict[str, _FittedBaseline] = {}
    for fitted in _iter_fitted_baselines(problems, trees):
        candidates = selected.get(fitted.name, fitted), fitted
        selected[fitted.name] = max(
            candidates, key=lambda baseline: get_objective_value(baseline.validation, objective)
        )
        if should_stop():
            break
    max_rows = min(MAX_CELLS // dataset.schema.input_count, MAX_TEST_ROWS)
    indices = subsample_evenly(np.arange(len(dataset.test)), max_rows)
    detector_output = predictions.score[indices], predictions.attack[indices]
    return {
        name: _test_baseline(baseline, dataset.test[indices], detector_output)
        for name, baseline in selected.items()
    }


def _iter_fitted_baselines(
    problems: Sequence[Problem], trees: Candidate | None
) -> Iterator[_FittedBaseline]:
    """Fit the anomaly detectors with every scaling, and the classifiers with one."""
    scalings = list(dict.fromkeys(s for p in problems for s in p.list_scalings()))
    first = problems[0]
    unsupervised = get_anomaly_baselines(first.dataset.schema.input_count)
    rows = first.get_split(first.first_fold).train
    for scaling in scalings:
        yield from _fit_baselines(
            unsupervised, first, scaling, rows[first.dataset.row_type[rows] == 0]
        )
    name = DISPLAY_NAMES[BOOSTED_TREES]
    for problem in (p for p in problems if p.space.family.SUPERVISED and not p.sole_scaling):
        if trees and (group := trees.fold_groups.get(problem.first_fold)):
            scaling, score_rows = group.metadata.encoding.scaling, to_score_function(group.scorer)
            validation = problem.encode_validation(scaling, problem.first_fold)
            yield _validate_baseline(name, problem, scaling, score_rows, validation)
        else:
            # Trees are invariant to monotonic scalings. This one keeps missing values distinct.
            scaling = "log-standard" if "log-standard" in scalings else scalings[-1]
            rows = problem.get_split(problem.first_fold).train
            yield from _fit_baselines({name: fit_gradient_boosting}, problem, scaling, rows)


def _fit_baselines(
    baselines: Mapping[str, Baseline], problem: Problem, scaling: str, rows: NDArray
) -> Iterator[_FittedBaseline]:
    """Train on `rows`, one baseline at a time."""
    fold, dataset = problem.first_fold, problem.dataset
    rows = subsample_by_type(rows, dataset.row_type[rows], MAX_CELLS // dataset.schema.input_count)
    train = problem.encode_rows(scaling, fold, rows)
    validation = problem.encode_validation(scaling, fold)
    for name, fit_baseline in baselines.items():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            score_rows = fit_baseline(train, problem.seed)
        yield _validate_baseline(name, problem, scaling, score_rows, validation)


def _validate_baseline(
    name: str, problem: Problem, scaling: str, score_rows: ScoreFunction, validation: EncodedSplit
) -> _FittedBaseline:
    """Select the threshold on the `validation` rows of `problem`."""
    policy = problem.evaluation_config.policy
    if policy.method == "zero":  # Only a classifier's scores are log-odds.
        policy = ThresholdPolicy("best", policy.max_fpr, policy.metric)
    score, is_attack = np.nan_to_num(score_rows(validation.x)), validation.classes > 0
    threshold = select_threshold(score, is_attack, validation.weight, policy).threshold.item()
    metrics = compute_metrics(score, threshold, is_attack, validation.weight)
    return _FittedBaseline(name, problem, scaling, score_rows, threshold, metrics)


def _test_baseline(
    baseline: _FittedBaseline, rows: NDArray, detector_output: tuple[NDArray, NDArray]
) -> BaselineResult:
    """`detector_output` holds the detector's scores and alerts for `rows`."""
    problem = baseline.problem
    test = problem.encode_rows(baseline.scaling, problem.first_fold, rows)
    score, is_attack = np.nan_to_num(baseline.score_rows(test.x)), test.classes > 0
    is_alert = score > baseline.threshold
    differences = compute_paired_differences(detector_output, (score, is_alert), is_attack)
    return BaselineResult(
        scaling=baseline.scaling,
        validation=baseline.validation,
        test=compute_metrics(score, baseline.threshold, is_attack),
        differences={n: Difference(estimate=e, interval=i) for n, (e, i) in differences.items()},
        **compute_novelty_rates(problem.dataset, rows, is_alert),
    )
