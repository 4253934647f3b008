"""Encode a table as the float32 matrix that models take."""

from collections.abc import Callable, Iterator
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, PositiveFloat

from raysearch.data.dataset import Dataset
from raysearch.data.schema import Feature, FrozenModel
from raysearch.data.standardization import LINEAR_LIMIT, Standardizer, compile_standardizers
from raysearch.data.table import Table, chunk_slices, subsample_evenly
from raysearch.errors import InputError, did_you_mean

Scaling = Literal["minmax", "log", "standard", "log-standard", "quantile"]
BOUNDED_SCALINGS = ("minmax", "log")
"""These map the fitted rows to [0, 1]. The others give z-scores."""

MAX_MAGNITUDE = 1e4  # far outside [0, 1], but its square does not overflow bf16 or fp32
_RANGE_TOLERANCE = 0.01  # a value this far outside [0, 1] still counts as in range
_USUAL_INFINITY = 4  # the z-score of an infinity in a column whose fitted rows have some
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_QUANTILE_ROWS = 200_000  # quantiles are estimated from at most this many rows
_MAX_FREQUENCY_ROWS = 10_000  # and the frequencies of categories from this many


class ColumnScaler(FrozenModel):
    """The parameters that scale one numeric column to [0, 1]."""

    low: FiniteFloat
    span: PositiveFloat
    fill: FiniteFloat  # replaces a missing value
    ceiling: FiniteFloat | None  # values are clipped here; at 0 they become 0 or 1
    infinity_is_usual: bool  # the fitted rows have infinities, so they map to 0 or 1


class Encoding(FrozenModel):
    """The inputs: the scaled numbers, their missing-value indicators, then the one-hot inputs."""

    scaling: Scaling
    ranges: dict[str, ColumnScaler]
    one_hot: tuple[Feature, ...]
    standardizers: dict[str, Standardizer] = Field(default_factory=dict)
    """One for each of `ranges`, unless the scaling is bounded."""
    binary_scales: tuple[PositiveFloat, ...] = ()
    """With `standardizers`, the value that replaces 1 in each indicator and one-hot input."""

    @property
    def input_columns(self) -> list[str]:
        """The name of each input's source column."""
        indicators = [name for name, s in self.standardizers.items() if s.has_missing]
        one_hot = [f.name for f in self.one_hot for _ in range(self._count_one_hot_inputs(f))]
        return [*self.ranges, *indicators, *one_hot]

    @property
    def input_count(self) -> int:
        return len(self.input_columns)

    @classmethod
    def fit(cls, dataset: Dataset, rows: NDArray, scaling: str) -> "Encoding":
        """Fit the numeric ranges on `rows`. The categories come from `dataset.schema`."""
        if scaling not in get_args(Scaling):
            raise InputError(f"No scaling {scaling!r}. {did_you_mean(scaling, get_args(Scaling))}")
        table, features = dataset.table, dataset.schema.features
        clipped = {feature.name for feature in features if feature.clipped}
        sample = table.numbers[subsample_evenly(rows, _MAX_QUANTILE_ROWS)]
        ranges = {
            name: _fit_scaler(values, *column_range, clipped=name in clipped, scaling=scaling)
            for name, values, *column_range in zip(
                table.numeric, sample.T, *table.compute_ranges(rows), strict=True
            )
        }
        one_hot = tuple(feature for feature in features if feature.kind != "number")
        encoding = cls(scaling=scaling, ranges=ranges, one_hot=one_hot)
        if scaling in BOUNDED_SCALINGS:
            return encoding
        sample = np.where(np.isnan(sample), np.nan, encoding._transform_numbers(sample.copy()))
        standardizers = {
            name: Standardizer.fit(values, use_quantiles=scaling == "quantile")
            for name, values in zip(ranges, sample.T, strict=True)
        }
        encoding = encoding.model_copy(update={"standardizers": standardizers})
        sample_rows = subsample_evenly(rows, _MAX_FREQUENCY_ROWS)
        std = encoding.encode(table, sample_rows)[:, len(ranges) :].std(0, dtype=float)
        scales = tuple((1 / std.clip(min=1 / LINEAR_LIMIT)).tolist())
        return encoding.model_copy(update={"binary_scales": scales})

    def encode(self, table: Table, rows: NDArray | None = None) -> NDArray[np.float32]:
        """(rows, inputs), always finite. Values beyond the fitted range stay distinguishable."""
        rows = np.arange(len(table)) if rows is None else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        matrix = np.zeros((len(rows), self.input_count), np.float32)
        start = matrix.shape[1] - sum(map(self._count_one_hot_inputs, self.one_hot))
        scale = self._compile_standardization() if self.standardizers else self._scale_numbers
        columns = [table.numeric.index(name) for name in self.ranges]
        has_same_columns = columns == [*range(len(table.numeric))]
        for chunk in chunk_slices(len(rows), start):
            raw = np.ascontiguousarray(table.numbers[rows[chunk]])
            matrix[chunk, :start] = scale(raw if has_same_columns else raw.take(columns, axis=1))
        for feature in self.one_hot:
            end = start + self._count_one_hot_inputs(feature)
            _encode_one_hot(feature, table, rows, matrix[:, start:end])
            start = end
        if self.binary_scales:
            matrix[:, len(self.ranges) :] *= np.array(self.binary_scales, np.float32)
        return matrix

    def count_novel_values(self, table: Table, rows: NDArray) -> Iterator[tuple[str, int, int]]:
        """Yield (column, non-missing values, those out of range or unseen) for `rows`."""
        raw = table.numbers[rows][:, list(map(table.numeric.index, self.ranges))]
        has_value = ~np.isnan(raw)
        is_novel = has_value & (np.abs(self._scale_numbers(raw) - 0.5) > 0.5 + _RANGE_TOLERANCE)
        yield from zip(self.ranges, has_value.sum(0), is_novel.sum(0), strict=True)
        for feature in self.one_hot:
            counts = table.categories[feature.name].count_values(rows)
            counts.pop("", None)
            unseen = () if feature.pooled else counts.keys() - set(feature.categories)
            yield feature.name, sum(counts.values()), sum(counts[name] for name in unseen)

    def _count_one_hot_inputs(self, feature: Feature) -> int:
        """With z-scores, unseen categories share an input. Zeros alone would be a weak signal."""
        return len(feature.categories) + (feature.pooled or self.scaling not in BOUNDED_SCALINGS)

    def _transform_numbers(self, raw: NDArray[np.float32]) -> NDArray[np.float32]:
        """Fill missing values, clip and take logarithms. `raw` (rows, columns) is overwritten."""
        scalers = list(self.ranges.values())
        if (is_missing := np.isnan(raw)).any():
            np.copyto(raw, np.array([s.fill for s in scalers], np.float32), where=is_missing)
        for column, scaler in enumerate(scalers):
            if scaler.ceiling is not None:
                raw[:, column] = _clip(raw[:, column], scaler.ceiling)
        return _log_transform(raw, self.scaling)

    def _scale_numbers(self, raw: NDArray[np.float32]) -> NDArray[np.float32]:
        """Map the fitted range of each column to [0, 1]."""
        scalers = list(self.ranges.values())
        low, span = np.array([[s.low, s.span] for s in scalers], np.float32).reshape(-1, 2).T.copy()
        values = self._transform_numbers(raw)
        with np.errstate(over="ignore"):
            scaled = values - low
            scaled /= span
        if any(is_usual := [s.infinity_is_usual for s in scalers]):
            np.copyto(scaled, values > 0, where=np.isinf(values) & is_usual)
        return np.clip(scaled, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=scaled)

    def _compile_standardization(self) -> Callable[[NDArray], NDArray]:
        """Return a function from raw numbers to their z-scores and missing-value indicators."""
        standardize = compile_standardizers([*self.standardizers.values()])
        has_indicator = np.array([s.has_missing for s in self.standardizers.values()])
        is_usual = np.array([s.infinity_is_usual for s in self.ranges.values()])

        def standardize_numbers(raw: NDArray[np.float32]) -> NDArray[np.float32]:
            is_missing = np.isnan(raw)
            z = standardize(values := self._transform_numbers(raw))
            if is_usual.any():
                np.copyto(z, np.sign(z) * _USUAL_INFINITY, where=np.isinf(values) & is_usual)
            # A missing value is extreme in a column whose fitted rows have none.
            if is_missing.any():
                np.copyto(z, -LINEAR_LIMIT, where=is_missing & ~has_indicator)
            return np.hstack([z, is_missing[:, has_indicator]]) if has_indicator.any() else z

        return standardize_numbers


def _encode_one_hot(feature: Feature, table: Table, rows: NDArray, out: NDArray) -> None:
    """An unseen category sets the input after those of the categories, if `out` has one."""
    column = table.categories[feature.name]
    offsets = {category: offset for offset, category in enumerate(feature.categories)}
    code_offsets = np.array([offsets.get(name, len(offsets)) for name in column.vocabulary], int)
    offset = code_offsets[column.codes[rows]]
    encoded_rows = np.flatnonzero(offset < out.shape[1])
    out[encoded_rows, offset[encoded_rows]] = 1


def _fit_scaler(
    sample: NDArray, low: float, high: float, any_infinite: bool, *, clipped: bool, scaling: str
) -> ColumnScaler:
    bounds = np.nan_to_num(np.array([low, high], np.float32))
    finite = sample[np.isfinite(sample)]
    quartiles = np.percentile((finite if len(finite) else bounds).astype(float), [25, 50, 75])
    first, median, third = quartiles
    ceiling = float(third + 1.5 * (third - first)) if clipped else None
    if ceiling is not None:
        bounds = _clip(bounds, ceiling)
    low, high = _log_transform(bounds, scaling).tolist()
    return ColumnScaler(
        low=low,
        # A constant column gets a span of 1, so that any other value encodes as non-zero.
        span=min(high - low, _FLOAT32_MAX) or 1.0,
        fill=median,
        ceiling=ceiling,
        infinity_is_usual=bool(any_infinite),
    )


def _clip(values: NDArray[np.float32], ceiling: float) -> NDArray[np.float32]:
    return np.minimum(values, ceiling) if ceiling else (values > 0).astype(np.float32)


def _log_transform(values: NDArray[np.float32], scaling: str) -> NDArray[np.float32]:
    if not scaling.startswith("log"):
        return values
    import torch  # Its log1p is vectorized on every CPU, unlike numpy's.

    magnitudes = torch.from_numpy(np.abs(values)).log1p_().numpy()
    return np.copysign(magnitudes, values, out=magnitudes)
