"""A run's workers: how many to start, and which one gets the next task.

A worker starts without a task, and gets tasks only after it has reported its `WorkerInfo`. So no
task waits for a resource, and each pack is sized for the worker that trains it.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from uuid import uuid4

from raysearch.execution.packing import PackCapacity
from raysearch.execution.resources import ClusterResources, ResourceRequest
from raysearch.execution.worker_info import MAX_MEMBERS, WorkerInfo
from raysearch.models.base import MemoryEstimate
from raysearch.tuning.space import MAX_TRIALS
from raysearch.tuning.strategy import TRIALS_PER_WORKER, Parallelism

MIN_GPU_MEMBERS = 32
"""A GPU trains a smaller pack in about the same time."""
STARTUP_TIMEOUT_SECONDS = 20
"""For this long, a fraction of the pending trials is reserved for a worker that is starting."""


@dataclass(eq=False)
class Worker:
    gpu_fraction: float
    name: str = field(default_factory=lambda: f"raysearch-{uuid4().hex}")
    created_at: float = field(default_factory=time.monotonic)
    info: WorkerInfo | None = None
    """None until it has started."""
    is_busy: bool = False

    @property
    def max_members(self) -> int:
        if self.info:
            return self.info.capacity.max_members
        return MAX_MEMBERS["cuda" if self.gpu_fraction else "cpu"]


@dataclass(frozen=True)
class WorkerSlot:
    worker: Worker
    info: WorkerInfo
    capacity: PackCapacity
    fraction: float
    """Its fraction of the pending trials, which idle workers divide by their capacity."""
    total_fraction: float
    """Its fraction of the capacity of all workers."""
    worker_count: int

    def limit_pack_size(self, pending_count: int, unfinished_count: int, is_ordered: bool) -> int:
        """A larger pack would leave other workers idle, now or when their tasks end.

        If results are observed in order, the others need queued trials for as long as the slowest
        task takes, which is longer among more workers.
        """
        reserve = min(max(math.log2(self.worker_count) / 2, 1), TRIALS_PER_WORKER)
        share = self.total_fraction * unfinished_count / (reserve if is_ordered else 1)
        return math.ceil(min(self.fraction * pending_count, share))


class WorkerPool:
    def __init__(self, request: ResourceRequest) -> None:
        self.workers: list[Worker] = []
        self.peak_count, self._request = 0, request
        self._memory_limits: dict[tuple[str, str], float] = {}

    def add_worker(
        self, resources: ClusterResources, pending_count: int, unplanned_count: float = 0
    ) -> Worker | None:
        """Add a worker if `pending_count` exceeds the idle workers and `resources` has a slot."""
        # New nodes are worthwhile only if another full pack remains for every worker.
        has_backlog = pending_count + unplanned_count > sum(
            w.max_members for w in self.workers if w.info
        )
        for gpu_fraction in dict.fromkeys((self._request.gpu_fraction, 0.0)):
            same_kind = [worker for worker in self.workers if worker.gpu_fraction == gpu_fraction]
            idle_count = sum(not worker.is_busy for worker in same_kind)
            slot_count = self._request.count_slots(resources, gpu_fraction, has_backlog)
            if idle_count < pending_count and len(same_kind) < slot_count:
                self.workers.append(worker := Worker(gpu_fraction))
                self.peak_count = max(self.peak_count, len(self.workers))
                return worker
        return None

    def get_parallelism(self, resources: ClusterResources) -> Parallelism:
        """Count the most workers that the cluster can give. An unknown size only fills packs."""
        request, fraction = self._request, self._request.gpu_fraction
        cpu_count = max_cpu_count = request.count_max_slots(resources, 0)
        gpu_count = max_gpu_count = request.count_max_slots(resources, fraction) if fraction else 0
        if math.isinf(max_cpu_count + max_gpu_count):
            cpu_count = request.count_slots(resources, 0, scale_up=False)
            gpu_count = request.count_slots(resources, fraction, scale_up=False) if fraction else 0
        max_trials = MAX_MEMBERS["cpu"] * max_cpu_count + MAX_MEMBERS["cuda"] * max_gpu_count
        min_trials = cpu_count + MIN_GPU_MEMBERS * gpu_count
        return Parallelism(int(min_trials), int(min(max_trials, MAX_TRIALS)))

    def find_slot(self) -> WorkerSlot | None:
        """Return the idle worker with the largest capacity."""
        if not (idle := self._get_idle_workers()):
            return None
        worker, info = max(idle.items(), key=lambda item: item[0].max_members)
        cutoff = time.monotonic() - STARTUP_TIMEOUT_SECONDS
        starting = [w for w in self.workers if not w.info and w.created_at > cutoff]
        total = sum(w.max_members for w in (*idle, *starting))
        started_total = sum(w.max_members for w in self.workers if w.info)
        fractions = worker.max_members / total, worker.max_members / started_total
        return WorkerSlot(worker, info, self._get_capacity(info), *fractions, len(self.workers))

    def reduce_capacity(self, info: WorkerInfo, estimate: MemoryEstimate, pack_size: int) -> None:
        """Limit the node's devices of this kind to packs of half of `pack_size`."""
        capacity = self._get_capacity(info)
        while pack_size > 1 and capacity.count_members(estimate) > pack_size // 2:
            capacity = replace(capacity, memory_bytes=0.9 * capacity.memory_bytes)
        self._memory_limits[info.node, info.device] = capacity.memory_bytes

    def _get_capacity(self, info: WorkerInfo) -> PackCapacity:
        limit = self._memory_limits.get((info.node, info.device), math.inf)
        return replace(info.capacity, memory_bytes=min(info.capacity.memory_bytes, limit))

    def _get_idle_workers(self) -> dict[Worker, WorkerInfo]:
        """A GPU worker needs a core to launch kernels, so it displaces a CPU worker of its node."""
        started = {worker: worker.info for worker in self.workers if worker.info}
        used_cores = Counter(i.node for w, i in started.items() if w.is_busy or w.gpu_fraction)
        idle = {}
        for worker, info in started.items():
            has_core = worker.gpu_fraction or used_cores[info.node] < info.node_core_count
            if has_core and not worker.is_busy:
                used_cores[info.node] += not worker.gpu_fraction
                idle[worker] = info
        return idle
