"""A uniform random sample of a stream of rows, in bounded memory."""

import numpy as np
from numpy.typing import NDArray

from raysearch.data.table import Table, TableBuilder

MAX_ROWS, MAX_CELLS = 20_000, 4_000_000
_MAX_PARTS = 64


class RowSample:
    """Holds each row with one probability, which halves whenever the sample is full."""

    def __init__(self) -> None:
        self._rng, self._probability = np.random.default_rng(0), 1.0
        self._parts: list[tuple[Table, NDArray]] = []

    def add_rows(self, table: Table, values: NDArray, mask: NDArray | bool = True) -> None:
        """Sample the rows where `mask` is true, each with its row of `values`."""
        rows = np.flatnonzero((self._rng.random(len(table)) < self._probability) & mask)
        self._parts.append((table.take_rows(rows), values[rows]))
        max_count = min(MAX_ROWS, MAX_CELLS // max(len(table.numeric), 1))
        while sum(len(part) for part, _ in self._parts) > max_count:
            table, values = self.concatenate_rows()
            rows = np.flatnonzero(self._rng.random(len(table)) < 0.5)
            self._parts = [(table.take_rows(rows), values[rows])]
            self._probability /= 2
        if len(self._parts) > _MAX_PARTS:
            self._parts = [self.concatenate_rows()]

    def concatenate_rows(self) -> tuple[Table, NDArray]:
        """Return the sampled rows and their values. `add_rows` must have been called."""
        builder = TableBuilder()
        for table, _ in self._parts:
            builder.append(table)
        return builder.build(), np.concatenate([values for _, values in self._parts])
