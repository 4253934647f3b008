"""Turn a strategy's plans into tasks, and record the tasks' results in the run directory."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cache

from raysearch.execution.packing import PackCapacity, TrialQueue
from raysearch.execution.task import DataKey, PackTask, TrialTask
from raysearch.execution.worker_info import compute_task_seconds
from raysearch.execution.worker_pool import WorkerSlot
from raysearch.models.base import Config, EncodedSplit, MemoryEstimate, TrainingData
from raysearch.models.scoring_cost import estimate_scoring_seconds
from raysearch.models.trainer import EpochRange
from raysearch.options import RunOptions
from raysearch.problem import Problem
from raysearch.storage.event_log import WorkerId
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.space import MAX_TRIALS
from raysearch.tuning.strategy import Parallelism, Strategy
from raysearch.tuning.trial import Trial, TrialUpdate

MAX_SOLO_CRASHES = 3
"""A trial fails once this many workers in a row have crashed while it was alone in their pack."""
EVALUATION_SECONDS_PER_INPUT = 0.005
"""Of a time limit, this is left for the final evaluation, besides the time to score the largest
network's seeds. Together they take at most half of the limit."""
OVERDUE_SECONDS = 2
"""Tasks that are still running this long after the time limit are abandoned."""


class Dispatcher:
    def __init__(
        self,
        strategy: Strategy,
        problems: Mapping[str, Problem],
        run_directory: RunDirectory,
        options: RunOptions,
    ) -> None:
        self._strategy, self._problems, self._run_directory = strategy, problems, run_directory
        self._options, self.trials = options, run_directory.state.trials
        self._estimate_memory = cache(self._estimate_config_memory)
        self._queue = TrialQueue(self._get_pack_key, lambda t: self._estimate_memory(t.config))
        self._queue.add(trial for trial in self.trials if trial.is_pending)
        self._running_count, self._has_new_results = 0, True
        self._crash_counts: Counter[int] = Counter()
        self._pack_limits: dict[int, int] = {}
        self._plans_in_rounds = not strategy.suggest_concurrency([], Parallelism())
        self._scoring_seconds = 0.0
        self._unplanned_count, self._estimated_at_decision = 0.0, -1

    @property
    def remaining_seconds(self) -> float:
        """Stays positive until the first family has one usable trial, whatever the time limit."""
        seconds = self._get_seconds_to_limit()
        return seconds if seconds > 0 or self._has_usable_trial() else 1e-9

    @property
    def pending_count(self) -> int:
        """The number of trials that could start now."""
        free_count = (self._options.concurrency or MAX_TRIALS) - self._running_count
        return min(len(self._queue), free_count) if self.remaining_seconds > 0 else 0

    @property
    def is_finished(self) -> bool:
        """Whether no trial is running or pending, or those running are overdue."""
        is_overdue = self.remaining_seconds < -OVERDUE_SECONDS
        return is_overdue or (not self._running_count and not self.pending_count)

    @property
    def needs_workers(self) -> bool:
        """Whether time remains, and a trial is pending or may be planned."""
        has_work = bool(self._queue) or not self._strategy.is_finished(self.trials)
        return has_work and self.remaining_seconds > 0

    def plan_trials(self, parallelism: Parallelism) -> None:
        """Make and record every decision whose results have arrived, while time remains."""
        state = self._run_directory.state
        # A strategy rebuilds its state from the curves, which a reset trial has lost.
        while (
            self._has_new_results
            and self.remaining_seconds > 0
            and not state.count_unrecovered_trials()
        ):
            concurrency = self._select_concurrency(parallelism)
            if (count := state.schedule.count_observable(concurrency)) is None:
                self._has_new_results = False
                return
            budget = self._estimate_epoch_budget()
            plan = state.schedule.request_plan(self._strategy, count, concurrency, budget)
            self._has_new_results = bool(plan or count)
            if self._has_new_results:
                self._run_directory.record_plan(plan, count, concurrency)
                self._queue.add(state.schedule.get_scheduled(plan))

    def take_slot_task(self, slot: WorkerSlot) -> PackTask:
        """Dequeue the pack that suits an idle worker of a pool."""
        is_ordered = bool(self._run_directory.state.schedule.concurrency)
        counts = self.pending_count, self._running_count + len(self._queue)
        max_size = slot.limit_pack_size(*counts, is_ordered)
        seconds = compute_task_seconds(slot.info.device, slot.worker_count)
        return self.take_task(slot.capacity, max_size, seconds)

    def take_task(self, capacity: PackCapacity, max_size: int, seconds: float) -> PackTask:
        """Dequeue a pack of at most `max_size` trials, to train for `seconds`."""
        pack = self._queue.take_pack(capacity, min(max_size, self.pending_count))
        limit = min(self._pack_limits.get(trial.number, len(pack)) for trial in pack)
        self._queue.add(pack[limit:])
        pack, first = pack[:limit], pack[0]
        space = (problem := self._problems[first.model]).space
        self._running_count += len(pack)
        if self._options.time:
            self._reserve_scoring_time(problem, pack)
        interval = first.epochs if first.role == "refit" else space.validate_every
        timeout = min(seconds, self.remaining_seconds)
        return PackTask(
            space.model,
            [self._build_trial_task(trial) for trial in pack],
            self.get_data_key(first),
            EpochRange(first.epoch, first.target_epoch, interval, timeout),
            problem.evaluation_config,
            self._options.precision,
            problem.dataset.classes,
            self.remaining_seconds if self._options.time and not self._has_usable_trial() else None,
        )

    def get_data_key(self, trial: Trial) -> DataKey:
        return trial.model, trial.config.scaling, self._problems[trial.model].get_fold(trial)

    def load_data(self, key: DataKey) -> tuple[TrainingData, EncodedSplit | None]:
        """Encode a task's training data and, for a scan, its test rows."""
        is_scan = self._run_directory.metadata.command_name == "scan"
        problem = self._problems[key[0]]
        test = problem.encode_test(*key[1:]) if is_scan else None
        return problem.build_training_data(*key[1:]), test

    def record_results(
        self, updates: Sequence[TrialUpdate], worker: WorkerId, task_seconds: float = 0
    ) -> None:
        self._run_directory.record_updates(updates, worker, task_seconds)
        for update in updates:
            self._pack_limits.pop(update.trial, None)
            self._crash_counts.pop(update.trial, None)
        self._release_trials([update.trial for update in updates])

    def requeue_task(self, task: PackTask) -> None:
        """Return the trials of a task that did not run to the queue."""
        self._release_trials([trial.number for trial in task.trials])

    def record_crash(self, task: PackTask, cause: str) -> None:
        """Retry in packs of half the size, which needs less memory and isolates a bad trial."""
        numbers = [trial.number for trial in task.trials]
        self._pack_limits |= dict.fromkeys(numbers, math.ceil(len(numbers) / 2))
        if len(numbers) == 1:
            self._crash_counts.update(numbers)
            if self._crash_counts[numbers[0]] == MAX_SOLO_CRASHES:
                reason = f"{cause}, {MAX_SOLO_CRASHES} times while it trained alone"
                self._run_directory.record_failure(self.trials[numbers[0]], reason)
        self.requeue_task(task)

    def estimate_largest_member(self, task: PackTask) -> MemoryEstimate:
        """Return the memory estimate of the member that the others are padded to."""
        estimates = (self._estimate_memory(trial.config) for trial in task.trials)
        return max(estimates, key=lambda estimate: estimate.step_bytes)

    def _release_trials(self, numbers: Sequence[int]) -> None:
        self._running_count -= len(numbers)
        self._has_new_results = True
        self._queue.add(self.trials[n] for n in numbers if self.trials[n].is_pending)

    def estimate_unplanned_count(self) -> float:
        """Estimate the work that the strategy has not planned yet, in complete trials."""
        decision_count = len(self._run_directory.state.schedule.history)
        if self._estimated_at_decision != decision_count:
            planned_epochs = sum(trial.target_epoch for trial in self.trials)
            epochs = max(self._strategy.estimate_total_epochs(self.trials) - planned_epochs, 0)
            self._unplanned_count = epochs / self._run_directory.space.epochs
            self._estimated_at_decision = decision_count
        return self._unplanned_count

    def _get_seconds_to_limit(self) -> float:
        limit = self._options.time or math.inf
        input_count = self._run_directory.metadata.data.report.inputs
        reserved = EVALUATION_SECONDS_PER_INPUT * input_count + self._scoring_seconds
        reserved = min(reserved, limit / 2)
        return limit - reserved - self._run_directory.elapsed_seconds

    def _reserve_scoring_time(self, problem: Problem, pack: Sequence[Trial]) -> None:
        parameter_count = max(self._estimate_memory(t.config).parameter_count for t in pack)
        row_count = problem.space.seeds * problem.evaluated_row_count
        seconds = estimate_scoring_seconds(parameter_count, row_count)
        self._scoring_seconds = max(self._scoring_seconds, seconds)

    def _has_usable_trial(self) -> bool:
        return any(t.is_usable and t.model == self._run_directory.space.model for t in self.trials)

    def _select_concurrency(self, parallelism: Parallelism) -> int:
        """A run keeps its first concurrency, also on resume, unless time limits it."""
        schedule, options = self._run_directory.state.schedule, self._options
        is_fixed = schedule.in_flight and not options.time
        if is_fixed and schedule.concurrency:
            return options.concurrency or schedule.concurrency
        if self._plans_in_rounds:
            return 0
        return options.concurrency or self._strategy.suggest_concurrency(self.trials, parallelism)

    def _estimate_epoch_budget(self) -> float:
        epochs, elapsed = self._run_directory.state.epochs, self._run_directory.elapsed_seconds
        return self.remaining_seconds * epochs / elapsed if epochs else math.inf

    def _build_trial_task(self, trial: Trial) -> TrialTask:
        seed_key = self._problems[trial.model].seed, trial.seed
        best = trial.get_best_metrics() if trial.curve else None
        checkpoint = self._run_directory.read_checkpoint(trial, verify=False)
        checksum = self._run_directory.state.checksums[trial.number] if checkpoint else ""
        fields = trial.number, trial.config, seed_key, trial.epochs, best
        return TrialTask(*fields, checkpoint, checksum)

    def _get_pack_key(self, trial: Trial) -> Hashable:
        return trial.config.pack_key, self.get_data_key(trial), trial.epoch, trial.target_epoch

    def _estimate_config_memory(self, config: Config) -> MemoryEstimate:
        dataset = self._problems[config.family_name].dataset
        return config.estimate_memory(dataset.schema.input_count, len(dataset.train))
