"""95% confidence intervals for the sampling error of a metric, or of a paired difference."""

import math
from dataclasses import astuple

import numpy as np
from numpy.typing import NDArray

from raysearch.metrics.confusion import ConfusionCounts

Z_95 = 1.959964
_SAMPLE_COUNT = 1000

Interval = tuple[float, float]


def compute_intervals(
    score: NDArray, threshold: float, is_attack: NDArray[np.bool_]
) -> dict[str, list[float]]:
    """Return each metric's [low, high] for other rows from the same distribution."""
    counts = ConfusionCounts.from_predictions(is_attack, score > threshold)
    # The Jeffreys prior keeps an interval's width above zero when no error was observed.
    posterior = np.random.default_rng(0).dirichlet(np.add(astuple(counts), 0.5), _SAMPLE_COUNT)
    samples = [ConfusionCounts(*sample).compute_metrics() for sample in posterior]
    bounds = {
        name: list(_compute_central_interval([sample[name] for sample in samples], estimate))
        for name, estimate in counts.compute_metrics().items()
    }
    if is_attack.all() or not is_attack.any():
        name = "tpr" if is_attack.any() else "fpr"
        return {name: bounds[name]}
    return {"auc": list(_compute_auc_interval(_compute_placements(score, is_attack))), **bounds}


def compute_paired_differences(
    first: tuple[NDArray, NDArray], second: tuple[NDArray, NDArray], is_attack: NDArray[np.bool_]
) -> dict[str, tuple[float, Interval]]:
    """Return `first` minus `second` in AUC, MCC, TPR and FPR, each with its interval.

    Each of the two is (scores, alerts) for the same rows. With one class, the result is empty.
    """
    if is_attack.all() or not is_attack.any():
        return {}
    # The difference of two AUCs is in [-1, 1], and its interval is computed in [0, 1].
    pairs = zip(*(_compute_placements(s, is_attack) for s, _ in (first, second)), strict=True)
    placements = [(1 + a - b) / 2 for a, b in pairs]
    low, high = _compute_auc_interval(placements)
    differences = {"auc": (2 * float(placements[0].mean()) - 1, (2 * low - 1, 2 * high - 1))}

    def subtract_metrics(cells: NDArray) -> NDArray:
        """`cells` is (is_attack, first's alert, second's alert), flattened."""
        matrices = (cells.reshape(2, 2, 2).sum(axis).ravel() for axis in (2, 1))
        a, b = (ConfusionCounts(tp, fp, fn, tn).compute_metrics() for tn, fp, fn, tp in matrices)
        return np.array([a[name] - b[name] for name in names])

    # A Bayesian bootstrap of the rows. Its prior is Jeffreys' for each detector's own matrix.
    names = "mcc", "tpr", "fpr"
    counts = np.bincount(4 * is_attack + 2 * first[1] + second[1], minlength=8)
    posterior = np.random.default_rng(0).dirichlet(counts + 0.25, _SAMPLE_COUNT)
    samples = np.array([subtract_metrics(cells) for cells in posterior]).T
    for name, estimate, values in zip(names, subtract_metrics(counts), samples, strict=True):
        differences[name] = float(estimate), _compute_central_interval(values, float(estimate))
    return differences


def compute_wilson_interval(rate: float, row_count: float) -> Interval:
    """Return the Wilson score interval of a rate observed on `row_count` rows."""
    return _compute_score_interval(rate, rate * (1 - rate) / row_count, row_count)


def _compute_score_interval(estimate: float, variance: float, row_count: float) -> Interval:
    """Wilson's interval for any `variance`. It is wide for few rows, even if `variance` is 0."""
    shrinkage = Z_95**2 / row_count
    center = (estimate + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(Z_95**2 * variance + shrinkage**2 / 4) / (1 + shrinkage)
    return max(min(center - half_width, estimate), 0), min(max(center + half_width, estimate), 1)


def _compute_central_interval(samples: list[float] | NDArray, estimate: float) -> Interval:
    """With no error observed, `estimate` lies outside the central 95%, which is then extended."""
    low, high = np.quantile(samples, [0.025, 0.975]).tolist()
    return min(low, estimate), max(high, estimate)


def _compute_placements(score: NDArray, is_attack: NDArray[np.bool_]) -> list[NDArray]:
    """Return DeLong's placement values of attacks and of normal rows. Each has the AUC as mean."""

    def compute_midranks(x: NDArray, other: NDArray) -> NDArray:
        other = np.sort(other)
        return (other.searchsorted(x, "left") + other.searchsorted(x, "right")) / 2 / len(other)

    attack, normal = score[is_attack], score[~is_attack]
    return [compute_midranks(attack, normal), 1 - compute_midranks(normal, attack)]


def _compute_auc_interval(placements: list[NDArray]) -> Interval:
    """DeLong's variance is 0 for one attack row or an AUC of 1, so it enters a score interval."""
    variance = sum(float(values.var()) / len(values) for values in placements)
    return _compute_score_interval(float(placements[0].mean()), variance, min(map(len, placements)))
