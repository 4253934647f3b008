"""Monitor a Ray cluster's nodes, and wait for the resources that a run needs."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray

from raysearch.errors import RunError
from raysearch.execution.resources import ClusterResources, ResourceRequest
from raysearch.execution.worker_pool import Worker
from raysearch.formatting import format_count, format_duration

NODE_TIMEOUT_SECONDS = 120.0
"""How long a run waits for starting nodes before it begins without them."""
RESOURCE_TIMEOUT_SECONDS = 600.0
"""How long a run waits for required resources before it fails."""
POLL_SECONDS, INITIAL_DELAY_SECONDS, REMINDER_SECONDS = 1.0, 3.0, 30.0


class Deadline:
    """A timeout that periodically logs what is being waited for."""

    def __init__(
        self, timeout: float, log: Callable[[str], None], initial_delay: float = 0
    ) -> None:
        self.timeout, self._log = timeout, log
        self._started_at, self._next_reminder = time.monotonic(), initial_delay

    def should_wait(self, description: str) -> bool:
        elapsed = time.monotonic() - self._started_at
        if self._next_reminder <= elapsed < self.timeout:
            self._next_reminder = elapsed + REMINDER_SECONDS
            self._log(f"Waiting up to {format_duration(self.timeout - elapsed)} for {description}.")
        return elapsed < self.timeout


class Cluster:
    """The nodes of the current Ray session. A local run's cluster has one node."""

    def __init__(self, config: Mapping[str, Any], log_message: Callable[[str], None]) -> None:
        self._config, self._log = config, log_message
        self._resources, self._polled_at = self._query_resources(), time.monotonic()
        self._worker_deadline: Deadline | None = None
        self._checked_at = -math.inf

    def poll_resources(self) -> ClusterResources:
        """Return the resources, at most `POLL_SECONDS` old, and log a change of node count."""
        if time.monotonic() - self._polled_at >= POLL_SECONDS:
            previous, self._resources = self._resources, self._query_resources()
            self._polled_at = time.monotonic()
            if self._resources.node_count != previous.node_count:
                self._log(f"The cluster now has {self._describe_size()}.")
        return self._resources

    def wait_for_resources(self, request: ResourceRequest, max_seconds: float) -> None:
        """Refuse `request`, or wait until it is met and the cluster's minimum nodes have joined."""
        current, maximum = (resources := self.poll_resources()).current, resources.maximum
        has = "has" if maximum == current else f"has {current}, and can grow to"
        request.check_within(maximum, f"the cluster {has}")
        if not current.covers(request.minimum):
            self._scale_up(request, Deadline(min(RESOURCE_TIMEOUT_SECONDS, max_seconds), self._log))
        deadline = Deadline(min(NODE_TIMEOUT_SECONDS, max_seconds / 2), self._log)
        while count := self.poll_resources().starting_count:
            if not deadline.should_wait(f"{(nodes := format_count(count, 'node'))} to start"):
                self._log(f"Continuing without {nodes}; nodes that join later get work too.")
                break
            time.sleep(POLL_SECONDS)
        if self._resources.node_count > 1:
            self._log(f"Training on {self._describe_size()}.")

    def check_workers(self, workers: Collection[Worker]) -> None:
        """Call often. Raises `RunError` if no worker is scheduled within the resource timeout."""
        if any(worker.info for worker in workers):
            self._worker_deadline = None
        elif time.monotonic() - self._checked_at >= POLL_SECONDS:
            self._checked_at = time.monotonic()
            groups = ray.util.placement_group_table().values()
            scheduled = {group["name"] for group in groups if group["state"] == "CREATED"}
            if any(worker.name in scheduled for worker in workers):
                self._worker_deadline = None
            else:
                self._check_worker_timeout()

    def _check_worker_timeout(self) -> None:
        timeout = RESOURCE_TIMEOUT_SECONDS
        deadline = self._worker_deadline or Deadline(timeout, self._log, INITIAL_DELAY_SECONDS)
        self._worker_deadline = deadline
        state = (
            f"the cluster has {self._describe_size()}, and nothing that this run can use is free"
        )
        if not deadline.should_wait(f"a worker: {state}"):
            raise RunError(
                f"No worker in {format_duration(timeout)}: {state}. Finished trials are saved: "
                "run the same command with the same --out to resume."
            )

    def _scale_up(self, request: ResourceRequest, deadline: Deadline) -> None:
        with _request_nodes(request):
            while not (current := self.poll_resources().current).covers(request.minimum):
                maximum = self._resources.maximum
                request.check_within(maximum, "with its new nodes the cluster has at most")
                if not deadline.should_wait(
                    f"nodes: you asked for {request}, and there are {current}"
                ):
                    raise RunError(
                        f"You asked for {request}, and after {format_duration(deadline.timeout)} "
                        f"the cluster still has {current}. `ray status` shows its pending nodes."
                    )
                time.sleep(POLL_SECONDS)

    def _query_resources(self) -> ClusterResources:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return ClusterResources.from_nodes(nodes, self._config)

    def _describe_size(self) -> str:
        return f"{format_count(self._resources.node_count, 'node')} with {self._resources.current}"


@contextmanager
def _request_nodes(request: ResourceRequest) -> Iterator[None]:
    """Ask the autoscaler for nodes. Unlike its `request_resources`, this ends with the driver."""
    bundles = [{"CPU": 1.0}] * (request.cpus or 0)
    if request.gpus_per_trial:
        bundles.append({"GPU": request.gpus_per_trial})
    group = ray.util.placement_group(bundles)
    try:
        yield
    finally:
        ray.util.remove_placement_group(group)
