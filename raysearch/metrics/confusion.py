"""Confusion matrices, and the metrics that follow from them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ConfusionCounts:
    """A binary confusion matrix, with attack as the positive class."""

    tp: float
    fp: float
    fn: float
    tn: float

    @classmethod
    def from_predictions(
        cls,
        is_attack: NDArray[np.bool_],
        is_alert: NDArray[np.bool_],
        weight: NDArray | None = None,
    ) -> Self:
        tn, fp, fn, tp = np.bincount(2 * is_attack + is_alert, weight, minlength=4).tolist()
        return cls(tp, fp, fn, tn)

    def compute_metrics(self) -> dict[str, float]:
        """Return MCC, accuracy, TPR, FPR, precision and F1. An undefined metric is 0."""
        tp, fp, fn, tn = self.tp, self.fp, self.fn, self.tn
        return {
            "mcc": compute_multiclass_mcc(np.array([[tn, fp], [fn, tp]])),
            "accuracy": _divide_or_zero(tp + tn, tp + fp + fn + tn),
            "tpr": _divide_or_zero(tp, tp + fn),
            "fpr": _divide_or_zero(fp, fp + tn),
            "precision": _divide_or_zero(tp, tp + fp),
            "f1": _divide_or_zero(2 * tp, 2 * tp + fp + fn),
        }


def compute_confusion_matrix(
    true: NDArray, predicted: NDArray, class_count: int, weight: NDArray | None = None
) -> NDArray:
    """Return (classes, classes) counts, with the true class on the first axis."""
    cells = true.astype(np.int64) * class_count + predicted
    return np.bincount(cells, weight, minlength=class_count**2).reshape(class_count, class_count)


def compute_multiclass_mcc(confusion: NDArray) -> float:
    """Return the Matthews correlation coefficient of a confusion matrix, or 0 if undefined."""
    true, predicted = confusion.sum(1, dtype=float), confusion.sum(0, dtype=float)
    total = true.sum()
    variances = (total**2 - true @ true) * (total**2 - predicted @ predicted)
    covariance = np.trace(confusion) * total - true @ predicted
    return _divide_or_zero(covariance, math.sqrt(max(variances, 0)))


def compute_alert_rates(
    groups: NDArray, is_alert: NDArray[np.bool_], names: tuple[str, ...]
) -> dict[str, float]:
    """Return the fraction of alerts in each non-empty group. `groups` indexes `names`."""
    totals, alerts = (np.bincount(groups, w, minlength=len(names)) for w in (None, is_alert))
    return {name: float(a / n) for name, n, a in zip(names, totals, alerts, strict=True) if n}


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0
