"""The Tune searcher: it starts workers, assigns tasks to them, and handles their results."""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune

from raysearch.errors import RunError
from raysearch.execution.dispatcher import Dispatcher
from raysearch.execution.executor import ProgressListener
from raysearch.execution.ray.cluster import Cluster
from raysearch.execution.ray.trainable import OpaquePayload, TaskRequest, TaskResult
from raysearch.execution.ray.tune_patches import WorkerFailure
from raysearch.execution.task import DataKey, PackTask
from raysearch.execution.worker_info import WorkerInfo
from raysearch.execution.worker_pool import Worker, WorkerPool
from raysearch.formatting import format_count
from raysearch.storage.event_log import WorkerId

MAX_CONSECUTIVE_FAILURES = 12
"""The run fails after this many failures per worker with no successful task in between."""


@dataclass(frozen=True)
class _PendingTask:
    worker: Worker
    task: PackTask | None
    """None for a worker's first Tune trial."""
    sent_at: float = field(default_factory=time.monotonic)


class PackSearcher(tune.search.Searcher):
    """Suggests a task whenever a worker is idle and a trial is pending."""

    def __init__(
        self, dispatcher: Dispatcher, cluster: Cluster, pool: WorkerPool, progress: ProgressListener
    ) -> None:
        super().__init__()
        self.is_finished, self._failure_count = False, 0
        self._dispatcher, self._cluster = dispatcher, cluster
        self._pool, self._progress = pool, progress
        self._pending: dict[str, _PendingTask] = {}
        self._data_refs: dict[DataKey, tuple[ray.ObjectRef, ray.ObjectRef | None]] = {}
        self._results: list[tuple[_PendingTask, TaskResult | WorkerFailure]] = []
        self._warnings: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for restoring, but a run resumes from its directory."""
        return {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:  # type: ignore[override]
        while self._results:
            self._handle_result(*self._results.pop(0))
        resources = self._cluster.poll_resources()
        self._dispatcher.plan_trials(self._pool.get_parallelism(resources))
        self.is_finished = self._dispatcher.is_finished
        if self.is_finished:
            return self.FINISHED
        self._cluster.check_workers(self._pool.workers)
        self._progress.refresh()
        if not (pending_count := self._dispatcher.pending_count):
            return None
        can_grow = resources.maximum != resources.current
        unplanned_count = self._dispatcher.estimate_unplanned_count() if can_grow else 0
        if worker := self._pool.add_worker(resources, pending_count, unplanned_count):
            return self._assign_task(trial_id, worker, None)
        if slot := self._pool.find_slot():
            task = self._dispatcher.take_slot_task(slot)
            return self._assign_task(trial_id, slot.worker, task)
        return None

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and "payload" in result:
            self.enqueue_result(trial_id, result["payload"].pop())
        else:
            self.enqueue_result(trial_id, WorkerFailure("Tune gave no reason."))

    def enqueue_result(self, trial_id: str, result: TaskResult | WorkerFailure) -> None:
        """Defer to `suggest`. Tune would blame the trial for an error raised here, and continue."""
        if pending := self._pending.pop(trial_id, None):
            self._results.append((pending, result))

    def prefetch_data(self) -> None:
        """Encode the first task's data, for which a started worker would otherwise wait."""
        if trial := next((trial for trial in self._dispatcher.trials if trial.is_pending), None):
            self._put_data(self._dispatcher.get_data_key(trial))

    def _assign_task(self, trial_id: str, worker: Worker, task: PackTask | None) -> dict[str, Any]:
        self._pending[trial_id], worker.is_busy = _PendingTask(worker, task), task is not None
        payload = OpaquePayload(TaskRequest(task, *self._put_data(task.data_key)) if task else None)
        return {"payload": payload, "worker": worker.name, "gpu_fraction": worker.gpu_fraction}

    def _handle_result(self, pending: _PendingTask, result: TaskResult | WorkerFailure) -> None:
        worker, task = pending.worker, pending.task
        worker.is_busy = False
        if isinstance(result, WorkerFailure):
            self._pool.workers.remove(worker)
            if not task or not worker.info:
                self._warn_once(
                    f"A worker could not start: {result.cause.strip().splitlines()[-1]}"
                )
                self._count_failure(result.cause)
            elif result.was_idle:
                self._dispatcher.requeue_task(task)
            else:
                self._retry_task(task, worker.info, result)
        elif result.error:
            raise RunError(f"A worker on {result.info.node} raised an error:\n{result.error}")
        elif not task or result.info != worker.info:
            self._register_worker(worker, result.info)
            if task:  # The worker has left its GPU, and the pack is too large for a CPU.
                self._dispatcher.requeue_task(task)
        elif result.out_of_memory:
            self._retry_task(task, result.info, WorkerFailure("Out of memory.", out_of_memory=True))
        else:
            self._failure_count = 0
            worker_id = WorkerId(result.info.node, result.info.device, result.precision)
            self._dispatcher.record_results(
                result.updates, worker_id, time.monotonic() - pending.sent_at
            )
            self._progress.update()

    def _register_worker(self, worker: Worker, info: WorkerInfo) -> None:
        worker.info = info
        if info.gpu_error:
            self._warn_once(
                f"The GPU of {info.node} is not used: {info.gpu_error}. CPUs do its work."
            )

    def _retry_task(self, task: PackTask, info: WorkerInfo, failure: WorkerFailure) -> None:
        event = "ran out of memory" if failure.out_of_memory else "died"
        if failure.out_of_memory:
            estimate = self._dispatcher.estimate_largest_member(task)
            self._pool.reduce_capacity(info, estimate, len(task.trials))
        size = format_count(len(task.trials), "trial")
        self._progress.log_message(f"A worker on {info.node} {event}, with a pack of {size}.")
        self._dispatcher.record_crash(task, f"its worker {event}")
        self._count_failure(failure.cause)

    def _count_failure(self, cause: str) -> None:
        self._failure_count = count = self._failure_count + 1
        if count > MAX_CONSECUTIVE_FAILURES * self._pool.peak_count:
            raise RunError(f"Workers failed {count} times in a row. The last cause:\n{cause}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._progress.log_message(message)

    def _put_data(self, key: DataKey) -> tuple[ray.ObjectRef, ray.ObjectRef | None]:
        """Put each key's data in the object store once. Ray copies an object to each node once."""
        if key not in self._data_refs:
            data, test = self._dispatcher.load_data(key)
            self._data_refs[key] = ray.put(data), ray.put(test) if test else None
        return self._data_refs[key]
