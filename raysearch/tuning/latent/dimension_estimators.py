"""Estimates of the latent size that need no training."""

import math

import numpy as np
from numpy.typing import NDArray

from raysearch.data import subsample_evenly

MAX_ROWS, VARIANCE_FRACTION = 2000, 0.95


def estimate_dimensions(x: NDArray) -> dict[str, int]:
    """Return each estimator's latent size for encoded training rows `x` (rows, inputs)."""
    estimates = {"square_root": 1 + math.isqrt(x.shape[1])}
    distinct_rows = np.unique(subsample_evenly(x, MAX_ROWS), axis=0).astype(float)
    if len(distinct_rows) < 10:
        return estimates
    # With numpy, because importing scikit-learn would take a tenth of a short run.
    centred = distinct_rows - distinct_rows.mean(0)
    return {"pca": _count_components(centred), "two_nn": _estimate_two_nn(centred), **estimates}


def _count_components(centred: NDArray) -> int:
    """Return how many principal components explain over `VARIANCE_FRACTION` of the variance."""
    gram = centred.T @ centred if centred.shape[1] < len(centred) else centred @ centred.T
    variances = np.linalg.eigvalsh(gram)[::-1]
    return 1 + int(np.sum(variances.cumsum() <= VARIANCE_FRACTION * variances.sum()))


def _estimate_two_nn(distinct_rows: NDArray) -> int:
    """The TwoNN intrinsic dimension (Facco et al. 2017).

    In d dimensions, the log ratio of a row's distances to its second and first neighbours is
    exponential with rate d. The rate is fitted from the median, which is robust to outliers.
    """
    squares = np.square(distinct_rows).sum(1) - 2 * distinct_rows @ distinct_rows.T
    np.fill_diagonal(squares, np.inf)
    nearest = distinct_rows[squares.argpartition(1)[:, :2].T]
    first, second = np.sort(np.linalg.norm(nearest - distinct_rows, axis=2), axis=0)
    median = np.median(np.log(second[first > 0] / first[first > 0]))
    return int(np.clip(round(math.log(2) / max(median, 1e-6)), 1, distinct_rows.shape[1]))
