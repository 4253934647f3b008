"""The driver's maximum throughput, with trials that train nothing: python -m benchmarks.driver.

Everything else is real: Ray Tune, the strategy, full-size weights and curves, and the disk.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import raysearch
from raysearch.engine.serialization import serialize_checkpoint
from raysearch.execution.ray import trainable, tuner
from raysearch.execution.task import PackTask
from raysearch.execution.worker_info import LONG_TASK_SECONDS
from raysearch.models.base import TrainingData
from raysearch.terminal.progress import ProgressDisplay
from raysearch.tuning.trial import TrialUpdate, compute_checksum

METRIC_NAMES = ("auc", "mcc", "tpr", "fpr", "threshold", "threshold_z")
RATES = np.geomspace(1e-4, 1e-2, 40).tolist()
GRID = {"epochs": 100, "parameters": {"latent": {"low": 1, "high": 25}, "learning_rate": RATES}}

# The command, its options, and the maximum number of epochs per task.
CASES: dict[str, tuple[str, dict[str, Any], int]] = {
    "scan": ("scan", {"space": GRID, "seeds": 10}, 100),
    "scan, four tasks per trial": ("scan", {"space": GRID, "seeds": 2}, 25),
    "search": ("search", {"model": "ae", "trials": 1000}, 100),
}
SMALL_GRID = {"epochs": 100, "parameters": {"latent": [1, 2, 3, 4], "learning_rate": RATES[:4]}}
WARM_UPS = {"scan": {"space": SMALL_GRID, "seeds": 2}, "search": {"model": "ae", "trials": 16}}
"""The smallest runs whose summary and report load every library that the cases need."""


def make_mock_trainable(epochs_per_task: int) -> type[trainable.PackTrainable]:
    checkpoints: dict[tuple[int, bool], tuple[bytes, str]] = {}

    def create_checkpoint(size: int, has_state: bool) -> tuple[bytes, str]:
        """Cached with its checksum, because the workers share the driver's cores."""
        if (size, has_state) not in checkpoints:
            weights, *moments = (torch.randn(size) / 10 for _ in range(4))
            state = dict(zip("abc", moments, strict=True)) if has_state else {}
            content = serialize_checkpoint({"weights": weights}, state)
            checkpoints[size, has_state] = content, compute_checksum(content)
        return checkpoints[size, has_state]

    def run_mock_task(task: PackTask, data: TrainingData, *_: object) -> list[TrialUpdate]:
        epoch_range, updates = task.epochs, []
        last_epoch = min(epoch_range.target_epoch, epoch_range.start_epoch + epochs_per_task)
        stride = epoch_range.validate_every
        epochs = [*range(epoch_range.start_epoch + stride, last_epoch, stride), last_epoch]
        for trial in task.trials:
            rng = np.random.default_rng([trial.number, last_epoch])
            curve = {name: rng.random(len(epochs)).tolist() for name in METRIC_NAMES}
            curve |= {"epoch": epochs, "score": ["mse"] * len(epochs)}
            size = trial.config.estimate_memory(data.train.x.shape[1], 0).parameter_count
            content, checksum = create_checkpoint(size, last_epoch < trial.total_epochs)
            updates.append(TrialUpdate(trial.number, curve, content, {}, {}, checksum))
        return updates

    class MockTrainable(trainable.PackTrainable):
        def setup(self, config: dict[str, Any]) -> None:
            super().setup(config)
            trainable.run_task = run_mock_task

    return MockTrainable


def get_peak_kb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_case(name: str) -> None:
    """Memory is the peak minus that of the warm-up run."""
    command, options, epochs_per_task = CASES[name]
    cpu_times: list[float] = []
    with (
        patch.object(tuner, "PackTrainable", make_mock_trainable(epochs_per_task)),
        tempfile.TemporaryDirectory() as directory,
    ):
        getattr(raysearch, command)(out=Path(directory, "small"), quiet=True, **WARM_UPS[command])
        before, out = get_peak_kb(), Path(directory, "run")
        with patch.object(
            ProgressDisplay, "update", lambda _: cpu_times.append(time.process_time())
        ):
            cost = getattr(raysearch, command)(out=out, quiet=True, **options).summary["cost"]
        growth_kb = get_peak_kb() - before
        with (out / "log.jsonl").open() as log:
            result_times = [
                event["seconds"] for event in map(json.loads, log) if "trained" in event
            ]
    count = cost["trials"]
    task_rate = (len(result_times) - 1) / (result_times[-1] - result_times[0])
    print(
        f"| {name} | {count:,} | {cost['seconds']:.0f} | {count / cost['seconds']:.0f} "
        f"| {growth_kb / count:.0f} | {task_rate:.1f} "
        f"| {task_rate * LONG_TASK_SECONDS:.0f} "
        f"| {1000 * (cpu_times[-1] - cpu_times[0]) / (len(result_times) - 1):.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES)
    if case := parser.parse_args().case:
        measure_case(case)
        return
    print("| | Trials | Seconds | Trials/s | KB per trial | Tasks/s | Workers | CPU ms/task |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    for case in CASES:
        subprocess.run([sys.executable, "-m", "benchmarks.driver", case], check=True)


if __name__ == "__main__":
    main()
