"""A worker's node and device, and the pack capacity that follows from them."""

import math
from dataclasses import dataclass

import torch

from raysearch.execution.packing import PackCapacity

MAX_MEMBERS = {"cpu": 32, "cuda": 512}
"""The GPU's is an estimate, for a worker that has not reported its device yet."""
MEMBERS_PER_MULTIPROCESSOR = 8
TASK_SECONDS = {"cpu": 4, "cuda": 20}
"""How long a pack trains before it reports, which is also the most that a fault can lose."""
MAX_REPORT_RATE = 25
"""Tasks per second that a driver records with ease. Among more workers, tasks lengthen."""
LONG_TASK_SECONDS = 10
"""They lengthen no further than this."""
STEP_OVERHEAD = {"cpu": 15e6, "cuda": 1e9}
"""See `PackCapacity`. The CPU's is measured; the GPU's assumes 100 launches of 2 microseconds."""
CACHE_MULTIPLE = 32
"""A CPU pack's step may access this many times a core's L2 cache, taken as at least 1 MiB."""
CUDA_CONTEXT_BYTES = 0.75e9
"""The GPU memory that a process takes before torch allocates anything."""
SCORING_MULTIPLE = 6
"""A GPU scores thousands of rows at once, in about this many times the memory of training."""


@dataclass(frozen=True)
class WorkerInfo:
    node: str
    node_core_count: int
    device: str
    capacity: PackCapacity
    gpu_error: str = ""
    """Why a worker that was assigned a GPU trains on the CPU."""


def compute_task_seconds(device: str, worker_count: int) -> float:
    return max(TASK_SECONDS[device], min(worker_count // MAX_REPORT_RATE, LONG_TASK_SECONDS))


def initialize_worker(
    node: str, core_count: int, memory_bytes: float, gpu_fraction: float
) -> WorkerInfo:
    """Limit this process to `gpu_fraction` of a GPU's memory, which Ray does not enforce."""
    gpu_error = "torch finds no GPU" if gpu_fraction else ""
    if gpu_fraction and torch.cuda.is_available():
        try:
            return WorkerInfo(node, core_count, "cuda", _reserve_gpu(gpu_fraction))
        except RuntimeError as error:
            gpu_error = f"torch raised {error!r}"
    cache_bytes = CACHE_MULTIPLE * max(
        torch.cpu.get_capabilities().get("l2_cache_size") or 0, 2**20
    )
    core_bytes = memory_bytes / max(core_count, 1) / 2
    capacity = PackCapacity(MAX_MEMBERS["cpu"], cache_bytes, core_bytes, STEP_OVERHEAD["cpu"])
    return WorkerInfo(node, core_count, "cpu", capacity, gpu_error)


def _reserve_gpu(gpu_fraction: float) -> PackCapacity:
    properties = torch.cuda.get_device_properties(0)
    gpu_bytes, multiprocessor_count = properties.total_memory, properties.multi_processor_count
    limit = compute_gpu_memory_limit(gpu_bytes, gpu_fraction)
    torch.cuda.set_per_process_memory_fraction(limit / gpu_bytes)
    return compute_gpu_capacity(gpu_bytes, multiprocessor_count, gpu_fraction)


def compute_gpu_memory_limit(gpu_bytes: float, gpu_fraction: float) -> float:
    return max(gpu_fraction * gpu_bytes - CUDA_CONTEXT_BYTES, gpu_fraction * gpu_bytes / 2)


def compute_gpu_capacity(
    gpu_bytes: float, multiprocessor_count: int, gpu_fraction: float
) -> PackCapacity:
    """A fraction limits only memory: processes take turns, and each turn has the whole GPU."""
    max_members = MEMBERS_PER_MULTIPROCESSOR * multiprocessor_count
    memory_bytes = compute_gpu_memory_limit(gpu_bytes, gpu_fraction) / SCORING_MULTIPLE
    return PackCapacity(max_members, math.inf, memory_bytes, STEP_OVERHEAD["cuda"])


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises `OutOfMemoryError` only from its GPU allocator, so messages are matched too."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    # An error inside a graph capture is followed by another when the capture ends.
    earlier = error.__context__ is not None and is_out_of_memory(error.__context__)
    patterns = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return earlier or any(pattern in str(error) for pattern in patterns)
