"""Compute a pack's validation metrics on its device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysearch.engine.batching import as_tensor
from raysearch.engine.device import Hardware
from raysearch.metrics.confusion import compute_multiclass_mcc
from raysearch.metrics.thresholds import (
    BinaryLabels,
    ThresholdMetrics,
    ThresholdPolicy,
    select_thresholds,
)
from raysearch.models.base import EncodedSplit, Scores

Evaluation = dict[str, Any]
"""One member's validation metrics at one epoch, and the choice of score that gave them."""

METRIC_NAMES = (*ThresholdMetrics._fields, "threshold_z")
SORT_CHUNK_SIZE = {"cpu": 1 << 16, "cuda": 1 << 25}
"""Scores per call of `select_thresholds`: a CPU's cache, or a small part of a GPU's memory."""


@dataclass(frozen=True)
class EvaluationConfig:
    policy: ThresholdPolicy = field(default_factory=ThresholdPolicy)
    objective: str = "mcc"


class Validator:
    """Evaluates scores of the rows `x`, which are resident on the device."""

    def __init__(
        self, split: EncodedSplit, config: EvaluationConfig, hardware: Hardware | None = None
    ) -> None:
        hardware = hardware or Hardware()
        self.x, self._classes = (as_tensor(a, hardware.device) for a in (split.x, split.classes))
        self._labels = BinaryLabels.from_arrays(split.classes > 0, split.weight, hardware.device)
        self._chunk_size = max(
            SORT_CHUNK_SIZE["cuda" if hardware.is_gpu else "cpu"] // len(self.x), 1
        )
        self._config = config
        self._choices: list[Mapping[str, str]] = []

    def compute_table(self, choices: Sequence[Scores]) -> Tensor:
        """Return one fp64 row per member, for the choice with the best objective value.

        A row holds `METRIC_NAMES`, the index of the choice, and a classifier's confusion matrix.
        """
        self._choices = [scores.choice for scores in choices]
        tables = torch.stack([*map(self._evaluate_choice, choices, range(len(choices)))])
        objective = tables[:, :, METRIC_NAMES.index(self._config.objective.removeprefix("class_"))]
        return tables.take_along_dim(objective.nan_to_num(-2).argmax(0)[None, :, None], 0)[0]

    def parse_row(self, row: Sequence[float]) -> Evaluation:
        """Name the values in a row of `compute_table`."""
        evaluation: Evaluation = dict(zip(METRIC_NAMES, row, strict=False))
        choice_index, *cells = row[len(METRIC_NAMES) :]
        if cells:
            confusion = np.reshape(cells, (math.isqrt(len(cells)), -1))
            evaluation["class_mcc"] = compute_multiclass_mcc(confusion)
        return {**evaluation, **self._choices[int(choice_index)]}

    def evaluate(self, choices: Sequence[Scores]) -> list[Evaluation]:
        """Return each member's metrics on the host."""
        return [*map(self.parse_row, self.compute_table(choices).tolist())]

    def _evaluate_choice(self, scores: Scores, choice_index: int) -> Tensor:
        metrics = torch.cat([*map(self._compute_metrics, scores.values.split(self._chunk_size))])
        columns = [metrics, metrics.new_full([len(metrics), 1], choice_index)]
        if scores.logits is not None:
            class_count, labels = scores.logits.shape[1], self._labels
            is_alert = scores.values > metrics[:, METRIC_NAMES.index("threshold"), None]
            cells = self._classes * class_count + predict_classes(scores.logits, is_alert)
            weight = (labels.attack_weight + labels.normal_weight).expand_as(cells)
            confusion = metrics.new_zeros(len(metrics), class_count**2)
            columns.append(confusion.scatter_add_(1, cells, weight))
        return torch.cat(columns, 1)

    def _compute_metrics(self, values: Tensor) -> Tensor:
        """(members, rows) -> (members, metrics); all NaN for a member with a non-finite score."""
        is_finite = values.sum(1, keepdim=True).isfinite()
        values = torch.where(is_finite, values, 0)
        metrics = select_thresholds(values, self._labels, self._config.policy)
        std, mean = torch.std_mean(values[:, self._labels.normal_indices], 1, correction=0)
        threshold_z = ((metrics.threshold - mean) / std).nan_to_num(0, 0, 0)
        return torch.where(is_finite, torch.stack([*metrics, threshold_z], 1), torch.nan)


def predict_classes(logits: Tensor, is_alert: Tensor) -> Tensor:
    """(..., classes, rows) -> (..., rows): normal, or for an alert the likeliest attack class."""
    return (logits[..., 1:, :].max(-2).indices + 1) * is_alert
