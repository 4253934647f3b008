"""Measure task times for `benchmarks.simulation`: python -m benchmarks.task_times.

Real searches of NSL-KDD run on 1 and 2 workers. Those with one run seed give the task times, and
the simulation must predict the duration of those with another.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

import raysearch
from benchmarks.cache import create_cache_directory
from benchmarks.record_scans import read_scans
from benchmarks.surrogate import build_continuous_space
from raysearch.models.base import Config
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.space import Space

TASK_TIMES_PATH = Path(__file__).with_suffix(".json")
INPUT_COUNT, TRIAL_COUNT = 121, 24
CALIBRATION_SEED, CHECK_SEED = 1, 0


def build_timed_space() -> Space:
    """Return the space of the stored scans, with continuous ranges and longer epochs."""
    space = build_continuous_space(next(iter(read_scans("multi").values())).space)
    parameters = space.parameters | {"batch_size": [512]}
    return space.model_copy(update={"parameters": parameters, "epoch_rows": 16_384})


def compute_task_features(configs: Sequence[Config], epoch_count: int) -> list[float]:
    """A task's time is linear in these. Members are padded to the largest."""
    size = max(config.estimate_memory(INPUT_COUNT, 0).parameter_count for config in configs)
    return [1, epoch_count, epoch_count * len(configs), epoch_count * len(configs) * size]


@dataclass(frozen=True)
class TaskTimeModel:
    coefficients: NDArray
    ratios: NDArray
    """Each measured time over its fitted time: the spread that a simulation draws from."""

    @classmethod
    def fit(cls, worker_count: int) -> Self:
        tasks = np.array(json.loads(TASK_TIMES_PATH.read_text())[str(worker_count)])
        features, seconds = tasks[:, :-1], tasks[:, -1]
        coefficients = nnls(features / seconds[:, None], np.ones(len(seconds)))[0]
        return cls(coefficients, seconds / (features @ coefficients))

    def estimate_seconds(self, configs: Sequence[Config], epoch_count: int) -> float:
        return float(self.coefficients @ compute_task_features(configs, epoch_count))


def run_timed_search(worker_count: int, seed: int, work_directory: Path) -> RunDirectory:
    """A finished search is only read again."""
    out = create_cache_directory(work_directory, __file__) / f"{worker_count}-{seed}"
    if not (out / "summary.json").exists():
        space = build_timed_space().model_dump(mode="json")
        space["parameters"]["noise"]["log"] = False
        options = {"trials": TRIAL_COUNT, "cpus": worker_count, "seed": seed, "quiet": True}
        raysearch.search("nsl-kdd", space=space, out=out, **options)
    return RunDirectory(out)


def read_task_events(run: RunDirectory) -> list[dict]:
    events = map(json.loads, (run.path / "log.jsonl").read_text().splitlines())
    return [event for event in events if "trained" in event]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/task-times"))
    work_directory, tasks = parser.parse_args().work, {}
    for worker_count in (1, 2):
        run, rows = run_timed_search(worker_count, CALIBRATION_SEED, work_directory), []
        for event in read_task_events(run):
            configs = [run.state.trials[update["trial"]].config for update in event["trained"]]
            epoch_count = len(event["trained"][0]["curve"]["epoch"]) * run.space.validate_every
            rows.append([*compute_task_features(configs, epoch_count), event["task_seconds"]])
        tasks[worker_count] = rows
        run_timed_search(worker_count, CHECK_SEED, work_directory)
    TASK_TIMES_PATH.write_text(json.dumps(tasks) + "\n")


if __name__ == "__main__":
    main()
