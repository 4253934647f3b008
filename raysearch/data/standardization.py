"""Map numeric columns to z-scores, with statistics that a few extreme values cannot move."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat

from raysearch.data.schema import FrozenModel

TAIL_FRACTION, MIN_TAIL_COUNT = 0.001, 5
"""At each end, this fraction of the values and at least this many do not affect the fit."""
MIN_RELATIVE_STD = 0.02
"""The standard deviation's lower bound, as a fraction of the range."""
KNOT_COUNT, QUANTILE_RANGE = 65, 6.0
"""Quantile scaling has at most this many knots, and outside them this z-score per range."""
LINEAR_LIMIT = 10.0
"""A z-score's excess over this is compressed logarithmically."""
_MIN_SPAN = 1e-36


class Standardizer(FrozenModel):
    """A piecewise linear map through (`knots`, `levels`), which continues with `slope`."""

    knots: tuple[FiniteFloat, ...]
    levels: tuple[FiniteFloat, ...]
    slope: FiniteFloat
    has_missing: bool
    """Whether the fitted rows have missing values. If so, an extra input indicates them."""

    @classmethod
    def fit(cls, values: NDArray, use_quantiles: bool) -> Self:
        """Fit to the finite `values`: by mean and standard deviation, or by normal quantiles."""
        has_missing = bool(np.isnan(values).any())
        values = np.sort(values[np.isfinite(values)].astype(float))
        values = values if len(values) else np.zeros(1)
        tail_count = min(max(int(TAIL_FRACTION * len(values)), MIN_TAIL_COUNT), len(values) // 20)
        clipped = values.clip(values[tail_count], values[-1 - tail_count])
        span = max(np.ptp(clipped) or _estimate_sparse_span(values), _MIN_SPAN)
        if not use_quantiles:
            slope = 1 / max(clipped.std(), MIN_RELATIVE_STD * span)
            return cls(knots=[clipped.mean()], levels=[0], slope=slope, has_missing=has_missing)
        normal, limit = NormalDist(), NormalDist().inv_cdf(1 - TAIL_FRACTION)
        grid = [normal.cdf(z) for z in np.linspace(-limit, limit, KNOT_COUNT)]
        knots = np.unique(np.quantile(clipped, grid, method="nearest"))
        midranks = (clipped.searchsorted(knots) + clipped.searchsorted(knots, "right")) / 2
        quantiles = (midranks / len(clipped)).clip(TAIL_FRACTION, 1 - TAIL_FRACTION)
        levels = [*map(normal.inv_cdf, quantiles)]
        return cls(knots=knots, levels=levels, slope=QUANTILE_RANGE / span, has_missing=has_missing)


def _estimate_sparse_span(values: NDArray) -> float:
    """For a nearly constant column, return the median distance of the other values, or else 1."""
    distances = np.abs(values - np.median(values))
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def compile_standardizers(standardizers: Sequence[Standardizer]) -> Callable[[NDArray], NDArray]:
    """Return a function from (rows, columns) without NaN to finite z-scores."""
    # Importing numba takes half a second, which reading data does not need.
    from raysearch.data.interpolation import interpolate_columns

    width = 1 << max(len(s.knots) for s in standardizers).bit_length()
    starts = np.full((len(standardizers), width), np.nan, np.float32)
    lines = np.zeros((len(standardizers), width, 3))
    for column, s in enumerate(standardizers):
        slopes = np.r_[s.slope, np.diff(s.levels) / np.diff(s.knots), s.slope]
        starts[column, 1 : len(slopes)] = s.knots
        lines[column, : len(slopes)].T[:] = s.knots[:1] + s.knots, s.levels[:1] + s.levels, slopes
    return lambda values: interpolate_columns(values, starts, lines, LINEAR_LIMIT)
