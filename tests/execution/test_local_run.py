"""The command line on a real local Ray, with the signals that users send."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from uuid import uuid4

import pandas as pd
import psutil
import pytest

SCAN = ["scan", "--width", "8", "--epochs", "6", "--seeds", "12", "--precision", "fp32", "--json"]


class Command:
    """A subprocess with a marker in its environment, by which its descendants can be found."""

    def __init__(self, directory, *arguments):
        self._marker = uuid4().hex
        environment = os.environ | {
            "RAYSEARCH_TEST_RUN": self._marker,
            "SPT_NOENV": "1",
            "HOME": str(directory),
        }
        environment.pop("RAY_ADDRESS", None)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=directory,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        )

    def find_processes(self):
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("RAYSEARCH_TEST_RUN") == self._marker:
                    processes.append(process)
        return processes


def start_raysearch(directory, *arguments):
    return Command(directory, sys.executable, "-m", "raysearch", *arguments)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_logged_tasks(run):
    log = run / "log.jsonl"
    return log.read_text().count('"trained"') if log.exists() else 0


def test_a_scan_survives_kill_ctrl_c_and_sigterm_and_leaves_no_process(
    tmp_path, in_process_executor
):
    import raysearch as api

    run = tmp_path / "run"
    killed = start_raysearch(tmp_path, *SCAN, "--out", run)
    wait_until(lambda: count_logged_tasks(run))
    assert len(killed.find_processes()) > 3
    killed.process.kill()
    wait_until(lambda: not killed.find_processes())

    # Ctrl-C reaches the whole process group, and `kill` only the driver.
    for send_signal, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)):
        stopped = start_raysearch(tmp_path, *SCAN, "--seeds", "60", "--out", run)
        task_count = count_logged_tasks(run)
        wait_until(lambda count=task_count: count_logged_tasks(run) > count)
        send_signal(stopped.process.pid, number)
        stdout, stderr = stopped.process.communicate()
        assert (stopped.process.returncode, stdout) == (130, "")
        assert "To resume:" in stderr
        assert "Traceback" not in stderr
        wait_until(lambda command=stopped: not command.find_processes())

    with in_process_executor():
        options = {"width": 8, "epochs": 6, "seeds": 60, "quiet": True}
        resumed = api.scan(**options, out=run)
        uninterrupted = api.scan(**options, out=tmp_path / "unbroken")
    assert resumed.summary["cost"]["epochs"] == 5 * 60 * 6
    columns = ["trial", "seed", "epoch", "state", "latent", "val_auc", "val_mcc"]
    pd.testing.assert_frame_equal(resumed.trials[columns], uninterrupted.trials[columns], atol=0.02)


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_a_local_search_stays_on_loopback_and_starts_each_worker_once(tmp_path):
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg,execve",
        "-s",
        "200",
    ]
    arguments = [
        "search",
        "--model=ae",
        "--trials",
        "6",
        "--epochs",
        "9",
        "--seeds",
        "2",
        "--cpus",
        "2",
        "--json",
    ]
    command = Command(
        tmp_path, *trace, "-o", "calls", sys.executable, "-m", "raysearch", *arguments
    )
    stdout, stderr = command.process.communicate()
    assert command.process.returncode == 0, stderr
    assert not command.find_processes()

    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert re.search(r"execve\(.*fork_client\.py", calls)
    assert len(re.findall(r"execve\(.*default_worker\.py.*= 0", calls)) <= 2 * 2

    assert json.loads(stdout)["best"]["test"]["auc"] > 0.8
    expected_line = re.compile(
        r"demo \(generated data\)|Run directory: runs/|\[\d.*\] \d+ done, \d+ pruned"
    )
    assert all(expected_line.match(line) for line in stderr.splitlines()), stderr
    assert not (tmp_path / ".ray").exists()


def test_api_runs_twice_retains_no_task_and_leaves_callers_session_running(tmp_path):
    program = """
import gc, psutil, ray, raysearch
from raysearch.execution.task import PackTask
from raysearch.execution.ray.node_patches import restrict_to_loopback
from raysearch.execution.worker_info import TASK_SECONDS
from raysearch.terminal.progress import ProgressDisplay

def count_tasks(_):
    alive.append(sum(type(item) is PackTask for item in gc.get_objects()))

TASK_SECONDS["cpu"], ProgressDisplay.update, alive = 0, count_tasks, []
ProgressDisplay.refresh = lambda _: None  # On a slow machine it would call `update` too.
options = {"space": {"epochs": 8, "seeds": 1}, "quiet": True}
raysearch.scan(**options, cpus=1, out="own")
assert len(alive) == 8 and max(alive) <= 3, f"the driver retains packs' weights: {alive}"
assert not ray.is_initialized()
assert not any("serve_clients" in str(p.cmdline()) for p in psutil.Process().children())
with restrict_to_loopback():
    ray.init("local", num_cpus=1, include_dashboard=False)
    reference = ray.put("the caller's")
    raysearch.scan(**options, out="borrowed")
    print(ray.get(reference), ray.get(ray.remote(lambda: "cores are free").remote(), timeout=120))
"""
    stdout, stderr = (
        command := Command(tmp_path, sys.executable, "-c", program)
    ).process.communicate()
    assert command.process.returncode == 0, stderr
    assert "the caller's cores are free" in stdout
    assert (tmp_path / "borrowed" / "summary.json").exists()


def test_first_api_run_forks_workers_from_server_that_ends_with_killed_caller(tmp_path):
    program = "import raysearch; raysearch.scan(width=8, epochs=6, seeds=60, cpus=2, out='run')"
    command = Command(tmp_path, sys.executable, "-c", program)
    wait_until(lambda: count_logged_tasks(tmp_path / "run"))
    children = psutil.Process(command.process.pid).children()
    (server,) = (child for child in children if "serve_clients" in child.cmdline()[-1])
    assert any(worker.name().startswith("ray::") for worker in server.children())
    command.process.kill()
    wait_until(lambda: not command.find_processes())


@pytest.mark.parametrize("redirection", ["2>&-", "2>&1 >summary.json | true"])
def test_run_with_long_tmpdir_and_closed_stderr_finishes(redirection, tmp_path):
    (temporary_directory := tmp_path / ("long" * 25)).mkdir()
    command = f"TMPDIR={temporary_directory} {sys.executable} -m raysearch"
    options = "--width 8 --epochs 2 --seeds 1 --trials 2 --json --out run"
    script = f"{command} search {options} {redirection}"
    process = Command(tmp_path, "bash", "-o", "pipefail", "-c", script).process
    stdout, _ = process.communicate()
    assert process.returncode == 0
    assert json.loads(stdout or (tmp_path / "summary.json").read_text())["best"]["config"]
