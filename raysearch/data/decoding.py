"""Map a model's inputs back to values in their columns' own units."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raysearch.data.preprocessing import Encoding
from raysearch.data.schema import Feature
from raysearch.data.standardization import LINEAR_LIMIT

_COLUMN_OFFSET = 4 * LINEAR_LIMIT  # separates the columns' levels, so that one interpolation serves


class Decoder:
    """The inverse of `encoding`, clipped to the range that it was fitted on."""

    def __init__(self, encoding: Encoding, features: Sequence[Feature]) -> None:
        sources = encoding.input_columns
        first_inputs = {name: index for index, name in reversed(list(enumerate(sources)))}
        self._features, self._is_log = features, encoding.scaling.startswith("log")
        self._first_inputs = np.array([first_inputs[feature.name] for feature in features])
        self._is_number = np.array([feature.kind == "number" for feature in features])
        self._scales = np.r_[
            [1] * (len(sources) - len(encoding.binary_scales)), encoding.binary_scales
        ]
        maps = [_invert_scaling(encoding, feature) for feature in features]
        self._level_bounds = np.array([levels[[0, -1]] for levels, _ in maps]).T
        self._levels = np.concatenate([m[0] + i * _COLUMN_OFFSET for i, m in enumerate(maps)])
        self._values = np.concatenate([values for _, values in maps])

    def decode(self, x: NDArray, rows: NDArray, columns: NDArray) -> NDArray[np.float64]:
        """Return the value of each cell (`rows`, `columns`): a number, or a category's index.

        `x` is (rows, inputs), and `columns` are indices into the features.
        """
        levels = x[rows, self._first_inputs[columns]].clip(*self._level_bounds[:, columns])
        values = np.interp(levels + columns * _COLUMN_OFFSET, self._levels, self._values)
        values = np.copysign(np.expm1(np.abs(values)), values) if self._is_log else values
        for column in np.unique(columns[~self._is_number[columns]]):
            start, mask = self._first_inputs[column], columns == column
            inputs = slice(start, start + len(self._features[column].categories))
            values[mask] = (x[rows[mask], inputs] / self._scales[inputs]).argmax(1)
        return values


def _invert_scaling(encoding: Encoding, feature: Feature) -> tuple[NDArray, NDArray]:
    """Return the (levels, values) of a piecewise linear map from an input to its column."""
    if not (scaler := encoding.ranges.get(feature.name)):
        return np.zeros(1), np.zeros(1)
    bounds = np.array([scaler.low, scaler.low + scaler.span])
    if not (standardizer := encoding.standardizers.get(feature.name)):
        return np.array([0.0, 1.0]), bounds
    if len(standardizer.knots) > 1:
        return np.array(standardizer.levels), np.array(standardizer.knots)
    (mean,), slope = standardizer.knots, standardizer.slope
    levels = ((bounds - mean) * slope).clip(-LINEAR_LIMIT, LINEAR_LIMIT)
    return levels, levels / slope + mean
