"""Each column's distribution in normal traffic. A detector stores these in place of rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat

from raysearch.data.schema import Feature, FrozenModel
from raysearch.data.table import Table, subsample_evenly

QUANTILES = np.linspace(0.05, 0.95, 19)
_MAX_ROWS = 20_000


class ColumnDistribution(FrozenModel):
    edges: tuple[FiniteFloat, ...] = ()
    """A numeric column's distinct `QUANTILES`."""
    fractions: tuple[FiniteFloat, ...]
    """Of the rows in each bin of `_compute_fractions`."""
    typical: FiniteFloat | None
    """The median, or the index of the most frequent of `Feature.categories`."""
    is_integer: bool = True

    @classmethod
    def fit(cls, feature: Feature, table: Table) -> Self:
        if feature.kind != "number":
            fractions = _compute_fractions(feature, (), table)
            return cls(fractions=fractions.round(5), typical=fractions[:-1].argmax())
        values = table.numbers[:, table.numeric.index(feature.name)]
        values = values[np.isfinite(values)]
        quantiles = np.quantile(values, QUANTILES, method="lower").tolist() if len(values) else []
        edges = sorted(set(quantiles))
        return cls(
            edges=edges,
            fractions=_compute_fractions(feature, edges, table).round(5),
            typical=quantiles[len(quantiles) // 2] if quantiles else None,
            is_integer=bool((values == values.round()).all()),
        )

    def compute_distance(self, feature: Feature, table: Table) -> float:
        """Return the largest difference from `table` in a cumulative or a category's fraction."""
        differences = _compute_fractions(feature, self.edges, table) - self.fractions
        return float(
            np.abs(differences.cumsum() if feature.kind == "number" else differences).max()
        )


class TrafficDistribution(FrozenModel):
    row_count: int
    columns: tuple[ColumnDistribution, ...]
    """One for each of `Schema.features`."""

    @classmethod
    def fit(cls, features: Sequence[Feature], table: Table, rows: NDArray) -> Self:
        sample = table.take_rows(subsample_evenly(rows, _MAX_ROWS))
        columns = [ColumnDistribution.fit(feature, sample) for feature in features]
        return cls(row_count=len(sample), columns=columns)


def _compute_fractions(feature: Feature, edges: Sequence[float], table: Table) -> NDArray:
    """A number is below, at or above each edge, or missing. Unseen categories share a bin."""
    if feature.kind == "number":
        values, last_bin = table.numbers[:, table.numeric.index(feature.name)], 2 * len(edges) + 1
        bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
        bins[np.isnan(values)] = last_bin
    else:
        column, last_bin = table.categories[feature.name], len(feature.categories)
        indices = {name: index for index, name in enumerate(feature.categories)}
        bins = np.array([indices.get(name, last_bin) for name in column.vocabulary])[column.codes]
    return np.bincount(bins, minlength=last_bin + 1) / len(table)
