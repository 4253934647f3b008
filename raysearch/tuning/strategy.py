"""The interface of a strategy, which decides which trials start, continue or are pruned."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from raysearch.models.base import Config
from raysearch.tuning.trial import Plan, Trial

TRIALS_PER_WORKER = 3
"""Keeps a worker busy while the oldest trial in flight, which may be a slow one, is awaited."""


class Decision(NamedTuple):
    """An earlier plan, from which a strategy can rebuild its state."""

    observed: Mapping[Trial, int]
    """Trial -> its target epoch at the time."""
    pruned: Container[int]
    started: Sequence[Trial]


@dataclass(frozen=True)
class PlanRequest:
    trials: Sequence[Trial]
    observed: Sequence[Trial]
    """The trials whose results are new. The plan promotes or prunes those still running."""
    in_flight: Sequence[Trial]
    """Trials whose state and curve depend on timing, so the plan must not read them."""
    history: Sequence[Decision]
    """The earlier decisions, which include other families' trials."""
    concurrency: int
    epoch_budget: float
    """The epochs for which time remains."""


class Parallelism(NamedTuple):
    """How many trials the workers of a run can train at once."""

    min_trials: int = 1
    """With fewer, a core or most of a GPU is idle."""
    max_trials: int = 32
    """With this many, every pack is full."""


class Strategy(Protocol):
    """Its plans depend only on the requests, so that a run can resume from its log alone."""

    def plan(self, request: PlanRequest) -> Plan:
        """Return the next plan. An empty one ends the run if no trial is in flight."""

    def is_finished(self, trials: Sequence[Trial]) -> bool:
        """Whether nothing is left to plan, given that no trial is pending."""

    def suggest_concurrency(self, trials: Sequence[Trial], parallelism: Parallelism) -> int:
        """Return the default number of trials in flight, or 0 to plan in rounds."""

    def select_best(self, trials: Sequence[Trial]) -> Config | None:
        """Return the configuration to recommend, or None if no trial is usable."""

    def estimate_total_epochs(self, trials: Sequence[Trial]) -> float:
        """Estimate the epochs of the whole run from `trials`."""


class RoundStrategy(ABC):
    """The base of a strategy that plans only when it has the results of all its trials."""

    @abstractmethod
    def plan_round(self, trials: Sequence[Trial]) -> Plan: ...

    def plan(self, request: PlanRequest) -> Plan:
        return self.plan_round(request.trials)

    def is_finished(self, trials: Sequence[Trial]) -> bool:
        return not self.plan_round(trials)

    def suggest_concurrency(self, trials: Sequence[Trial], parallelism: Parallelism) -> int:
        return 0
