"""Requests, cluster resources and the worker pool. test_faults.py tests them on a real cluster."""

import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import raysearch
from raysearch.errors import InputError
from raysearch.execution.packing import PackCapacity
from raysearch.execution.ray.session import KUBERAY_CONFIG
from raysearch.execution.resources import ClusterResources, ResourceRequest, Resources
from raysearch.execution.worker_info import (
    WorkerInfo,
    compute_gpu_capacity,
    compute_gpu_memory_limit,
    initialize_worker,
    is_out_of_memory,
)
from raysearch.execution.worker_pool import WorkerPool
from raysearch.models.autoencoder import AutoencoderConfig

CLUSTER_FILES = Path(__file__).parents[2] / "cluster"
ESTIMATE = AutoencoderConfig(latent=31).estimate_memory(input_count=121, train_row_count=54_000)
CPU_CAPACITY, GPU_CAPACITY = PackCapacity(32, math.inf, 1e9), PackCapacity(512, math.inf, 1e10)


def make_fixed_cluster(cpus, gpus=0):
    return ClusterResources(Resources(cpus, gpus), Resources(cpus, gpus))


def add_all_workers(pool, resources, pending_count):
    return list(iter(lambda: pool.add_worker(resources, pending_count), None))


def make_started_pool(request, cores, gpus):
    pool = WorkerPool(request)
    for worker in add_all_workers(pool, make_fixed_cluster(cores, gpus), 1000):
        device_and_capacity = (
            ("cuda", GPU_CAPACITY) if worker.gpu_fraction else ("cpu", CPU_CAPACITY)
        )
        worker.info = WorkerInfo("node", cores, *device_and_capacity)
    return pool


def fill_slots(pool):
    slots = []
    while slot := pool.find_slot():
        slot.worker.is_busy = True
        slots.append(slot)
    return slots


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpus": 100_000}, r"You asked for --cpus 100000, but this machine has \d+ CPU"),
        ({"gpus_per_trial": 0.001}, "must be 0 or at least 0.01"),
        pytest.param(
            {"gpus_per_trial": 0.5},
            "--gpus-per-trial 0.5, but this machine has .* no GPU. Drop --gpus-per-trial",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU"),
        ),
    ],
)
def test_request_beyond_this_machine_is_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        raysearch.scan(address="local", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("address", ["nowhere", "ray://127.0.0.1:10001", "127.0.0.1:port"])
def test_malformed_address_is_refused_and_leaves_no_directory(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="must be auto, local or HOST:PORT"):
        raysearch.scan(address=address, quiet=True)
    assert not [*tmp_path.glob("runs/*")]


def test_submitted_script_uses_ray_address_and_reports_unreachable_cluster(tmp_path):
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened.getsockname()[1]}"
        process = subprocess.run(
            [sys.executable, CLUSTER_FILES / "search.py", "scan", "--quiet", "--out", tmp_path],
            env=os.environ | {"RAY_ADDRESS": address, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
            capture_output=True,
            text=True,
        )
    assert process.returncode == 2
    assert process.stderr.startswith(f"No Ray cluster answers at {address}.")


def load_cluster_config(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((CLUSTER_FILES / name).read_text()))
    validate_config(config)
    return config


def test_cloud_example_is_valid_and_can_grow_to_its_node_types():
    resources = ClusterResources.from_nodes([{"CPU": 2}], load_cluster_config("aws.yaml"))
    assert resources == ClusterResources(
        Resources(2, 0), Resources(2 + 8 * 16 + 2 * 4, 2), node_count=1, starting_count=0
    )
    ResourceRequest(100, 0.25).check_within(resources.maximum, "it has")
    with pytest.raises(InputError, match="--cpus 200, but it has 138 CPUs and 2 GPUs"):
        ResourceRequest(200).check_within(resources.maximum, "it has")


def test_ssh_cluster_maximum_is_unbounded_until_all_nodes_join():
    config = load_cluster_config("cluster.yaml")
    early, late = (ClusterResources.from_nodes([{"CPU": 4}] * joined, config) for joined in (2, 3))
    assert (early.starting_count, early.maximum) == (1, Resources(math.inf, math.inf))
    assert (late.starting_count, late.maximum) == (0, Resources(12, 0))


@pytest.mark.parametrize(
    ("resource_request", "pending_count", "fractions"),
    [
        (ResourceRequest(), 99, [1, 1, 0, 0, 0]),
        (ResourceRequest(cpus=1, gpus_per_trial=0.33), 99, [0.33] * 6 + [0]),
        (ResourceRequest(gpus_per_trial=0), 99, [0, 0, 0]),
        (ResourceRequest(), 1, [1, 0]),
    ],
)
def test_workers_are_added_for_requested_and_usable_resources(
    resource_request, pending_count, fractions
):
    assert [
        w.gpu_fraction
        for w in add_all_workers(
            WorkerPool(resource_request), make_fixed_cluster(3, 2), pending_count
        )
    ] == fractions


@pytest.mark.parametrize(
    ("resource_request", "pending_count", "fractions"),
    [
        (ResourceRequest(), 64, []),
        (ResourceRequest(), 65, [0, 0]),
        (ResourceRequest(2, 0.5), 65, [0.5]),
    ],
)
def test_scale_up_needs_backlog_and_for_gpus_an_explicit_request(
    resource_request, pending_count, fractions
):
    pool = make_started_pool(resource_request, cores=2, gpus=0)
    can_grow = ClusterResources(Resources(2, 0), Resources(100, 4))
    assert [
        worker.gpu_fraction for worker in add_all_workers(pool, can_grow, pending_count)
    ] == fractions


def test_gpu_and_cpu_workers_train_together_and_each_gpu_worker_keeps_a_core():
    slots = fill_slots(make_started_pool(ResourceRequest(gpus_per_trial=0.5), cores=4, gpus=1))
    assert [slot.capacity.max_members for slot in slots] == [512, 512, 32, 32]
    assert [slot.fraction for slot in slots] == pytest.approx([512 / 1088, 512 / 576, 1 / 2, 1])


def test_running_out_of_memory_halves_later_packs_on_that_device_alone():
    pool = make_started_pool(ResourceRequest(), cores=2, gpus=1)
    pool.reduce_capacity(pool.workers[0].info, ESTIMATE, pack_size=400)
    on_gpu, on_cpu = (slot.capacity.count_members(ESTIMATE) for slot in fill_slots(pool))
    assert 150 < on_gpu <= 200
    assert on_cpu == 32


def test_gpu_capacity_follows_memory_and_fraction():
    assert compute_gpu_capacity(80e9, 132, 1).count_members(ESTIMATE) == 8 * 132
    assert 50 < compute_gpu_capacity(16e9, 40, 0.25).count_members(ESTIMATE) < 200
    assert 4 * compute_gpu_memory_limit(16e9, 0.25) < 16e9


def test_failed_allocation_is_distinguished_from_other_errors():
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(too_large.value)
    assert not is_out_of_memory(RuntimeError("shapes differ"))


@pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity needs Linux")
def test_local_cores_follow_cpu_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with pytest.raises(InputError, match="--cpus 2, but this machine has 1 CPU"):
            raysearch.scan(address="local", cpus=2)
    finally:
        os.sched_setaffinity(0, cores)


def test_gpu_that_torch_cannot_initialize_gives_a_cpu_worker(monkeypatch):
    def raise_error(_):
        raise RuntimeError("The NVIDIA driver is too old")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", raise_error)
    info = initialize_worker("node", 2, 1e9, gpu_fraction=1)
    assert info.device == "cpu"
    assert "driver is too old" in info.gpu_error


def test_kuberay_cluster_without_workers_is_asked_for_one():
    resources = ClusterResources.from_nodes([{"memory": 1e9}], KUBERAY_CONFIG)
    ResourceRequest(64, 0.5).check_within(resources.maximum, "it has")
    assert len(add_all_workers(WorkerPool(ResourceRequest()), resources, 12)) == 1


def test_search_scales_up_for_trials_that_it_has_not_planned_yet():
    pool = make_started_pool(ResourceRequest(), cores=2, gpus=0)
    assert pool.add_worker(ClusterResources(Resources(2, 0), Resources(100, 0)), 12, 500)


@pytest.mark.parametrize(
    ("resource_request", "maximum", "expected"),
    [
        (ResourceRequest(), Resources(100, 4), (100, 3200)),
        (ResourceRequest(10, 0.5), Resources(100, 4), (10 + 8 * 32, 320 + 8 * 512)),
        (ResourceRequest(), Resources(math.inf, math.inf), (2, 200_000)),
    ],
)
def test_parallelism_counts_the_most_that_the_cluster_can_give(resource_request, maximum, expected):
    resources = ClusterResources(Resources(2, 0), maximum)
    assert WorkerPool(resource_request).get_parallelism(resources) == expected
