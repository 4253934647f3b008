"""Explain an alert: the columns that raised its score, and the values expected in them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.data import Table
from raysearch.data.decoding import Decoder
from raysearch.data.distributions import TrafficDistribution
from raysearch.data.formats.cell_parsing import Categories
from raysearch.data.schema import Feature
from raysearch.detector.ensemble import GAUSSIAN, NEIGHBOURS, ModelGroup
from raysearch.detector.network import Network

CAUSE_COUNT = 3
"""The number of input columns that are named for each alert."""
SIGNIFICANT_DIGITS = 4


class Explainer:
    """Explains alerts by the first model of `group`."""

    def __init__(
        self, group: ModelGroup, features: Sequence[Feature], normal: TrafficDistribution | None
    ) -> None:
        encoding, indices = group.metadata.encoding, {f.name: i for i, f in enumerate(features)}
        self._scorer, self._decoder = group.first_scorer, Decoder(encoding, features)
        self._input_columns = torch.tensor([indices[name] for name in encoding.input_columns])
        self._estimate_inputs = _create_estimator(group)
        self._is_integer = np.array([c.is_integer for c in normal.columns] if normal else False)
        self._is_integer = np.resize(self._is_integer, len(features))
        # A detector from 0.1.0 has no `normal`. Its classifier stores the mean normal row.
        if normal:
            self._typical = np.array([column.typical for column in normal.columns], float)
        elif (mean := group.models[0].get("normal")) is not None:
            columns = np.arange(len(features))
            self._typical = self._decoder.decode(mean[None].numpy(), 0 * columns, columns)
        else:
            medians = {name: scaler.fill for name, scaler in encoding.ranges.items()}
            self._typical = np.array([medians.get(name, np.nan) for name in indices])
        self.typical_inputs = torch.from_numpy(encoding.encode(_to_table(features, self._typical)))

    def explain_rows(self, x: Tensor) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """(rows, inputs) -> the causes and their expected values, each (rows, CAUSE_COUNT)."""
        attribution = x.new_zeros(len(self._typical), len(x))
        attribution.index_add_(0, self._input_columns, self._scorer.compute_attribution(x).T)
        causes = _find_largest_columns(attribution.T.contiguous().numpy())
        rows, ranks = np.nonzero(causes >= 0)
        columns, expected = causes[rows, ranks], np.full(causes.shape, np.nan)
        if self._estimate_inputs:
            # With their observed values, the causes would pull the estimate towards themselves.
            is_cause = np.zeros((len(x), len(self._typical)), bool)
            is_cause[rows, columns] = True
            is_cause = is_cause.take(self._input_columns.numpy(), 1)
            masked = torch.from_numpy(np.where(is_cause, self.typical_inputs.numpy(), x.numpy()))
            values = self._decoder.decode(self._estimate_inputs(masked).numpy(), rows, columns)
        else:
            values = self._typical[columns]
        with np.errstate(divide="ignore"):
            decimals = (SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(values)))).clip(0, 15)
        factors = 10 ** np.where(self._is_integer[columns], 0, decimals)
        expected[rows, ranks] = (values * factors).round() / factors + 0.0  # -0.0 becomes 0.0
        return causes, expected


def _find_largest_columns(attribution: NDArray) -> NDArray[np.int64]:
    """Return each row's largest positive columns, padded by -1. `attribution` is overwritten."""
    rows, causes = np.arange(len(attribution)), []
    for _ in range(CAUSE_COUNT):
        columns = attribution.argmax(1)
        causes.append(np.where(attribution[rows, columns] > 0, columns, -1))
        attribution[rows, columns] = 0
    return np.stack(causes, 1)


def _create_estimator(group: ModelGroup) -> Callable[[Tensor], Tensor] | None:
    """Return the map from inputs to those that the model expects. A classifier has none.

    In float64, so that the batch size cannot change a rounded value.
    """
    model = group.models[0]
    if group.metadata.branch == "classifier":
        return None
    if group.metadata.model == NEIGHBOURS:
        return lambda x: model["centroids"][group.first_scorer.find_nearest(x)]  # type: ignore[attr-defined]
    if group.metadata.model == GAUSSIAN:  # Each input's mean, conditional on all the others
        matrix, offset = model["matrix"].double(), model["offset"].double()
        precision = matrix.T @ matrix
        weight = torch.eye(len(matrix)) - precision / precision.diagonal()
        bias = -(offset.T @ matrix) / precision.diagonal()
        return lambda x: torch.addmm(bias, x.double(), weight)
    network = Network.from_group(group)
    return lambda x: network.forward(x.double())


def _to_table(features: Sequence[Feature], values: NDArray) -> Table:
    """Return one row, from each feature's number or category index."""
    pairs = list(zip(features, values, strict=True))
    numbers = {feature.name: value for feature, value in pairs if feature.kind == "number"}
    categories = {
        f.name: Categories.from_constant("" if np.isnan(i) else f.categories[int(i)], 1)
        for f, i in pairs
        if f.kind != "number"
    }
    return Table(tuple(numbers), np.array([[*numbers.values()]], np.float32), categories)
