"""Generate runs.tar.xz: run directories in format 1, written by the release (commit 9bc8a54).

    mkdir release && git archive 9bc8a54 | tar -x -C release
    PYTHONPATH=release python tests/storage/format1/generate.py

The archive holds the generated data (`flows.csv`, `new-flows.csv`), and for each model and command:

    MODEL-COMMAND/options.json          the call's options, and those that extend the run
    MODEL-COMMAND/finished/             the run directory, without report.html
    MODEL-COMMAND/interrupted/          the same call, stopped by Ctrl-C between two packs
    MODEL-COMMAND/predictions.parquet   the release's predictions for new-flows.csv
    MODEL-COMMAND/extended.parquet      the release's trials.parquet after extending the run
"""

import contextlib
import itertools
import json
import math
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from raysearch.execution.dispatch import Dispatcher
from raysearch.execution.orders import fulfil
from raysearch.models.hardware import Hardware

import raysearch
from raysearch import running
from raysearch.execution.packing import Room

ARCHIVE = Path(__file__).resolve().with_name("runs.tar.xz")
COMMON_PARAMETERS = {"latent": {"low": 1, "high": 4}, "batch_size": 64, "scaling": "log"}
MODEL_PARAMETERS = {
    "ae": {"depth": 3, "width": 8, "learning_rate": 1e-2, "score": ["mse", "whitened"]},
    "icvae-dnn": {"hidden": "8-6", "learning_rate": 1e-2, "icvae_epochs": 2},
}
# command -> (options, options that extend the finished run)
BUDGETS = {
    "search": ({"trials": 6}, {"trials": 10}),
    "scan": ({"seeds": 2}, {"seeds": 3}),
    "latent": ({"trials": 5}, {"trials": 9}),
}


def generate_flows(row_count, seed):
    """Flows with duplicate rows, ports, a binary label and a second label column."""
    rng = np.random.default_rng(seed)
    attack_type = rng.choice(["normal", "flood", "scan"], row_count, p=[0.7, 0.18, 0.12])
    is_flood, is_scan = attack_type == "flood", attack_type == "scan"
    packets = rng.lognormal(2 + 1.5 * is_flood, 0.6).round() + 1
    flows = pd.DataFrame(
        {
            "src_port": rng.integers(1024, 65536, row_count),
            "dst_port": np.where(
                is_scan, rng.integers(1, 1024, row_count), rng.choice([53, 80, 443], row_count)
            ),
            "protocol": rng.choice(["tcp", "udp"], row_count),
            "packets": packets,
            "bytes": (packets * rng.lognormal(6 - is_scan - is_flood, 0.5)).round(),
            "duration": (packets * rng.lognormal(-3 - is_scan, 0.5)).round(3),
            "attack_cat": attack_type,
            "label": (attack_type != "normal").astype(int),
        }
    )
    return pd.concat([flows, flows.sample(row_count // 5, replace=True, random_state=seed)])


def run_command(command, options, directory, max_pack_count=math.inf):
    """Train in this process: packs of two trials, one epoch at a time."""

    def train(strategy, problem, run, _):
        dispatcher = Dispatcher(strategy, problem, run, "fp32", None)
        for pack_count in itertools.count():
            if dispatcher.finished():
                return
            if pack_count == max_pack_count:
                raise KeyboardInterrupt
            task = dispatcher.take(Room(2, math.inf, math.inf), 1, 0)
            test = problem.test("log", None) if command == "scan" else None
            updates = fulfil(task, problem.arrays("log", None), test, Hardware())
            dispatcher.deliver(updates, ("127.0.0.1", "cpu", "fp32"))

    with patch.object(running, "_train", train):
        return getattr(raysearch, command)("flows.csv", **options, out=directory)


def generate_case(model, command):
    case = Path(f"{model}-{command}")
    budget, larger_budget = BUDGETS[command]
    parameters = COMMON_PARAMETERS | MODEL_PARAMETERS[model]
    space = {"model": model, "epochs": 6, "seeds": 2, "parameters": parameters}
    options = {"space": space, "precision": "fp32", **budget}
    result = run_command(command, options, case / "finished")
    raysearch.predict(result, "new-flows.csv").to_parquet(case / "predictions.parquet")
    with contextlib.suppress(KeyboardInterrupt):
        run_command(command, options, case / "interrupted", max_pack_count=7)
    shutil.copytree(case / "finished", case / "extended")
    run_command(command, options | larger_budget, case / "extended")
    (case / "extended/trials.parquet").rename(case / "extended.parquet")
    shutil.rmtree(case / "extended")
    (case / "finished/report.html").unlink()
    (case / "options.json").write_text(json.dumps({"options": options, "extend": larger_budget}))


def main():
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        patch("platform.platform", return_value="Linux"),
    ):
        generate_flows(800, seed=0).to_csv("flows.csv", index=False)
        generate_flows(50, seed=1).to_csv("new-flows.csv", index=False)
        for model, command in itertools.product(MODEL_PARAMETERS, BUDGETS):
            generate_case(model, command)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)


if __name__ == "__main__":
    main()
