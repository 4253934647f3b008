"""Put the branches' scores on one scale: -log of the false positive rate at which they alert."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, PositiveFloat

Branch = Literal["anomaly", "classifier"]

CLASSIFIER_SHARE, KNEE_FPR, GROWTH_EXPONENT = 0.7, 0.01, 0.25
"""The classifier gets this share of an FPR up to the knee. Above it, its part grows by this power.

Known attacks need few false positives, so most of a larger budget goes to the anomaly branch.
"""
KNOT_COUNT, MIN_TAIL_ROWS = 48, 3
TAIL_FRACTION = 0.05
"""The highest normal scores, from which the tail is extrapolated."""


def compute_branch_fpr(branch: Branch, fpr: NDArray) -> NDArray:
    """Return the part of the detector's false positive rate `fpr` that `branch` may use."""
    classifier = CLASSIFIER_SHARE * np.minimum(fpr, KNEE_FPR * (fpr / KNEE_FPR) ** GROWTH_EXPONENT)
    return classifier if branch == "classifier" else fpr - classifier


class TailCalibration(BaseModel):
    """A piecewise linear map through (`knots`, `levels`), which keeps increasing above them.

    A classifier's continues with its log-odds, as a likelihood ratio bounds a tail probability. An
    anomaly score's continues logarithmically, or one odd normal row would outrank known attacks.
    """

    knots: list[FiniteFloat]
    levels: list[FiniteFloat]
    tail_scale: PositiveFloat | None = None
    """The unit of an anomaly score's excess over the last knot. None for log-odds."""

    @classmethod
    def fit(cls, branch: Branch, normal_scores: NDArray) -> Self:
        scores, count = np.sort(normal_scores), len(normal_scores)
        ranks = np.geomspace(min(MIN_TAIL_ROWS, count), count, KNOT_COUNT).round().astype(int)
        knots = np.unique(scores[count - ranks])
        tail_probabilities = (count - scores.searchsorted(knots)) / (count + 1)
        # The grid extends beyond 1, because the classifier's part of an FPR of 1 is small.
        grid = np.geomspace(1e-9, 1e9, 2000)
        log_fprs = np.log(compute_branch_fpr(branch, grid)), np.log(grid)
        levels = -np.interp(np.log(tail_probabilities), *log_fprs)
        if branch == "classifier":
            return cls(knots=knots, levels=levels)
        excess = scores - scores[int((1 - TAIL_FRACTION) * count)]
        tail_scale = excess[excess > 0].mean() if excess[-1] > 0 else 1
        return cls(knots=knots, levels=levels, tail_scale=tail_scale)

    def __call__(self, score: NDArray) -> NDArray:
        excess = np.maximum(score - self.knots[-1], 0)
        tail = np.log1p(excess / self.tail_scale) if self.tail_scale else excess
        return np.interp(score, self.knots, self.levels) + tail
