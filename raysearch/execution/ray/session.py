"""Start a local Ray session, join a cluster, or reuse the caller's session."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
import torch
import yaml
from ray.exceptions import AuthenticationError

from raysearch.errors import InputError
from raysearch.execution.ray import fork_server
from raysearch.execution.ray.node_patches import (
    count_local_cores,
    disable_agents,
    get_job_modules,
    is_in_kuberay_pod,
    keep_signal_handlers,
    poll_node_registration,
    replace_worker_command,
    resolve_head_address,
    restrict_to_loopback,
    shorten_socket_paths,
    use_ephemeral_token,
)
from raysearch.execution.ray.patching import override_environment
from raysearch.execution.resources import ResourceRequest, Resources

PACKAGE_DIRECTORY = Path(__file__).parents[2]
CLUSTER_CONFIG_PATH = "~/ray_bootstrap_config.yaml"
"""Where `ray up` writes the cluster's YAML on the head."""
KUBERAY_CONFIG = {"max_workers": 10_000, "available_node_types": {"pod": {}}}
"""A pod cannot read its cluster's limits, so the cluster counts as able to grow by any size."""
CONNECT_TIMEOUT_SECONDS = 5
LOCAL_ENVIRONMENT = {"RAY_free_objects_period_milliseconds": "0"}
"""Ray frees objects once a second by default, so the store would hold a second of checkpoints."""
LOCAL_PATCHES = (
    restrict_to_loopback,
    use_ephemeral_token,
    disable_agents,
    poll_node_registration,
    shorten_socket_paths,
)
QUIET_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def check_local_resources(address: str | None, request: ResourceRequest) -> None:
    """Refuse a local run's `request` before any work. A cluster is checked after joining it."""
    if _is_local(address):
        request.check_within(
            Resources(count_local_cores(), torch.cuda.device_count()), "this machine has"
        )


@contextmanager
def prepare_local_workers(address: str | None) -> Iterator[None]:
    """Let a local session inside the block fork its workers, unless they may use CUDA."""
    server = fork_server.EARLY_SERVER.get()
    if fork_server.IS_SUPPORTED and _is_local(address) and not torch.cuda.device_count():
        server = server or fork_server.ForkServer()
        with closing(server), replace_worker_command(server.client_command):
            yield
    else:
        if server:
            server.close()
        yield


@contextmanager
def open_ray_session(
    address: str | None = None, cpus: int | None = None
) -> Iterator[Mapping[str, Any]]:
    """Yield the cluster's YAML, which is empty unless `ray up` made this head, or KubeRay this pod.

    A session that the caller has started is used unchanged, and left running.
    """
    if ray.is_initialized():
        yield _read_cluster_config()
        return
    with ExitStack() as stack:
        stack.enter_context(keep_signal_handlers())
        if cluster := _get_cluster_address(address):
            stack.callback(ray.shutdown)
            _join_cluster(cluster)
        else:
            for patch in LOCAL_PATCHES:
                stack.enter_context(patch())
            stack.enter_context(override_environment(**LOCAL_ENVIRONMENT))
            stack.callback(ray.shutdown)
            cpus, gpus = cpus or count_local_cores(), torch.cuda.device_count()
            ray.init(
                "local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, **QUIET_OPTIONS
            )
        yield _read_cluster_config() if cluster else {}


def _is_local(address: str | None) -> bool:
    return not ray.is_initialized() and not _get_cluster_address(address)


def _get_cluster_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def _join_cluster(address: str) -> None:
    """Workers get the driver's copy of the package, whatever their nodes have installed."""
    head = _check_head_address(address)
    modules = [str(PACKAGE_DIRECTORY), *get_job_modules()]
    try:
        # Ray refuses to merge two values of one key, so these replace a submitted job's modules.
        with override_environment(RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(head, runtime_env={"py_modules": modules}, **QUIET_OPTIONS)
    except AuthenticationError:
        raise InputError(
            f"The cluster at {head} needs its token. Run `ray get-auth-token` on the head, "
            "save the result here as ~/.ray/auth_token, and set RAY_AUTH_MODE=token."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the cluster at {head}. Run on one of its nodes, with the same Ray and "
            f"Python. Ray says: {' '.join(str(error.__cause__ or error).split())}"
        ) from None


def _check_head_address(address: str) -> str:
    """Return HOST:PORT if it accepts connections. Ray would retry a wrong address for minutes."""
    format_error = InputError(
        f"The address is {address!r}, but it must be auto, local or HOST:PORT."
    )
    if "://" in address:
        raise format_error
    try:
        head = resolve_head_address(address)
        host, _, port = head.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
    except (ValueError, OverflowError):
        raise format_error from None
    except OSError:
        location = "on this machine" if address == "auto" else f"at {address}"
        raise InputError(
            f"No Ray cluster answers {location}. Start one, or run here with --address local."
        ) from None
    return head


def _read_cluster_config() -> Mapping[str, Any]:
    if is_in_kuberay_pod():
        return KUBERAY_CONFIG
    with suppress(FileNotFoundError):
        return yaml.safe_load(Path(CLUSTER_CONFIG_PATH).expanduser().read_text()) or {}
    return {}
