"""The columns that `predict` gives for a batch."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysearch.data import PredictionBatch
from raysearch.data.formats.cell_parsing import is_text, to_numbers
from raysearch.data.inference.column_names import deduplicate
from raysearch.detector.prediction import Predictions
from raysearch.detector.serialization import DetectorState


class OutputTableBuilder:
    """`escape` is applied to all text that comes from the user's data."""

    def __init__(
        self, detector: DetectorState, alerts_only: bool, escape: Callable[[pa.Array], pa.Array]
    ) -> None:
        self._detector, self._alerts_only, self._escape = detector, alerts_only, escape
        self._features = features = detector.schema.features
        self._column_names = self._escape_names([feature.name for feature in features])
        self._classes = self._escape_names(detector.classes)
        self._categories = self._escape_names([c for f in features for c in f.categories])
        starts = np.cumsum([0, *(len(feature.categories) for feature in features)])[:-1]
        self._category_starts = np.where([f.kind == "number" for f in features], -1, starts)

    def build_table(self, batch: PredictionBatch, predictions: Predictions, start: int) -> pa.Table:
        """`start` is the number of rows before `batch`."""
        assert predictions.causes is not None
        columns = [("score", predictions.score), ("attack", predictions.attack.astype(np.int8))]
        if predictions.probabilities is not None:
            columns.append(("class", _take_cells(self._classes, predictions.classes)))
            columns += zip(self._probability_names, predictions.probabilities, strict=True)
        for rank, indices in enumerate(predictions.causes.T, 1):
            columns.append((f"cause_{rank}", _take_cells(self._column_names, indices)))
        if self._detector.calibrations:
            indices = np.where(predictions.attack, predictions.is_known, -1)
            columns.append(("branch", _take_cells(pa.array(["anomaly", "classifier"]), indices)))
        names = self._escape_names([column.name for column in batch.context]).to_pylist()
        context = [self._escape(c) if is_text(c) else c for c in batch.context.values()]
        others = self._build_cause_values(batch, predictions)
        others += [("row", np.arange(start, start + len(batch)))] * self._alerts_only
        # An input column that has an output column's name gets the suffix '.1'.
        names = deduplicate([*(name for name, _ in columns + others), *names])[-len(names) :]
        table = pa.table(dict([*columns, *zip(names, context, strict=False), *others]))
        return table.filter(predictions.attack) if self._alerts_only else table

    @cached_property
    def _probability_names(self) -> list[str]:
        return self._escape_names([f"p_{name}" for name in self._detector.classes]).to_pylist()

    def _escape_names(self, names: Any) -> pa.Array:
        return self._escape(pa.array(names, pa.string()))

    def _build_cause_values(self, batch: PredictionBatch, predictions: Predictions) -> list[Any]:
        """Return the `observed` and `expected` columns. They are text, as a category may be."""
        causes, expected = predictions.causes, predictions.expected
        assert causes is not None and expected is not None  # noqa: PT018
        cells = np.flatnonzero(causes.ravel() >= 0)
        cells = cells[causes.ravel()[cells].astype(np.int16).argsort(kind="stable")]
        columns, values = causes.ravel()[cells], expected.ravel()[cells]
        parts = [pa.array([], pa.string())]
        used_columns, starts = np.unique(columns, return_index=True)
        rows_by_column = np.split(cells // causes.shape[1], starts)[1:]
        for column, rows in zip(used_columns, rows_by_column, strict=True):
            raw = batch.cells[self._features[column].name].take(rows)
            parts.append(self._escape(raw) if is_text(raw) else _format_cells(raw))
        observed = pa.concat_arrays(parts)
        is_category = (self._category_starts[columns] >= 0) & ~np.isnan(values)
        offsets = np.where(is_category, self._category_starts[columns] + values, -1).astype(int)
        numbers = _format_cells(pa.array(values, mask=np.isnan(values)))
        texts = pc.if_else(is_category, _take_cells(self._categories, offsets), numbers)
        indices = np.full(causes.shape, -1)
        indices.ravel()[cells] = np.arange(len(cells))
        return [
            (f"{name}_{rank}", _take_cells(strings, rank_indices))
            for rank, rank_indices in enumerate(indices.T, 1)
            for name, strings in (("observed", observed), ("expected", texts))
        ]


def _format_cells(cells: pa.Array) -> pa.Array:
    """Durations are written in seconds, as they are read."""
    if pa.types.is_duration(cells.type):
        cells = pa.array(to_numbers(cells).values)
    return cells.cast(pa.string())


def _take_cells(cells: pa.Array, indices: Any) -> pa.Array:
    """An index of -1 gives a null."""
    return cells.take(pa.array(indices, mask=indices < 0))
