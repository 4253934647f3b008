"""A Ray cluster of several nodes on loopback, in a separate process with a private HOME."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TIMEOUT_SECONDS = 240
"""Bounds the time for which a failing test can hang."""


def wait_until(condition, drivers=()):
    """Return the first true value of `condition()`. Fail if one of `drivers` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        has_exited = any(driver.process.poll() is not None for driver in drivers)
        assert not has_exited, [driver.read_stderr() for driver in drivers]
        assert time.monotonic() < deadline, [driver.read_stderr() for driver in drivers]
        time.sleep(0.2)
    return value


class Driver:
    """A raysearch process."""

    def __init__(self, command, environment, stderr_path):
        self._stderr_path = stderr_path
        with stderr_path.open("w") as file:
            self.process = subprocess.Popen(
                [str(argument) for argument in command],
                env=environment,
                cwd=stderr_path.parent,
                stdout=subprocess.DEVNULL,
                stderr=file,
            )

    def read_stderr(self):
        return self._stderr_path.read_text()

    def wait_until(self, condition):
        return wait_until(condition, [self])

    def wait_for_exit_code(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()


class LocalCluster:
    """Starts with a head of one CPU. `home` must be short, because Ray creates sockets in it."""

    def __init__(self, home: Path):
        from raysearch.execution.ray.node_patches import LOOPBACK_ENVIRONMENT

        self._home, self._drivers = home, []
        # While this file exists, Ray does not probe cloud metadata addresses.
        self.write_cluster_config({})
        inherited = {name: v for name, v in os.environ.items() if not name.startswith("RAY_")}
        self._environment = (
            inherited | LOOPBACK_ENVIRONMENT | {"HOME": str(home), "RAY_TMPDIR": str(home)}
        )
        self._server = subprocess.Popen(
            [sys.executable, __file__],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self.send_command("get_address")

    def write_cluster_config(self, config):
        """Write the cluster's YAML where `ray up` does."""
        (self._home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))

    def send_command(self, action, **arguments):
        """Call a method of `Server`."""
        print(json.dumps([action, arguments]), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())

    def start_driver(self, *command):
        stderr_path = self._home / f"driver-{time.monotonic_ns()}.txt"
        self._drivers.append(
            Driver([*command, "--address", self.address], self._environment, stderr_path)
        )
        return self._drivers[-1]

    def find_training_workers(self):
        """Return the worker processes that are running a Tune trial."""
        workers = []
        for process in psutil.Process(self._server.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "".join(process.cmdline()).strip().endswith(".train"):
                    workers.append(process)
        return workers

    def reset(self):
        while self._drivers:
            self._drivers.pop().kill()
        self.write_cluster_config({})
        self.send_command("reset")

    def close(self):
        server = psutil.Process(self._server.pid)
        for process in (*server.children(recursive=True), server):
            with suppress(psutil.Error):
                process.kill()
        self._server.communicate()


class Server:
    def __init__(self):
        import ray
        from ray.cluster_utils import Cluster

        # Ray's defaults take 15 seconds to declare a node dead.
        checks = {"health_check_period_ms": 300, "health_check_initial_delay_ms": 0}
        head = {"node_name": "head", "include_dashboard": False, "_system_config": checks}
        self._ray, self._cluster = ray, Cluster(True, connect=True, head_node_args=head)
        self._added_nodes, self._placement_groups = {}, []

    def get_address(self):
        return self._cluster.address

    def add_node(self, name, cpus=0, gpus=0):
        self._added_nodes[name] = self._cluster.add_node(
            node_name=name, num_cpus=cpus, num_gpus=gpus
        )

    def remove_node(self, name):
        self._cluster.remove_node(self._added_nodes.pop(name), allow_graceful=False)

    def reserve_resources(self, **bundle):
        self._placement_groups.append(self._ray.util.placement_group([bundle]))
        assert self._placement_groups[-1].wait(TIMEOUT_SECONDS)

    def get_placements(self, state):
        """Return the bundle and the node of each placement group in `state`."""
        names = {node["NodeID"]: node["NodeName"] for node in self._ray.nodes()}
        groups = self._ray.util.placement_group_table().values()
        return [
            [group["bundles"][0], names.get(group["bundles_to_node_id"][0])]
            for group in groups
            if group["state"] == state
        ]

    def reset(self):
        for name in list(self._added_nodes):
            self.remove_node(name)
        while self._placement_groups:
            self._ray.util.remove_placement_group(self._placement_groups.pop())
        wait_until(lambda: sum(node["Alive"] for node in self._ray.nodes()) == 1)
        wait_until(
            lambda: not self.get_placements("CREATED") and not self.get_placements("PENDING")
        )


if __name__ == "__main__":
    from raysearch.execution.ray.node_patches import restrict_to_loopback

    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ray prints to standard output.
    with restrict_to_loopback():
        server = Server()
        for line in sys.stdin:
            action, arguments = json.loads(line)
            print(json.dumps(getattr(server, action)(**arguments)), file=responses, flush=True)
