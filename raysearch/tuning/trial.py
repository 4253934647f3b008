"""Trials, and the plans by which a strategy starts, promotes and prunes them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from raysearch.models.base import Config

Role = Literal["explore", "confirm", "refit"]
State = Literal["running", "complete", "pruned", "diverged", "failed"]

DIVERGED_VALUE = 0.0
"""The objective value of a diverged trial, wherever trials are compared or averaged."""


@dataclass(frozen=True)
class Job:
    """A new trial, to be trained to `target_epoch` of its `epochs`."""

    config: Config
    seed: int
    target_epoch: int
    epochs: int
    role: Role = "explore"


@dataclass(frozen=True)
class Plan:
    """The trials that one decision starts, promotes and prunes."""

    start: Sequence[Job] = ()
    promote: Mapping[int, int] = field(default_factory=dict)
    """Trial number -> its new target epoch."""
    prune: Mapping[int, str] = field(default_factory=dict)
    """Trial number -> the reason for pruning it."""

    def __bool__(self) -> bool:
        return bool(self.start or self.promote or self.prune)


@dataclass(frozen=True)
class TrialUpdate:
    """One trial's results from one task. The field names are keys of `log.jsonl`."""

    trial: int
    curve: dict[str, list]
    state: bytes
    """Safetensors: the best model and, until the trial is complete, its training state."""
    test: dict[str, float | None]
    notes: dict[str, Any]
    sha256: str = ""
    """The checksum of `state`. Workers compute and verify it, or it would limit the driver."""


def compute_checksum(checkpoint: bytes) -> str:
    return hashlib.sha256(checkpoint).hexdigest() if checkpoint else ""


@dataclass(slots=True, eq=False)
class Trial:
    number: int
    config: Config
    seed: int
    target_epoch: int
    epochs: int
    role: Role
    state: State = "running"
    reason: str = ""
    curve: dict[str, NDArray] = field(default_factory=dict)
    """Validation metrics by name, with one element per evaluated epoch."""
    decision_index: int = 0
    """The decision that last started or promoted it. Earlier ones are trained first."""

    @property
    def model(self) -> str:
        return self.config.family_name

    @property
    def epoch(self) -> int:
        return int(self.curve["epoch"][-1]) if self.curve else 0

    @property
    def is_pending(self) -> bool:
        """Whether the trial has epochs to train before the strategy observes it."""
        return self.state == "running" and self.epoch < self.target_epoch

    @property
    def is_usable(self) -> bool:
        """Whether the trial has metrics and a stored model."""
        return self.state in ("running", "complete") and bool(self.curve)

    def get_validation_fold(self, fold_count: int | None) -> int | None:
        """Return the fold that validates this trial: None without folds, and for a refit."""
        return self.seed % fold_count if fold_count and self.role != "refit" else None

    def get_metric(self, name: str, max_epoch: int | None = None) -> Any:
        """Return the metric `name` of the model that the trial kept at `max_epoch`."""
        return self.curve[name][self._find_checkpoint_index(max_epoch)].item()

    def _find_checkpoint_index(self, max_epoch: int | None = None) -> int:
        end = self.curve["epoch"].searchsorted(max_epoch or self.epochs, side="right")
        keeps_last = self.config.checkpoint == "last"
        return int(end - 1 if keeps_last else self.curve["auc"][:end].argmax())

    def has_diverged_by(self, epoch: int) -> bool:
        return self.state == "diverged" and self.epoch <= epoch

    def get_value(self, objective: str, max_epoch: int | None = None) -> float:
        """Return the metric `objective`, or `DIVERGED_VALUE` after a divergence."""
        has_diverged = self.has_diverged_by(max_epoch or self.epochs)
        return DIVERGED_VALUE if has_diverged else self.get_metric(objective, max_epoch)

    def get_best_metrics(self) -> dict[str, Any]:
        index = self._find_checkpoint_index()
        return {name: values[index].item() for name, values in self.curve.items()}

    def extend_curve(self, curve: Mapping[str, Sequence[Any] | NDArray]) -> None:
        """Append newly evaluated epochs, and mark the trial diverged or complete if it is."""
        self.curve = {
            name: np.concatenate([self.curve[name], values]) if self.curve else np.asarray(values)
            for name, values in curve.items()
        }
        if np.isnan(self.curve["auc"][-1]):
            self.state, self.reason = "diverged", f"its scores were NaN at epoch {self.epoch}"
        elif self.epoch == self.epochs:
            self.state, self.reason = "complete", f"trained for all {self.epochs} epochs"


def create_next_seed_jobs(
    configs: Iterable[Config], trials: Sequence[Trial], target_epoch: int, epochs: int
) -> list[Job]:
    """Return a job for each of `configs`, with the first seed that it has not used in `trials`."""
    next_seeds, jobs = Counter(trial.config for trial in trials if trial.role != "refit"), []
    for config in configs:
        jobs.append(Job(config, next_seeds[config], target_epoch, epochs))
        next_seeds[config] += 1
    return jobs


def select_family(trials: Iterable[Trial], model: str) -> list[Trial]:
    return [trial for trial in trials if trial.model == model]


def get_scored_trials(trials: Iterable[Trial]) -> list[Trial]:
    """Return the complete trials or, if there are none, the running ones with metrics."""
    usable = [trial for trial in trials if trial.is_usable]
    return [trial for trial in usable if trial.state == "complete"] or usable


def get_valued_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that count in their configuration's mean: the scored and the diverged."""
    return [*get_scored_trials(trials), *(trial for trial in trials if trial.state == "diverged")]


def get_refits(trials: Iterable[Trial], config: Config) -> list[Trial]:
    return [trial for trial in trials if trial.role == "refit" and trial.config == config]


def group_by_config(trials: Sequence[Trial]) -> dict[Config, list[Trial]]:
    """Group `trials` by configuration, without refits."""
    groups: dict[Config, list[Trial]] = {}
    for trial in trials:
        if trial.role != "refit":
            groups.setdefault(trial.config, []).append(trial)
    return groups
