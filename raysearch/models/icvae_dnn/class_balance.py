"""The training rows by class, and the number of rows that would balance the classes."""

import numpy as np
from numpy.typing import NDArray

from raysearch.engine.batching import as_tensor
from raysearch.models.base import TrainingData

Indices = NDArray[np.int64]


class TrainingRows:
    def __init__(self, data: TrainingData, device: str = "cpu") -> None:
        train, self.class_names = data.train, data.class_names
        self.x = as_tensor(train.x, device)  # (rows, inputs)
        self.classes = as_tensor(train.classes, device)  # (rows,)
        self.input_count, self.class_count = train.x.shape[1], len(self.class_names)
        self.by_class = [np.flatnonzero(train.classes == c) for c in range(self.class_count)]
        self.counts: Indices = np.array([len(indices) for indices in self.by_class])
        self.deficits: Indices = np.where(self.counts > 0, self.counts.max() - self.counts, 0)
        """The rows that each class lacks to equal the largest, or 0 for an empty class."""
        balanced_count = int((self.counts + self.deficits).sum())
        self.epoch_rows = min(balanced_count, data.epoch_rows or balanced_count)
        self.target_counts: Indices = self.deficits.clip(max=self.epoch_rows)
        """The rows to generate for each class. They repeat if the deficit is larger."""

    def get_balanced_indices(self) -> Indices:
        """Return each class's rows, repeated until the class is as large as the largest."""
        return np.concatenate([np.resize(i, self.counts.max()) for i in self.by_class if len(i)])
