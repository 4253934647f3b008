"""Find a small group of rows that is far from all others, as attacks in unlabelled rows can be."""

import numpy as np
from numpy.typing import NDArray

from raysearch.data.table import chunk_slices, subsample_evenly
from raysearch.models.gaussian import RIDGE

MIN_FRACTION, MAX_FRACTION, MIN_ROW_COUNT = 0.0025, 0.02, 5
"""The size of a group. A smaller one is too rare for a model to learn."""
MIN_DISTANCE_RATIO = 2
"""The group's lowest squared distance is at least this many times the highest of other rows."""
MAX_FIT_ROWS = 20_000


def find_separated_rows(x: NDArray[np.float32]) -> NDArray[np.bool_]:
    """(rows, inputs) -> (rows,). Without a gap, no row is marked: real traffic has long tails."""
    low, high = max(int(MIN_FRACTION * len(x)), MIN_ROW_COUNT), int(MAX_FRACTION * len(x))
    if low > high:
        return np.zeros(len(x), bool)
    distance = _compute_distances(x, np.ones(len(x), bool))
    for _ in range(2):  # The group inflates the covariance, which hides it from the first fit.
        distance = _compute_distances(x, distance <= np.quantile(distance, 1 - MAX_FRACTION))
    descending = -np.sort(-distance)[low - 1 : high + 1]
    gaps = np.flatnonzero(descending[:-1] > MIN_DISTANCE_RATIO * descending[1:])
    return distance > (descending[gaps[-1] + 1] if len(gaps) else np.inf)


def _compute_distances(x: NDArray[np.float32], is_fitted: NDArray[np.bool_]) -> NDArray:
    """Return each row's squared Mahalanobis distance from the rows where `is_fitted`."""
    fitted = x[subsample_evenly(np.flatnonzero(is_fitted), MAX_FIT_ROWS)]
    covariance, variance = np.atleast_2d(np.cov(fitted.T)), subsample_evenly(x, MAX_FIT_ROWS).var(0)
    # An input that only the other rows set, such as a rare category, keeps its full variance.
    diagonal = np.where(covariance.diagonal() < variance / 2, variance, covariance.diagonal())
    np.fill_diagonal(covariance, diagonal + RIDGE * max(diagonal.mean(), 1e-8))
    mean, precision = fitted.mean(0), np.linalg.inv(covariance).astype(np.float32)
    deviations = (x[chunk] - mean for chunk in chunk_slices(*x.shape))
    return np.concatenate([np.vecdot(d @ precision, d) for d in deviations])
