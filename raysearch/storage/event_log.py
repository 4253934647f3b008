"""log.jsonl: the append-only log of events, and the run state that replaying it gives."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from raysearch.models import get_family
from raysearch.storage.summary import Cost, Metrics, WorkerCost
from raysearch.tuning.schedule import Schedule
from raysearch.tuning.trial import Job, Plan, Role, Trial, select_family


class WorkerId(NamedTuple):
    node: str
    device: str
    precision: str


class PlanRecord(BaseModel):
    """A `Plan` as it is logged, with each distinct configuration stored once."""

    configs: list[dict[str, Any]]
    start: list[tuple[int, int, int, int, Role]]
    """For each job: the index in `configs`, the seed, the target epoch, the epochs, the role."""
    promote: dict[int, int]
    prune: dict[int, str]
    models: list[str] = []
    """The family of each of `configs`. Empty in format 1, whose runs have one family."""
    observed: int | None = None
    """How many of the oldest trials in flight the plan is based on. All of them in format 1."""
    concurrency: int = 0

    @classmethod
    def from_plan(cls, plan: Plan, observed: int, concurrency: int) -> Self:
        indices = {c: i for i, c in enumerate(dict.fromkeys(job.config for job in plan.start))}
        start = [(indices[j.config], j.seed, j.target_epoch, j.epochs, j.role) for j in plan.start]
        configs = [config.model_dump(mode="json") for config in indices]
        decisions: dict[str, Any] = {"promote": plan.promote, "prune": plan.prune}
        decisions |= {"observed": observed, "concurrency": concurrency}
        return cls(
            configs=configs, start=start, models=[c.family_name for c in indices], **decisions
        )

    def to_plan(self, default_model: str) -> Plan:
        models = self.models or [default_model] * len(self.configs)
        configs = [get_family(m).CONFIG(**c) for m, c in zip(models, self.configs, strict=True)]
        jobs = [Job(configs[job[0]], *job[1:]) for job in self.start]
        return Plan(jobs, self.promote, self.prune)


class UpdateRecord(BaseModel, ser_json_inf_nan="constants"):
    """A `TrialUpdate` as it is logged. Its checkpoint is a separate file."""

    trial: int
    curve: dict[str, list]
    test: Metrics
    notes: dict[str, Any]
    sha256: str = ""
    """The checkpoint's checksum. Empty without a checkpoint, and in logs of version 0.1.0."""


class Event(BaseModel, ser_json_inf_nan="constants"):
    """One line of the log. Fields that have their default are not written."""

    seconds: float
    """The run's wall time so far."""
    plan: PlanRecord | None = None
    trained: list[UpdateRecord] = []
    worker: WorkerId = WorkerId("", "", "")
    task_seconds: float = 0
    """From sending the task of `trained` to a Ray worker until its result was read."""
    failed: dict[int, str] = {}
    """Trial number -> the reason."""
    reset: list[int] = []
    """The trials that start again from epoch 0, because their checkpoint is damaged."""


@dataclass
class RunState:
    """The result of applying a run's events in order."""

    first_model: str
    schedule: Schedule = field(default_factory=Schedule)
    test_metrics: dict[int, Metrics] = field(default_factory=dict)
    """A scan's test metrics by trial number. Separate from `trials`, which strategies can read."""
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)
    checksums: dict[int, str] = field(default_factory=dict)
    """Trial number -> the SHA-256 of its latest checkpoint."""
    reset_epochs: dict[int, int] = field(default_factory=dict)
    """Trial number -> the epoch that it had reached when it was reset."""
    epochs: int = 0
    seconds: float = 0
    epochs_by_worker: Counter[WorkerId] = field(default_factory=Counter)

    @property
    def trials(self) -> list[Trial]:
        return self.schedule.trials

    def apply_event(self, event: Event) -> None:
        self.seconds = event.seconds
        if record := event.plan:
            observed = len(self.schedule.in_flight) if record.observed is None else record.observed
            self.schedule.apply_plan(record.to_plan(self.first_model), observed, record.concurrency)
        for update in event.trained:
            trial = self.trials[update.trial]
            epoch_count = update.curve["epoch"][-1] - trial.epoch
            self.epochs += epoch_count
            self.epochs_by_worker[event.worker] += epoch_count
            trial.extend_curve(update.curve)
            self.checksums[trial.number] = update.sha256
            if update.test:
                self.test_metrics[trial.number] = update.test
            if update.notes:
                self.notes[trial.number] = update.notes
        for number, reason in event.failed.items():
            self.trials[number].state, self.trials[number].reason = "failed", reason
        for number in event.reset:
            trial = self.trials[number]
            self.reset_epochs[number] = max(trial.epoch, self.reset_epochs.get(number, 0))
            trial.state, trial.reason, trial.curve = "running", "", {}

    def get_trials(self, model: str) -> list[Trial]:
        """Return one family's trials. Their numbers are indices of `trials`, not of this list."""
        return select_family(self.trials, model)

    def count_unrecovered_trials(self) -> int:
        """Return the number of reset trials that are still below the epoch of their reset."""
        resets = [(self.trials[number], epoch) for number, epoch in self.reset_epochs.items()]
        return sum(trial.is_pending and trial.epoch < epoch for trial, epoch in resets)

    def compute_cost(self) -> Cost:
        states = Counter("paused" if t.state == "running" else t.state for t in self.trials)
        workers = [WorkerCost(**w._asdict(), epochs=n) for w, n in self.epochs_by_worker.items()]
        totals = {"epochs": self.epochs, "seconds": self.seconds, "trials": len(self.trials)}
        return Cost(**totals, states=states, workers=workers)
