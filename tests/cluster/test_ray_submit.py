"""The steps of docs/clusters.md, with the shipped files, over real ssh."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from raysearch.data.datasets import demo

from .hosts import HEAD, HOME, KEY, USER, WORKER, start_hosts

REPOSITORY = Path(__file__).parents[2]
BUILD_FILES = "pyproject.toml", "README.md", "constraints.txt", ".python-version"
RAY = f"cd checkout/cluster && {HOME}/.raysearch/venv/bin/ray"


@pytest.fixture
def hosts(tmp_path):
    assert os.geteuid() == 0, "these tests need root, for their namespaces"
    with start_hosts(tmp_path) as hosts:
        yield hosts


def copy_checkout(launcher):
    """Copy the repository to `launcher`, editing only the addresses and the login."""
    checkout, ignore_caches = launcher.home / "checkout", shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPOSITORY / "raysearch", checkout / "raysearch", ignore=ignore_caches)
    (checkout / "cluster").mkdir()
    for name in (*BUILD_FILES, "cluster/search.py"):
        shutil.copy(REPOSITORY / name, checkout / name)
    cluster = yaml.safe_load((REPOSITORY / "cluster/cluster.yaml").read_text())
    cluster["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    cluster["auth"] |= {"ssh_user": USER, "ssh_private_key": KEY}
    (checkout / "cluster/cluster.yaml").write_text(yaml.safe_dump(cluster))
    launcher.run("python3 -m venv --without-pip .raysearch/venv")
    return checkout / "cluster"


def test_ray_submit_trains_on_both_hosts_and_runs_are_downloaded(hosts):
    launcher, head, worker = hosts
    directory = copy_checkout(launcher)
    launcher.run(f"{RAY} up --yes cluster.yaml")

    assert "Best detector for demo" in launcher.run(f"{RAY} submit cluster.yaml search.py").stdout

    pd.DataFrame(demo.generate_flows()).head(2000).to_csv(directory / "flows.csv", index=False)
    launcher.run(f"{RAY} rsync-up cluster.yaml flows.csv flows.csv")
    options = "--trials 2 --epochs 2 --seeds 1 --cpus 1 --out runs/flows"
    launcher.run(f"{RAY} submit cluster.yaml search.py -- search flows.csv {options}")

    launcher.run(f"{RAY} rsync-down cluster.yaml runs/ runs/")
    default_summary, flows_summary = (
        json.loads(p.read_text()) for p in sorted(directory.glob("runs/*/summary.json"))
    )
    assert {worker_cost["node"] for worker_cost in default_summary["cost"]["workers"]} == {
        HEAD,
        WORKER,
    }
    assert default_summary["best"]["test"]["auc"] > 0.9
    assert flows_summary["cost"]["states"]["complete"] >= 1
    assert any(directory.glob("runs/flows/detector/*.safetensors"))
    assert not {"runs", "flows.csv"} & {path.name for path in worker.home.iterdir()}

    wrong_token_command = (
        f"RAY_AUTH_TOKEN=wrong .raysearch/venv/bin/raysearch scan --address {HEAD}:6379"
    )
    process = worker.run(wrong_token_command, check=False)
    assert process.returncode == 2
    assert "needs its token" in process.stdout
    assert "RAY_AUTH_MODE=token" in process.stdout

    launcher.run(f"{RAY} down --yes cluster.yaml")
    assert not head.run("ss --no-header --listening --tcp sport = 6379").stdout
