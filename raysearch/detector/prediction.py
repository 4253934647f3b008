"""A detector's predictions for some rows, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from raysearch.models.validation import predict_classes


@dataclass(frozen=True, eq=False)
class Predictions:
    score: NDArray[np.float64]  # (rows,)
    attack: NDArray[np.bool_]  # (rows,)
    is_known: NDArray[np.bool_]  # (rows,): whether the classifier branch raises an alert
    probabilities: NDArray[np.float32] | None  # (classes, rows), from a classifier
    causes: NDArray[np.int64] | None  # (rows, causes): indices into `Detector.columns`, or -1
    expected: NDArray[np.float64] | None  # (rows, causes): a number, a category's index, or NaN

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def concatenate_field(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return (
                None if arrays[0] is None else np.concatenate(arrays, int(name == "probabilities"))
            )

        return cls(*(concatenate_field(field.name) for field in fields(cls)))

    @property
    def classes(self) -> NDArray[np.int64] | None:
        """Indices into `Detector.classes`, or -1 where only the anomaly branch raises an alert."""
        if self.probabilities is None:
            return None
        classes = predict_classes(*map(torch.from_numpy, (self.probabilities, self.is_known)))
        return np.where(self.attack & ~self.is_known, -1, classes.numpy())
