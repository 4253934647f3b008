"""Detect that normal traffic no longer scores as it did when the threshold was set."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.data import NORMAL, UNLABELLED, PredictionBatch, Table
from raysearch.data.row_sample import RowSample
from raysearch.detector.prediction import Predictions
from raysearch.detector.serialization import DetectorState
from raysearch.errors import format_list
from raysearch.metrics.intervals import compute_wilson_interval

MIN_ROWS = 100
MIN_DISTANCE, COLUMN_SIGNIFICANCE = 0.1, 0.001
"""A column has moved if its Kolmogorov-Smirnov distance is this large, and this significant."""
SCORE_SIGNIFICANCE = 0.05
"""Lenient, because drift also needs a column that moved, or twice the distance."""
MAX_FPR_RATIO = 2
"""With labels, an FPR that is significantly above this multiple of the calibrated one counts."""
_SCORE_TOLERANCE = 1e-4  # so that rounding cannot separate the copies of a repeated row


@dataclass(frozen=True)
class Drift:
    distance: float
    columns: list[str] | None
    """Those that moved, the furthest first. None if the detector stores no distributions."""

    def __str__(self) -> str:
        columns = "No single column moved"
        if self.columns is None:
            columns = "This detector is too old to name the columns that moved"
        elif self.columns:
            columns = f"Columns that moved: {format_list(map(repr, self.columns))}"
        return (
            f"The scores have drifted from calibration (distance {self.distance:.2f}). {columns}. "
            "If this traffic is normal, run: raysearch calibrate RUN FILE --max-fpr RATE --out DIR"
        )


class DriftMonitor:
    """Compares a sample of the scored rows with the detector's normal rows."""

    def __init__(self, detector: DetectorState) -> None:
        self._detector, self._sample, self.row_count = detector, RowSample(), 0

    def add_batch(self, batch: PredictionBatch, predictions: Predictions) -> None:
        """Labelled attacks are left out."""
        self.row_count += len(batch)
        is_normal, is_unlabelled = batch.mask_label(NORMAL), batch.mask_label(UNLABELLED)
        values = np.stack([predictions.score, is_unlabelled], 1)
        self._sample.add_rows(batch.table, values, is_normal | is_unlabelled)

    def find_drift(self) -> Drift | None:
        if not self.row_count:
            return None
        table, values = self._sample.concatenate_rows()
        reference, threshold = self._detector.normal_scores, self._detector.threshold
        score, mask, is_fpr_high = values[:, 0], values[:, 1] == 0, False
        if mask.sum() >= MIN_ROWS:
            fpr = compute_wilson_interval((score[mask] > threshold).mean(), mask.sum())[0]
            expected = compute_wilson_interval((reference > threshold).mean(), len(reference))[1]
            is_fpr_high = fpr > MAX_FPR_RATIO * expected
        elif (mask := score <= threshold).sum() >= MIN_ROWS:  # Unlabelled alerts may be attacks.
            reference = reference[: max(reference.searchsorted(threshold, "right"), 1)]
        elif mask.sum() < len(score) / 10 and len(score) >= MIN_ROWS:
            mask = np.ones(len(score), bool)
        else:
            return None
        distance = _compute_score_distance(np.sort(score[mask]), reference)
        critical = _compute_critical_distance(mask.sum(), len(reference), SCORE_SIGNIFICANCE)
        if distance <= critical and not is_fpr_high:
            return None
        columns = self._list_moved_columns(table.take_rows(np.flatnonzero(mask)), table)
        # Selection or a refit can bias the stored scores a little, but not the stored columns.
        is_confirmed = columns or is_fpr_high or distance > 2 * max(critical, MIN_DISTANCE)
        return Drift(distance, columns) if is_confirmed else None

    def _list_moved_columns(self, table: Table, all_rows: Table) -> list[str] | None:
        """Selecting rows by score biases `table`, so a column must differ in `all_rows` too."""
        if not (normal := self._detector.normal_distribution):
            return None
        pairs = zip(self._detector.schema.features, normal.columns, strict=True)
        distances = {
            f.name: min(c.compute_distance(f, t) for t in (table, all_rows)) for f, c in pairs
        }
        critical = _compute_critical_distance(
            len(table), normal.row_count, COLUMN_SIGNIFICANCE / len(distances)
        )
        limit = max(critical, MIN_DISTANCE)
        return sorted((n for n in distances if distances[n] > limit), key=lambda n: -distances[n])


def _compute_critical_distance(count: int, other_count: int, significance: float) -> float:
    variance = (1 / count + 1 / other_count) / 2
    return math.sqrt(variance * math.log(2 / significance))


def _compute_score_distance(first: NDArray, second: NDArray) -> float:
    """Return the Kolmogorov-Smirnov distance of two sorted samples."""

    def compute_excess(a: NDArray, b: NDArray) -> float:
        below = b.searchsorted(a + _SCORE_TOLERANCE * (1 + np.abs(a)), "right") / len(b)
        return float((np.arange(1, len(a) + 1) / len(a) - below).max())

    return max(compute_excess(first, second), compute_excess(second, first))
