"""Every use of Tune's private names, for which pyproject.toml bounds Ray's version."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import ray.tune.tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError
from ray.tune.execution.class_cache import _ActorClassCache
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import trial as tune_trial
from ray.tune.utils.object_cache import _ObjectCache

from raysearch.execution.ray.patching import override_attributes


@dataclass(frozen=True)
class WorkerFailure:
    cause: str
    out_of_memory: bool = False
    was_idle: bool = False
    """Whether the worker was lost before it received the task."""


@contextmanager
def report_worker_failures(report: Callable[[str, WorkerFailure], None]) -> Iterator[None]:
    """Call `report` with the id of each Tune trial that loses its worker, and the cause.

    Tune itself gives a searcher no cause. It also ends the whole run when Ray kills a worker for
    its memory use, or when a result is lost with its node.
    """
    task_failed = RayActorManager._actor_task_failed
    trial_failed = TuneController._trial_task_failure

    def on_task_error(
        manager: RayActorManager, tracked_actor_task: Any, exception: Exception
    ) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception, original = RayActorError(error_msg=str(exception)), exception
            exception.__cause__ = original
        task_failed(manager, tracked_actor_task, exception)

    def on_trial_error(controller: TuneController, trial: Any, exception: Exception) -> None:
        out_of_memory = isinstance(exception.__cause__, OutOfMemoryError)
        was_idle = trial in controller._resetting_trials
        report(trial.trial_id, WorkerFailure(str(exception), out_of_memory, was_idle))
        trial_failed(controller, trial, exception)

    with (
        override_attributes(RayActorManager, _actor_task_failed=on_task_error),
        override_attributes(TuneController, _trial_task_failure=on_trial_error),
    ):
        yield


class _PlainActorClassCache(_ActorClassCache):
    """Tune's own cache gives each actor a `runtime_env`, and so cannot use prestarted workers."""

    def get(self, trainable_cls: type) -> Any:
        if trainable_cls not in self._cache:
            self._cache[trainable_cls] = ray.remote(trainable_cls)
        return self._cache[trainable_cls]


class _UnboundedActorCache(_ObjectCache):
    """Tune keeps one idle actor, so all the others would restart in each round."""

    def cache_object(self, key: Any, obj: Any) -> bool:
        self._cached_objects[key].append(obj)
        self._num_cached_objects += 1
        return True

    def flush_cached_objects(self, force_all: bool = False) -> Generator[Any, None, None]:
        if force_all:
            yield from super().flush_cached_objects(force_all)


def _skip_analysis(**_: Any) -> SimpleNamespace:
    return SimpleNamespace(trials=[])


@contextmanager
def use_lean_controller(*on_startup: Callable[[], None]) -> Iterator[None]:
    """Make Tune keep all workers and no trial history, which the run directory holds.

    Each of `on_startup` is called once, when the first workers have been launched.
    """
    controllers: list[TuneController] = []
    callbacks = list(on_startup)

    class Controller(TuneController):
        def __init__(self, **arguments: Any) -> None:
            # Tune's progress callback would keep every trial, and so its weights.
            arguments["callbacks"] = None
            super().__init__(**arguments)
            self._actor_cache = _UnboundedActorCache()
            self._class_cache = _PlainActorClassCache()
            controllers.append(self)

        def checkpoint(self, force: bool = False, wait: bool = False) -> None:
            pass

        def on_step_end(self) -> None:
            self._trials[:] = [trial for trial in self._trials if not trial.is_finished()]
            self._live_trials.intersection_update(self._trials)
            for finished in (self._stopped_trials, self._failed_trials, self._trials_to_cache):
                finished.clear()
            if self._actor_manager.num_live_actors and not self._actor_manager.num_pending_actors:
                while callbacks:
                    callbacks.pop(0)()

        def cleanup(self) -> None:
            """Kill the workers without a graceful shutdown, because they hold no unsaved state."""
            self._actor_manager.cleanup()

    # Tune would ask the head for the trainable three times for each of its trials.
    lookups = {
        name: cache(getattr(tune_trial, name))
        for name in ("get_trainable_cls", "validate_trainable")
    }
    with (
        override_attributes(
            ray.tune.tune, TuneController=Controller, ExperimentAnalysis=_skip_analysis
        ),
        override_attributes(tune_trial, **lookups),
    ):
        try:
            yield
        finally:
            for controller in controllers:
                controller.cleanup()
