"""Model-based search: sample, prune, and confirm the best configurations over several seeds."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count

import numpy as np
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from raysearch.errors import InputError
from raysearch.models.base import Config
from raysearch.tuning.finalists import FINALIST_COUNT, select_finalists
from raysearch.tuning.pruner import MAX_PEERS, estimate_remaining_epochs, get_rungs
from raysearch.tuning.samplers import create_sampler
from raysearch.tuning.samplers.transform import SpaceTransform
from raysearch.tuning.selection import create_missing_jobs, select_best_config
from raysearch.tuning.space import EMPTY_SPACE_MESSAGE, Space
from raysearch.tuning.strategy import TRIALS_PER_WORKER, Decision, Parallelism, PlanRequest
from raysearch.tuning.study import SearchStudy
from raysearch.tuning.trial import Job, Plan, Trial

MIN_CONCURRENCY = 12
"""With fewer trials in flight, packs are too small even for two cores."""
BUDGET_FRACTION = 0.25
"""To fill packs, at most this fraction of the trials is in flight, unseen by the sampler."""
MIN_TIME_LIMITED_BATCH = 4
"""Exploration does not start again if the remaining time allows fewer trials than this."""
CONFIRMATION_COST_FACTOR = 1.5
"""Finalists are often large models in small packs, so their epochs are slower than the mean."""


@dataclass
class _SearchState:
    """What the decisions of one history imply."""

    history: Sequence[Decision]
    study: SearchStudy
    decision_count: int = 0
    explored: list[Trial] = field(default_factory=list)
    seeds: dict[Config, set[int]] = field(default_factory=dict)
    finalists: list[Config] = field(default_factory=list)
    """Empty until exploration has ended."""


@dataclass
class SurrogateSearch:
    """Keeps `concurrency` trials in flight, as an Optuna sampler and pruner decide."""

    space: Space
    sampler: str | BaseSampler
    pruner: BasePruner
    trial_count: int
    """The number of exploration trials. Confirmation trials are additional."""
    seed: int
    is_open_ended: bool = False
    """Whether the time limit, and not `trial_count`, is expected to end the search."""
    _state: _SearchState | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        transform, rng = SpaceTransform(self.space), np.random.default_rng(0)
        if not transform.sample_config(rng):
            raise InputError(EMPTY_SPACE_MESSAGE)
        for values in self.space.initial:
            if not transform.sample_config(rng, values):
                raise InputError(
                    f"The initial configuration {values} is excluded, or its latent size is not "
                    "below the width of the layer next to it. Change it, or remove it."
                )

    def plan(self, request: PlanRequest) -> Plan:
        state, rungs = self._restore_state(request.history), get_rungs(self.pruner, self.space)
        observed = {t: t.target_epoch for t in request.observed if t.role == "explore"}
        pruned = state.study.observe(observed)
        promote = {
            trial.number: min(rung for rung in rungs if rung > epoch)
            for trial, epoch in observed.items()
            if trial.state == "running" and trial not in pruned
        }
        prune = {
            trial.number: f"the pruner stopped it at epoch {trial.epoch}, with "
            f"{self.space.objective} {value:.4f}"
            for trial, value in pruned.items()
        }
        continuing = [*request.in_flight, *(t for t in observed if t.number in promote)]
        free_count = max(request.concurrency - len(continuing), 0)
        start_count = min(free_count, self.trial_count - len(state.explored))
        if state.study.is_exhausted:
            start_count = 0
        elif start_count > 0 and request.epoch_budget < math.inf:
            start_count = min(
                start_count, self._count_affordable(request, continuing, state.explored)
            )
        jobs = [self._create_job(state, rungs[0]) for _ in range(start_count)]
        if not (jobs or prune or any(trial.role == "explore" for trial in continuing)):
            state.finalists = state.finalists or select_finalists(request.trials, self.space)
            jobs = self._create_confirmations(state.finalists, request.trials, set(continuing))
            del jobs[free_count:]
        else:
            state.finalists = []
        return Plan(jobs, promote, prune)

    def is_finished(self, trials: Sequence[Trial]) -> bool:
        return (
            sum(trial.role == "explore" for trial in trials) >= self.trial_count
            and not any(trial.state == "running" for trial in trials)
            and not self._create_confirmations(select_finalists(trials, self.space), trials)
        )

    def suggest_concurrency(self, trials: Sequence[Trial], parallelism: Parallelism) -> int:
        budget = len(trials) / (1 - BUDGET_FRACTION) if self.is_open_ended else self.trial_count
        for_packs = min(int(BUDGET_FRACTION * budget), TRIALS_PER_WORKER * parallelism.max_trials)
        for_workers = min(TRIALS_PER_WORKER * parallelism.min_trials, self.trial_count)
        return max(MIN_CONCURRENCY, for_packs, for_workers)

    def select_best(self, trials: Sequence[Trial]) -> Config | None:
        return select_best_config(trials, self.space)

    def estimate_total_epochs(self, trials: Sequence[Trial]) -> float:
        explored = [trial for trial in trials[-MAX_PEERS:] if trial.role == "explore"]
        epochs = estimate_remaining_epochs(self.pruner, self.space, explored)
        return self.trial_count * epochs + self._confirmation_epochs

    def _restore_state(self, history: Sequence[Decision]) -> _SearchState:
        """Bring the state up to `history`. For an unknown history, repeat its decisions."""
        state = self._state
        if is_replay := (state is None or state.history is not history):
            sampler = self.sampler
            if isinstance(sampler, str):
                sampler = create_sampler(sampler, self.space, self.seed)
            study = SearchStudy(self.space, sampler, self.pruner, self.seed)
            state = self._state = _SearchState(history, study)
        assert state is not None
        for decision in history[state.decision_count :]:
            started = [trial for trial in decision.started if trial.model == self.space.model]
            explored = [trial for trial in started if trial.role == "explore"]
            if is_replay:
                state.study.observe(decision.observed, decision.pruned)
                for trial in explored:
                    state.study.ask(trial.config)
            state.study.assign_trials(explored)
            state.explored += explored
            for trial in started:
                if trial.role != "refit":
                    state.seeds.setdefault(trial.config, set()).add(trial.seed)
        state.decision_count = len(history)
        return state

    def _create_job(self, state: _SearchState, target_epoch: int) -> Job:
        """A configuration that was sampled before gets its first unused seed."""
        used_seeds = state.seeds.setdefault(config := state.study.ask(), set())
        used_seeds.add(seed := next(seed for seed in count() if seed not in used_seeds))
        return Job(config, seed, target_epoch, self.space.epochs)

    def _count_affordable(
        self, request: PlanRequest, continuing: Sequence[Trial], explored: Sequence[Trial]
    ) -> int:
        """Return how many more trials leave time for those in flight, and for confirmation."""
        if any(trial.role != "explore" for trial in continuing):
            return 0
        peers = explored[-MAX_PEERS:]
        estimate_epochs = cache(partial(estimate_remaining_epochs, self.pruner, self.space, peers))
        committed_epochs = sum(estimate_epochs(trial.epoch) for trial in continuing)
        # Confirmation may take up to half of the run's epochs.
        total_epochs = request.epoch_budget + sum(trial.epoch for trial in request.trials)
        reserved = min(CONFIRMATION_COST_FACTOR * self._confirmation_epochs, total_epochs / 2)
        trial_count = int((request.epoch_budget - reserved - committed_epochs) / estimate_epochs(0))
        return trial_count if trial_count >= (1 if continuing else MIN_TIME_LIMITED_BATCH) else 0

    def _create_confirmations(
        self, finalists: Sequence[Config], trials: Sequence[Trial], in_flight: Container[Trial] = ()
    ) -> list[Job]:
        return create_missing_jobs(finalists, trials, self.space, "confirm", in_flight)

    @property
    def _confirmation_epochs(self) -> int:
        return FINALIST_COUNT * (self.space.trials_per_config - 1) * self.space.epochs
