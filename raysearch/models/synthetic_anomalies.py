"""Synthetic anomalies, to rank models when the data has only normal traffic."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raysearch.models.base import EncodedSplit

MAX_ROWS = 5000


def add_synthetic_anomalies(
    normal: NDArray[np.float32], source_columns: Sequence[str], seed: int
) -> EncodedSplit:
    """Append to `normal` copies of its rows in which some columns have another row's values.

    Every value occurs in normal traffic, so only a model of the dependence between columns can
    detect a copy. `source_columns` names each input's column, so one-hot inputs move together.
    """
    rng = np.random.default_rng(seed)
    column_indices = np.unique(source_columns, return_inverse=True)[1]
    originals, donors = normal[rng.integers(len(normal), size=(2, MAX_ROWS))]
    samples = rng.random((MAX_ROWS, column_indices.max() + 1))
    swap_mask = samples < rng.uniform(0.1, 0.5, (MAX_ROWS, 1))
    copies = np.where(swap_mask[:, column_indices], donors, originals)
    # An unchanged copy stays with no weight, so that all encodings give the same rows.
    is_changed = (copies != originals).any(1)
    is_changed |= ~is_changed.any()
    weight = np.r_[np.full(len(normal), 1 / len(normal)), is_changed / is_changed.sum()]
    classes = np.repeat([0, 1], [len(normal), MAX_ROWS])
    return EncodedSplit(np.concatenate([normal, copies]), classes, weight)
