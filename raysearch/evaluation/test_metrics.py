"""The exported detector's metrics on a test set."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data import Dataset
from raysearch.detector.detector import Detector
from raysearch.detector.prediction import Predictions
from raysearch.evaluation.assembly import ValidatedDetector
from raysearch.evaluation.export import Export
from raysearch.metrics.binary import Metrics, compute_metrics
from raysearch.metrics.confusion import (
    compute_alert_rates,
    compute_confusion_matrix,
    compute_multiclass_mcc,
)
from raysearch.metrics.intervals import compute_intervals, compute_wilson_interval
from raysearch.storage.summary import DetectionRate, MulticlassResult, SeedStats, TestResult

OPERATING_POINT_FPRS = (0.001, 0.01, 0.05)
UNKNOWN_CLASS = "(anomaly)"
"""The predicted class of an alert that only the anomaly branch raises."""
MIN_FALSE_POSITIVES = 5
"""An operating point is omitted if it allows fewer false positives among the validation rows."""


def evaluate_test_set(
    dataset: Dataset, rows: NDArray, export: Export, predictions: Predictions
) -> TestResult:
    """Evaluate `export` on `rows`. `predictions` are the selected detector's, for those rows."""
    detector, true_classes = export.selected.detector, dataset.row_class[rows]
    score, is_attack = predictions.score, true_classes > 0

    def evaluate_seed(seed: ValidatedDetector) -> Metrics:
        output = seed.detector.score_table(dataset.table, rows)
        metrics = compute_metrics(output.score, seed.detector.threshold, is_attack)
        if multiclass := _evaluate_classes(true_classes, output.classes, dataset.classes):
            metrics |= {"class_accuracy": multiclass.accuracy, "class_mcc": multiclass.mcc}
            metrics |= {f"recall_{n}": row["recall"] for n, row in multiclass.by_class.items()}
        return metrics

    return TestResult(
        metrics=compute_metrics(score, detector.threshold, is_attack),
        intervals=compute_intervals(score, detector.threshold, is_attack),
        seeds=aggregate_seeds([evaluate_seed(seed) for seed in export.seed_detectors]),
        operating_points=list(_iter_operating_points(detector, score, is_attack)),
        tpr_by_class=_compute_group_tprs(true_classes, predictions.attack, dataset.classes),
        tpr_by_type=_compute_group_tprs(dataset.row_type[rows], predictions.attack, dataset.types),
        multiclass=_evaluate_classes(true_classes, predictions.classes, dataset.classes),
        **compute_novelty_rates(dataset, rows, predictions.attack),
    )


def compute_novelty_rates(
    dataset: Dataset, rows: NDArray, is_alert: NDArray
) -> dict[str, DetectionRate]:
    """Return the detection rates of the `known` and the `unseen` attack types that `rows` have."""
    types, rates = dataset.row_type[rows], {}
    is_known = np.isin(types, dataset.row_type[np.r_[dataset.train, dataset.validation]])
    for name, mask in (("known", is_known & (types > 0)), ("unseen", ~is_known & (types > 0))):
        if row_count := int(mask.sum()):
            tpr, counts = float(is_alert[mask].mean()), np.bincount(types[mask])
            names = [dataset.types[i] for i in np.argsort(-counts, kind="stable") if counts[i]]
            interval = compute_wilson_interval(tpr, row_count)
            rates[name] = DetectionRate(tpr=tpr, interval=interval, rows=row_count, types=names)
    return rates


def aggregate_seeds(seed_metrics: Sequence[Mapping[str, float | None]]) -> dict[str, SeedStats]:
    """Return each metric's mean and standard deviation over seeds, omitting the counts."""
    stats = {}
    for name in seed_metrics[0] if seed_metrics else ():
        values = [value for metrics in seed_metrics if (value := metrics[name]) is not None]
        if values and name not in ("tp", "fp", "fn", "tn"):
            stats[name] = SeedStats.from_values(values)
    return stats


def _compute_group_tprs(groups: NDArray, is_alert: NDArray, names: tuple[str, ...]) -> dict:
    """Return the `tpr` and the `rows` of each attack group. Group 0 is normal traffic."""
    row_counts = dict(zip(names, np.bincount(groups, minlength=len(names)).tolist(), strict=True))
    rates = compute_alert_rates(groups, is_alert, names)
    return {n: {"tpr": rate, "rows": row_counts[n]} for n, rate in rates.items() if n != names[0]}


def _iter_operating_points(
    detector: Detector, score: NDArray, is_attack: NDArray
) -> Iterator[dict]:
    """Yield test rates at the thresholds that give `OPERATING_POINT_FPRS` on validation rows."""
    for max_fpr in OPERATING_POINT_FPRS:
        if max_fpr * len(detector.normal_scores) >= MIN_FALSE_POSITIVES:
            threshold = detector.with_max_fpr(max_fpr).threshold
            point: dict[str, Any] = {"max_fpr": max_fpr, "threshold": threshold}
            for name, scores in (("tpr", score[is_attack]), ("fpr", score[~is_attack])):
                point[name] = point[f"{name}_interval"] = None
                if len(scores):
                    point[name] = float((scores > threshold).mean())
                    point[f"{name}_interval"] = compute_wilson_interval(point[name], len(scores))
            yield point


def _evaluate_classes(
    true_classes: NDArray, predicted: NDArray | None, names: tuple[str, ...]
) -> MulticlassResult | None:
    if predicted is None:
        return None
    class_count = len(names)
    if (predicted < 0).any():
        predicted, names = np.where(predicted < 0, len(names), predicted), (*names, UNKNOWN_CLASS)
    confusion, by_class = compute_confusion_matrix(true_classes, predicted, len(names)), {}
    for index, name in enumerate(names):
        if row_count := int(confusion[index].sum()):
            metrics = compute_metrics((predicted == index) * 1.0, 0.5, true_classes == index)
            by_class[name] = {"rows": row_count, "recall": metrics["tpr"]}
            by_class[name] |= {metric: metrics[metric] for metric in ("precision", "f1", "fpr")}
    return MulticlassResult(
        accuracy=np.trace(confusion) / len(true_classes),
        mcc=compute_multiclass_mcc(confusion),
        by_class=by_class,
        classes=names,
        confusion=confusion[:class_count].tolist(),
    )
