"""Piecewise linear maps of all columns in one compiled pass, six times as fast as `np.interp`."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@numba.njit(cache=True, nogil=True)
def interpolate_columns(x: NDArray, starts: NDArray, lines: NDArray, limit: float) -> NDArray:
    """Map `x` (rows, columns). A result's magnitude beyond `limit` is compressed logarithmically.

    `starts` (columns, a power of 2) holds each segment's lowest value, padded with NaN. `lines`
    (columns, segments, 3) holds a point (x, y) of each segment, and its slope.
    """
    out, indices = np.empty_like(x), np.empty(x.shape[1], np.uint32)
    for row in range(x.shape[0]):
        indices[:], step = 0, starts.shape[1] // 2
        while step:  # The columns' binary searches overlap, and have no branch to mispredict.
            for column in range(x.shape[1]):
                index = indices[column]
                is_above = x[row, column] >= starts[column, np.uint32(index + step)]
                indices[column] = index + step * is_above
            step //= 2
        for column in range(x.shape[1]):
            index = indices[column]
            offset = x[row, column] - lines[column, index, 0]
            y = lines[column, index, 1] + offset * lines[column, index, 2]
            if abs(y) > limit:
                y = math.copysign(limit + math.log(1 + min(abs(y), _FLOAT32_MAX) - limit), y)
            out[row, column] = y
    return out
