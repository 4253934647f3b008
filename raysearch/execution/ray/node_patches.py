"""Every use of a Ray node's private names, for which pyproject.toml bounds Ray's version."""

import json
import os
import re
import runpy
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray import _raylet
from ray._common.usage.usage_constants import KUBERAY_ENV
from ray._common.utils import get_default_system_temp_dir
from ray._private import node, ray_constants, services, utils
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

from raysearch.execution.ray.patching import override_attributes, override_environment

LOOPBACK_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this binds to loopback.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
AGENT_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)
MAX_TEMP_DIRECTORY_BYTES = 32
"""A socket's path has at most 103 bytes, of which Ray's session directory takes about 70."""
WORKER_ENVIRONMENT = {"RAY_LD_PRELOAD_ON_WORKERS": "1"}
"""Preloads Ray's jemalloc. oneDNN allocates for each matmul, and glibc's malloc is slower."""


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Make `ray.init(address="local")` open no connection outside the machine.

    Ray's API server probes the cloud providers' metadata addresses even when usage statistics
    are off, so it is not started. Nor are the autoscaler and the log monitor, which would only
    delay a local run.
    """
    with (
        override_environment(**LOOPBACK_ENVIRONMENT, **WORKER_ENVIRONMENT),
        override_attributes(ray_constants, ENABLE_RAY_CLUSTER=False),
        override_attributes(services, start_api_server=lambda *_, **__: ("", None)),
        override_attributes(
            node.Node, start_monitor=lambda _: None, start_log_monitor=lambda _: None
        ),
    ):
        yield


@contextmanager
def use_ephemeral_token() -> Iterator[None]:
    """Give a local node a random token. Ray would save one in the user's home directory."""
    loader = _raylet.AuthenticationTokenLoader.instance()  # type: ignore[attr-defined]
    with override_environment(RAY_AUTH_TOKEN=secrets.token_hex()):
        loader.reset_cache()
        try:
            yield
        finally:
            loader.reset_cache()


@contextmanager
def disable_agents() -> Iterator[None]:
    """Start a local node without its agents for metrics and runtime environments.

    A run uses neither, and they would outlive a driver's SIGKILL. Ray has no option to disable
    them, so their command becomes `cat`, which exits when the raylet closes its pipe.
    """
    start_ray_process = services.start_ray_process
    raylet: Any = _raylet

    def start_process(command: list[str], process_type: str, *rest: Any, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            flags = dict(word.split("=", 1) for word in command if "=" in word)
            for name in AGENT_PORTS:  # The node waits for each port. -1 means none.
                raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, -1)
            command = [re.sub("(?s)^(--\\w+_agent_command=).*", r"\1cat", w) for w in command]
        return start_ray_process(command, process_type, *rest, **options)

    with (
        override_attributes(services, start_ray_process=start_process),
        # Ray would import all the agents' libraries to check that they are installed.
        override_attributes(utils, get_dashboard_dependency_error=lambda: None),
    ):
        yield


@contextmanager
def poll_node_registration() -> Iterator[None]:
    """Notice within milliseconds that a local node has started. Ray checks once a second."""
    get_node = services.get_node

    def wait_for_node(gcs_address: str, node_id: str) -> Any:
        client, deadline = _raylet.GcsClient(address=gcs_address), time.monotonic() + 2  # type: ignore[attr-defined]
        while not client.get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)
        return get_node(gcs_address, node_id)

    with override_attributes(services, get_node=wait_for_node):
        yield


@contextmanager
def replace_worker_command(client_command: list[str]) -> Iterator[None]:
    """Make a local node start `client_command` in place of each worker's interpreter."""
    start_ray_process = services.start_ray_process

    def start_process(command: list[str], *rest: Any, **options: Any) -> Any:
        # The interpreter and setup_worker.py, which only applies a runtime environment.
        pattern = r"(?s)^(--python_worker_command=).*?setup_worker\.py\"?( -[sS])*"
        client = subprocess.list2cmdline(client_command)
        command = [re.sub(pattern, lambda match: match[1] + client, word) for word in command]
        return start_ray_process(command, *rest, **options)

    with override_attributes(services, start_ray_process=start_process):
        yield


def run_worker(arguments: list[str]) -> None:
    """Run Ray's worker script. Ray has read the driver's environment, and not the worker's."""
    _raylet.Config.initialize("")  # type: ignore[attr-defined]
    ray_constants.ENABLE_RAY_CLUSTER = False
    sys.argv = [word for word in arguments if not word.startswith("--language")]
    runpy.run_path(sys.argv[0], run_name="__main__")


def count_local_cores() -> int:
    """Ray's count respects a container's limit, but not CPU affinity (taskset, Slurm)."""
    ray_count = int(utils.get_num_cpus(override_docker_cpu_warning=True))
    return max(min(ray_count, os.process_cpu_count() or ray_count), 1)


@contextmanager
def keep_signal_handlers() -> Iterator[None]:
    """Keep `ray.init` from handling SIGTERM, on which it would exit with a native stack trace."""
    with (
        override_attributes(ray_constants, RAY_DISABLE_FAILURE_SIGNAL_HANDLER=True),
        override_attributes(utils, set_sigterm_handler=lambda _: None),
    ):
        yield


def get_job_modules() -> list[str]:
    """Return the `py_modules` that `ray job submit` has given this process."""
    job_config = json.loads(os.environ.get(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}"))
    return list((job_config.get("runtime_env") or {}).get("py_modules") or [])


def is_in_kuberay_pod() -> bool:
    return KUBERAY_ENV in os.environ


@contextmanager
def shorten_socket_paths() -> Iterator[None]:
    """Use /tmp for a local node if the paths of its sockets would be too long otherwise."""
    is_too_long = len(os.fsencode(get_default_system_temp_dir())) > MAX_TEMP_DIRECTORY_BYTES
    with override_environment(**{"RAY_TMPDIR": "/tmp"} if is_too_long else {}):
        yield


def resolve_head_address(address: str) -> str:
    """Return HOST:PORT, also for `auto`."""
    return str(services.canonicalize_bootstrap_address(address))
