"""The Tune trainable: one Tune trial runs one `PackTask`."""

import gc
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

from raysearch import imports

with imports.gc_paused():  # A worker's process starts here.
    import ray
    import torch
    from ray import tune

    from raysearch.engine.device import Hardware
    from raysearch.execution.task import PackTask, load_members, run_task
    from raysearch.execution.worker_info import WorkerInfo, initialize_worker, is_out_of_memory
    from raysearch.models import get_family
    from raysearch.models.gpu_check import GpuCheckError, check_first_step
    from raysearch.tuning.trial import TrialUpdate

DATA_CACHE_SIZE = 8
"""A worker caches this many data objects, and so keeps their copies on a GPU."""


class OpaquePayload[T]:
    """Carries weights through Tune, which copies, prints and keeps every config and result."""

    def __init__(self, content: T) -> None:
        self._content = [content]

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __repr__(self) -> str:
        return "payload"

    def pop(self) -> T:
        """Return the content and drop the reference to it."""
        return self._content.pop()


@dataclass(frozen=True)
class TaskRequest:
    task: PackTask
    data: ray.ObjectRef
    test: ray.ObjectRef | None


@dataclass(frozen=True)
class TaskResult:
    info: WorkerInfo
    updates: Sequence[TrialUpdate] = ()
    precision: str = ""
    out_of_memory: bool = False
    error: str = ""


class PackTrainable(tune.Trainable):
    """A worker's first Tune trial has no task, and only reports its `WorkerInfo`."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """Tune reuses an actor only for an equal placement, so the name selects the worker."""
        bundle = {"GPU": config["gpu_fraction"]} if config["gpu_fraction"] else {"CPU": 1.0}
        return tune.PlacementGroupFactory([bundle], name=config["worker"])

    def setup(self, config: dict[str, Any]) -> None:
        torch.set_num_threads(1)
        # Weight decay drives unused weights into the denormal range, which is slow on many CPUs.
        torch.set_flush_denormal(True)
        node_id = ray.get_runtime_context().get_node_id()
        node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
        cores, memory = int(node["Resources"].get("CPU", 0)), node["Resources"]["memory"]
        self._initialize = partial(initialize_worker, node["NodeName"], cores, memory)
        self._info = self._initialize(config["gpu_fraction"])
        self._checked_models: set[str] = set()
        self._fetch_data: Any = lru_cache(DATA_CACHE_SIZE)(ray.get)
        gc.disable()  # Each step ends with a collection.
        gc.freeze()
        self._module_count = len(sys.modules)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        request = self.config["payload"].pop()
        result = self._run_request(request) if request else TaskResult(self._info)
        gc.collect()  # A pack has reference cycles, and would hold memory while the next trains.
        if self._module_count < len(sys.modules):
            self._module_count = len(sys.modules)
            gc.freeze()  # Excludes the new libraries' objects from later collections.
        return {"payload": OpaquePayload(result), "done": True}

    def _run_request(self, request: TaskRequest) -> TaskResult:
        try:
            hardware = Hardware.from_precision(self._info.device, request.task.precision)
            task, data = request.task, self._fetch_data(request.data)
            if hardware.is_gpu and task.model not in self._checked_models:
                check_first_step(get_family(task.model), load_members(task), data, hardware)
                self._checked_models.add(task.model)
            test = self._fetch_data(request.test) if request.test else None
            updates = run_task(task, data, test, hardware)
        except Exception as error:
            return self._handle_error(error, request.task)
        return TaskResult(self._info, updates, hardware.precision)

    def _handle_error(self, error: Exception, task: PackTask) -> TaskResult:
        """Leave a GPU on any error that a smaller pack cannot avoid. A bug recurs on the CPU."""
        self._fetch_data.cache_clear()
        is_gpu, out_of_memory = self._info.device == "cuda", is_out_of_memory(error)
        if out_of_memory and (not is_gpu or len(task.trials) > 1):
            return TaskResult(self._info, out_of_memory=True)
        if not is_gpu:
            return TaskResult(self._info, error=traceback.format_exc())
        cause = str(error) if isinstance(error, GpuCheckError) else f"it raised {error!r}"
        if out_of_memory:
            cause = "it has too little memory for the training rows and one trial"
        self._info = replace(self._initialize(0), gpu_error=cause)
        return TaskResult(self._info)
