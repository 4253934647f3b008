"""The attack-versus-normal metrics of one score vector."""

from dataclasses import asdict

import numpy as np
import torch
from numpy.typing import NDArray

from raysearch.metrics.confusion import ConfusionCounts
from raysearch.metrics.thresholds import (
    BinaryLabels,
    ThresholdMetrics,
    ThresholdPolicy,
    select_thresholds,
)

Metrics = dict[str, float | None]


def compute_count_metrics(
    counts: ConfusionCounts, weighted_counts: ConfusionCounts | None = None
) -> Metrics:
    """Return the counts and their metrics. A metric that needs an empty class is None."""
    metrics: Metrics = {**(weighted_counts or counts).compute_metrics(), **asdict(counts)}
    if not counts.tp + counts.fn:
        metrics |= dict.fromkeys(("mcc", "tpr", "precision", "f1"))
    if not counts.fp + counts.tn:
        metrics |= dict.fromkeys(("mcc", "fpr"))
    return metrics


def compute_metrics(
    score: NDArray, threshold: float, is_attack: NDArray[np.bool_], weight: NDArray | None = None
) -> Metrics:
    """Return AUC and the metrics at `threshold`. `weight` applies to rates, not to counts."""
    auc = None
    if is_attack.any() and not is_attack.all():
        auc = select_threshold(score, is_attack, weight, ThresholdPolicy()).auc.item()
    is_alert = score > threshold
    counts = (ConfusionCounts.from_predictions(is_attack, is_alert, w) for w in (None, weight))
    return {"auc": auc, **compute_count_metrics(*counts)}


def get_objective_value(metrics: Metrics, objective: str) -> float:
    """Return the binary metric that corresponds to `objective`, or 0 if it is undefined."""
    return metrics[objective.removeprefix("class_")] or 0


def select_threshold(
    score: NDArray, is_attack: NDArray[np.bool_], weight: NDArray | None, policy: ThresholdPolicy
) -> ThresholdMetrics:
    """Apply `select_thresholds` to one score vector."""
    labels = BinaryLabels.from_arrays(is_attack, weight)
    return select_thresholds(torch.tensor(score)[None], labels, policy)
