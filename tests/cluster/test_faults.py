"""Runs on a real Ray cluster, with failing workers, nodes, drivers and disks."""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest

from .nodes import LocalCluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux")

RAYSEARCH = (sys.executable, "-m", "raysearch")
EPOCHS = 4
SPACE = {
    "epochs": EPOCHS,
    "epoch_rows": 1024,
    "blend": False,
    "parameters": {"width": 16, "latent": [1, 2, 3, 4]},
}
LARGE_SPACE = {**SPACE, "seeds": 1000, "parameters": {"latent": {"low": 1, "high": 20}}}


@pytest.fixture(scope="module")
def shared_cluster():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        local_cluster = LocalCluster(Path(home))
        yield local_cluster
        local_cluster.close()


@pytest.fixture
def local_cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.reset()


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


def build_scan_arguments(space, run_directory):
    (path := run_directory.with_suffix(".yaml")).write_text(json.dumps(space))
    return "scan", "--space", path, "--out", run_directory


def read_logged_packs(run_directory):
    path = run_directory / "log.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if "trained" in event]


def read_logged_epochs(run_directory):
    epochs = defaultdict(list)
    for pack in read_logged_packs(run_directory):
        for result in pack["trained"]:
            epochs[result["trial"]] += result["curve"]["epoch"]
    return epochs


def read_training_nodes(run_directory):
    return {pack["worker"][0] for pack in read_logged_packs(run_directory)}


def assert_trials_complete_once(driver, run_directory):
    """Wait until every trial that may be in flight is complete, with each epoch logged once."""
    earlier_packs = read_logged_packs(run_directory)
    trial_numbers = range(max(read_logged_epochs(run_directory)) + 100)

    def are_all_complete():
        epochs = read_logged_epochs(run_directory)
        return all(EPOCHS in epochs[trial] for trial in trial_numbers)

    driver.wait_until(are_all_complete)
    assert read_logged_packs(run_directory)[: len(earlier_packs)] == earlier_packs
    for trial, epochs in read_logged_epochs(run_directory).items():
        assert epochs == list(range(1, len(epochs) + 1)), trial


def test_no_trial_is_lost_or_repeated_when_workers_nodes_and_driver_fail(
    local_cluster, run_directory
):
    driver = local_cluster.start_driver(
        *RAYSEARCH, *build_scan_arguments(LARGE_SPACE, run_directory)
    )
    driver.wait_until(lambda: read_logged_packs(run_directory))

    driver.wait_until(local_cluster.find_training_workers)[0].kill()
    local_cluster.send_command("add_node", name="late", cpus=1)
    driver.wait_until(lambda: "late" in read_training_nodes(run_directory))
    assert_trials_complete_once(driver, run_directory)

    local_cluster.send_command("remove_node", name="late")
    assert_trials_complete_once(driver, run_directory)
    driver.wait_until(lambda: "The cluster now has 1 node with 1 CPU" in driver.read_stderr())

    driver.kill()
    assert_trials_complete_once(
        local_cluster.start_driver(*RAYSEARCH, *build_scan_arguments(LARGE_SPACE, run_directory)),
        run_directory,
    )
    assert '"failed"' not in (run_directory / "log.jsonl").read_text()


def test_full_disk_gives_one_error_and_run_resumes(local_cluster, run_directory, tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private_mounts, "true"]).returncode:
        pytest.skip("this user cannot mount a small disk")
    (mount_point := tmp_path / "small").mkdir()
    space = {**SPACE, "seeds": 24}
    script = f'mount -t tmpfs -o size=600k tmpfs {mount_point} && "$@"; code=$?; '
    script += f"cp -r {mount_point} {run_directory}; exit $code"
    driver = local_cluster.start_driver(
        *private_mounts,
        "sh",
        "-c",
        script,
        "-",
        *RAYSEARCH,
        *build_scan_arguments(space, mount_point),
    )
    assert driver.wait_for_exit_code() == 1
    assert "Traceback" not in driver.read_stderr()
    assert (
        "No space left on device. Finished trials are safe" in driver.read_stderr().splitlines()[-1]
    )
    earlier_packs = read_logged_packs(run_directory)
    assert 0 < len(read_logged_epochs(run_directory)) < 96

    resumed = local_cluster.start_driver(*RAYSEARCH, *build_scan_arguments(space, run_directory))
    assert resumed.wait_for_exit_code() == 0, resumed.read_stderr()
    assert read_logged_packs(run_directory)[: len(earlier_packs)] == earlier_packs
    table = pd.read_parquet(run_directory / "trials.parquet")
    assert set(table["state"]) == {"complete"}
    assert len(table) == len(table.groupby(["latent", "seed", "epoch"])) == 96 * EPOCHS


def test_gpu_node_is_requested_and_then_trains_four_packs_concurrently(
    local_cluster, run_directory
):
    gpu_type = {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 1}
    local_cluster.write_cluster_config(
        {"max_workers": 1, "available_node_types": {"gpu": gpu_type}}
    )
    options = "--gpus-per-trial", 0.25, "--epochs", 100_000
    driver = local_cluster.start_driver(
        *RAYSEARCH, *build_scan_arguments({**SPACE, "seeds": 10}, run_directory), *options
    )
    driver.wait_until(lambda: "nodes: you asked for --gpus-per-trial 0.25" in driver.read_stderr())
    assert driver.wait_until(
        lambda: local_cluster.send_command("get_placements", state="PENDING")
    ) == [[{"GPU": 0.25}, None]]

    local_cluster.send_command("add_node", name="gpu", gpus=1)
    driver.wait_until(
        lambda: (
            read_training_nodes(run_directory) == {"head", "gpu"}
            and len(local_cluster.find_training_workers()) == 5
        )
    )
    placements = sorted(local_cluster.send_command("get_placements", state="CREATED"), key=str)
    assert placements == [[{"CPU": 1}, "head"], *[[{"GPU": 0.25}, "gpu"]] * 4]


def test_request_above_cluster_capacity_is_refused(local_cluster, run_directory):
    driver = local_cluster.start_driver(
        *RAYSEARCH, *build_scan_arguments(SPACE, run_directory), "--cpus", 8, "--quiet"
    )
    assert driver.wait_for_exit_code() == 2
    assert driver.read_stderr() == (
        "You asked for --cpus 8, but the cluster has 1 CPU and no GPU. Lower --cpus.\n"
    )


def test_wait_for_reserved_cpus_is_shown_and_times_out(local_cluster, run_directory):
    local_cluster.send_command("reserve_resources", CPU=1)
    short_timeout_program = (
        "from raysearch import cli; from raysearch.execution.ray import cluster;"
        "cluster.RESOURCE_TIMEOUT_SECONDS, cluster.INITIAL_DELAY_SECONDS = 2, 0; cli.main()"
    )
    driver = local_cluster.start_driver(
        sys.executable, "-c", short_timeout_program, *build_scan_arguments(SPACE, run_directory)
    )
    assert driver.wait_for_exit_code() == 1
    waiting_line, error_line = driver.read_stderr().splitlines()[-2:]
    assert "for a worker: the cluster has 1 node with 1 CPU and no GPU" in waiting_line
    assert error_line.startswith("No worker in 2 s")


def test_search_keeps_four_packs_on_each_gpu_beside_a_busy_cpu_worker(local_cluster, run_directory):
    local_cluster.send_command("add_node", name="gpu", gpus=2)
    _, *arguments = build_scan_arguments(LARGE_SPACE | {"seeds": 1}, run_directory)
    options = "--gpus-per-trial", 0.25, "--epochs", 100_000, "--trials", 32
    driver = local_cluster.start_driver(*RAYSEARCH, "search", *arguments, *options)
    driver.wait_until(lambda: len(local_cluster.find_training_workers()) == 9)
    placements = sorted(local_cluster.send_command("get_placements", state="CREATED"), key=str)
    assert placements == [[{"CPU": 1}, "head"], *[[{"GPU": 0.25}, "gpu"]] * 8]


def test_kuberay_pod_asks_for_nodes_that_the_cluster_lacks(local_cluster, run_directory):
    command = "env", "RAY_USAGE_STATS_KUBERAY_IN_USE=1", *RAYSEARCH
    driver = local_cluster.start_driver(
        *command, *build_scan_arguments(SPACE, run_directory), "--cpus", 2
    )
    driver.wait_until(lambda: "nodes: you asked for --cpus 2" in driver.read_stderr())
    local_cluster.send_command("add_node", name="pod", cpus=1)
    assert driver.wait_for_exit_code() == 0, driver.read_stderr()


def test_submitted_job_keeps_its_own_modules(local_cluster, run_directory, tmp_path):
    """`ray job submit` passes the job's runtime environment in this variable."""
    archive = tmp_path / "modules.zip"
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("modules/job_module.py", "")
    job_config = json.dumps({"runtime_env": {"py_modules": [archive.as_uri()]}, "metadata": {}})
    program = (
        "from raysearch import cli; from raysearch.execution.ray import trainable, tuner\n"
        "class Trainable(trainable.PackTrainable):\n"
        "    def setup(self, config): import job_module; super().setup(config)\n"
        "tuner.PackTrainable = Trainable; cli.main()"
    )
    command = "env", f"RAY_JOB_CONFIG_JSON_ENV_VAR={job_config}", sys.executable, "-c", program
    driver = local_cluster.start_driver(*command, *build_scan_arguments(SPACE, run_directory))
    assert driver.wait_for_exit_code() == 0, driver.read_stderr()
