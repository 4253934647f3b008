"""The resources that a run requests, and those that a cluster has or can scale up to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from raysearch.errors import InputError
from raysearch.formatting import format_count

MIN_GPU_FRACTION = 0.01


@dataclass(frozen=True)
class Resources:
    cpus: float
    gpus: float

    def covers(self, other: Self) -> bool:
        return self.cpus >= other.cpus and self.gpus >= other.gpus

    def __str__(self) -> str:
        return f"{format_count(self.cpus, 'CPU')} and {format_count(self.gpus, 'GPU')}"


@dataclass(frozen=True)
class ClusterResources:
    current: Resources
    maximum: Resources
    """Including every node that may still join. Infinite while such a node's size is unknown."""
    node_count: int = 1
    starting_count: int = 0
    """Nodes that the cluster's `min_workers` require and that have not joined."""

    @classmethod
    def from_nodes(cls, nodes: Sequence[Mapping[str, float]], config: Mapping[str, Any]) -> Self:
        """`nodes` has each live node's resources; `config` is the YAML as `ray up` completes it."""
        node_types = config.get("available_node_types", {}).values()
        free_slots = max(1 + config.get("max_workers", 0) - len(nodes), 0)

        def count_current(resource: str) -> float:
            return sum(node.get(resource, 0) for node in nodes)

        def count_maximum(resource: str) -> float:
            sizes: list[float] = []
            for node_type in node_types:
                declared = node_type.get("resources", {})
                size = declared.get(resource, 0) if "CPU" in declared else math.inf
                sizes += [size] * min(node_type.get("max_workers", free_slots), free_slots)
            return count_current(resource) + sum(sorted(sizes, reverse=True)[:free_slots])

        min_nodes = 1 + sum(node_type.get("min_workers", 0) for node_type in node_types)
        current, maximum = (Resources(f("CPU"), f("GPU")) for f in (count_current, count_maximum))
        return cls(current, maximum, len(nodes), max(min_nodes - len(nodes), 0))


@dataclass(frozen=True)
class ResourceRequest:
    """`--cpus` and `--gpus-per-trial`. For one that is None, a run takes what is available."""

    cpus: int | None = None
    gpus_per_trial: float | None = None

    def __post_init__(self) -> None:
        if 0 < self.gpu_fraction < MIN_GPU_FRACTION:
            raise InputError(
                f"--gpus-per-trial is {self.gpu_fraction:g}, but it must be 0 or at least "
                f"{MIN_GPU_FRACTION}: each pack on a GPU runs in its own process."
            )

    @property
    def gpu_fraction(self) -> float:
        return 1.0 if self.gpus_per_trial is None else self.gpus_per_trial

    @property
    def minimum(self) -> Resources:
        return Resources(self.cpus or 0, self.gpus_per_trial or 0)

    def __str__(self) -> str:
        options = {"--cpus": self.cpus, "--gpus-per-trial": self.gpus_per_trial}
        return " ".join(f"{option} {value:g}" for option, value in options.items() if value)

    def check_within(self, maximum: Resources, description: str) -> None:
        """Raise `InputError` beyond `maximum`. `description` precedes it in the message."""
        if not maximum.covers(self.minimum):
            remedy = "Lower --cpus" if maximum.cpus < self.minimum.cpus else "Drop --gpus-per-trial"
            raise InputError(f"You asked for {self}, but {description} {maximum}. {remedy}.")

    def count_slots(self, resources: ClusterResources, gpu_fraction: float, scale_up: bool) -> int:
        """Return how many workers of one kind to request. Any excess triggers the autoscaler."""
        current = self._count_workers(resources.current, gpu_fraction)
        maximum = self.count_max_slots(resources, gpu_fraction)
        return int(min(max(2 * current, 1), maximum) if scale_up else current)

    def count_max_slots(self, resources: ClusterResources, gpu_fraction: float) -> float:
        """GPU nodes are expensive, so only a run that sets `--gpus-per-trial` requests more."""
        can_grow = self.gpus_per_trial or not gpu_fraction
        return self._count_workers(
            resources.maximum if can_grow else resources.current, gpu_fraction
        )

    def _count_workers(self, available: Resources, gpu_fraction: float) -> float:
        if gpu_fraction:
            return available.gpus * int(1 / gpu_fraction)
        return min(available.cpus, self.cpus or math.inf)
