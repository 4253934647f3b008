"""Train a pack over a range of epochs, validate it, and keep each member's best model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from raysearch.engine.cutoff import CUTOFF
from raysearch.engine.device import Hardware, use_fastest_fp32_matmul
from raysearch.models.base import Family, Member, Tensors, TrainingData
from raysearch.models.validation import METRIC_NAMES, Evaluation, EvaluationConfig, Validator

PARAMETER_KEYS = ("weights", "mean", "square")
"""The tensors that come from `StackedMLP.gather`, whose rows are padded."""


@dataclass(frozen=True)
class EpochRange:
    """The epochs after `start_epoch`, up to and including `target_epoch`."""

    start_epoch: int
    target_epoch: int
    validate_every: int = 1
    timeout_seconds: float = math.inf
    """Stop at the last validation that is likely to end within this time, but not before one."""


@dataclass
class TrainingResult:
    """One member's result over an `EpochRange`."""

    best: Evaluation | None = None
    """The evaluation that `Config.checkpoint` selects. `model` holds the weights that gave it."""
    model: Tensors = field(default_factory=dict)
    evaluations: list[Evaluation] = field(default_factory=list)
    state: Tensors = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    diverged: bool = False

    def add_evaluation(self, evaluation: Evaluation, keeps_last: bool = False) -> None:
        """Ignores evaluations after the one at which the member diverged."""
        if not self.diverged:
            self.evaluations.append(evaluation)
            self.diverged = math.isnan(evaluation["auc"])
            if evaluation["auc"] > (self.best["auc"] if self.best and not keeps_last else -1):
                self.best = evaluation


@torch.no_grad()
def train_pack(
    family: Family,
    members: Sequence[Member],
    data: TrainingData,
    epochs: EpochRange,
    evaluation_config: EvaluationConfig,
    hardware: Hardware,
    previous: Sequence[TrainingResult] | None = None,
) -> Sequence[TrainingResult]:
    """`previous` holds the members' best evaluations and models from earlier epochs.

    Metrics and best models stay on the device, and are copied to the host once, at the end.
    """
    results = previous or [TrainingResult() for _ in members]
    tables: dict[int, Tensor] = {}
    keeps_last = members[0].config.checkpoint == "last"
    with use_fastest_fp32_matmul():
        pack = family.create_pack(members, data, hardware)
        validator = Validator(data.validation, evaluation_config, hardware)
        best = _BestModels([r.best["auc"] if r.best else -math.inf for r in results], hardware)
        deadline = (validated_at := time.monotonic()) + epochs.timeout_seconds
        for epoch in range(epochs.start_epoch + 1, epochs.target_epoch + 1):
            pack.train_epoch(epoch)
            is_cut_off = (cutoff := CUTOFF.get()) and cutoff.has_passed
            if epoch % epochs.validate_every and epoch < epochs.target_epoch and not is_cut_off:
                continue
            tables[epoch] = validator.compute_table(pack.score(validator.x))
            aucs = tables[epoch][:, METRIC_NAMES.index("auc")]
            # An AUC is at most 1, so this offset ranks every evaluation above the earlier ones.
            best.update(aucs + 2 * epoch * keeps_last, pack.get_models())
            hardware.synchronize()  # Otherwise the clock would measure only the launches.
            interval, validated_at = time.monotonic() - validated_at, time.monotonic()
            if validated_at + interval > deadline or (not hardware.is_gpu and best.all_diverged):
                break

    states = pack.optimizer.get_states()
    tensors = [torch.stack([*tables.values()], 1), *best.models.values(), *states.values()]
    table, *copies = hardware.copy_to_host(tensors)
    models = dict(zip(best.models, copies, strict=False))
    states = dict(zip(states, copies[len(models) :], strict=True))
    for member, (result, rows) in enumerate(zip(results, table.tolist(), strict=True)):
        count = pack.network.parameter_counts[member]
        for epoch, row in zip(tables, rows, strict=True):
            result.add_evaluation({"epoch": epoch, **validator.parse_row(row)}, keeps_last)
        if result.best and result.best["epoch"] in tables:
            result.model = _select_member(models, member, count)
        result.state = {**_select_member(states, member, count), **pack.get_extra_state(member)}
        result.notes = pack.get_notes(member)
    return results


class _BestModels:
    """Each member's model at its highest AUC before any divergence, on the device."""

    def __init__(self, aucs: Sequence[float], hardware: Hardware) -> None:
        self.models: dict[str, Tensor] = {}
        self._aucs = torch.tensor(aucs, dtype=torch.float64, device=hardware.device)

    @property
    def all_diverged(self) -> bool:
        return bool(self._aucs.isnan().all())

    def update(self, aucs: Tensor, models: Tensors) -> None:
        is_better = aucs > self._aucs
        self._aucs = torch.maximum(self._aucs, aucs)  # NaN propagates, and is never exceeded.
        for name, new in models.items():
            mask = is_better.view(-1, *[1] * (new.dim() - 1))
            self.models[name] = torch.where(mask, new, self.models.get(name, new))


def _select_member(tensors: Tensors, member: int, parameter_count: int) -> dict[str, Tensor]:
    return {
        name: tensor[member, :parameter_count] if name in PARAMETER_KEYS else tensor[member]
        for name, tensor in tensors.items()
    }
