"""`ray job submit` as in docs/clusters.md, on a head that has only loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

import raysearch
from raysearch.data.datasets import demo
from raysearch.execution.ray.node_patches import LOOPBACK_ENVIRONMENT

SCRIPT = """
set -e
mount -t tmpfs tmpfs /run
ip link set lo up
ray start --head --node-ip-address 127.0.0.1 --num-cpus 1 --temp-dir /run/ray
ray job submit --address http://127.0.0.1:8265 --working-dir . \\
    --runtime-env-json '{"py_modules": ["job_package"]}' -- \\
    python -m raysearch search flows.csv --model ae --trials 2 --epochs 2 --seeds 1 --out ~/run
"""
NAMESPACES = "--net", "--pid", "--fork", "--mount-proc", "--kill-child"


def test_submitted_job_reads_its_working_directory_and_trains_on_the_cluster(tmp_path):
    assert os.geteuid() == 0, "this test needs root, for its namespaces"
    # While this file exists, Ray does not probe cloud metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    (package := tmp_path / "job" / "job_package").mkdir(parents=True)
    (package / "__init__.py").touch()
    pd.DataFrame(demo.generate_flows()).head(2000).to_csv(package.parent / "flows.csv", index=False)
    environment = LOOPBACK_ENVIRONMENT | {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": str(Path(raysearch.__file__).parents[1]),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "test-token",
    }
    process = subprocess.run(
        ["unshare", *NAMESPACES, "bash", "-c", SCRIPT],
        cwd=package.parent,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout
    assert "Best ae for flows" in process.stdout
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert [worker["epochs"] for worker in summary["cost"]["workers"]] == [4]
