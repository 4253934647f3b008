"""How soon a search matches stock Ray Tune's selection: python -m benchmarks.time_to_quality.

Both search the default autoencoder space, on the same rows and one core. A side's quality at a time
is the mean validation MCC, over fresh seeds, of the configuration that it would select then. Times
count from the command's start. Runs are cached in --work. Linux only.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from queue import SimpleQueue
from statistics import fmean

import numpy as np
import torch
from scipy import stats

from benchmarks.cache import create_cache_directory
from benchmarks.measure import measure_command
from raysearch.data import load_dataset
from raysearch.engine.device import Hardware
from raysearch.models.base import Member
from raysearch.models.trainer import EpochRange, train_pack
from raysearch.problem import Problem
from raysearch.storage.event_log import Event, RunState
from raysearch.tuning.selection import select_best_config
from raysearch.tuning.space import Space
from raysearch.tuning.space_loader import load_space

DATA_SETS = ("flows/nf-bot-iot-v2-sample", "flows/cicids2017-sample", "tabular/annthyroid")
FRESH_SEEDS = range(1000, 1010)
PEER_FRACTIONS = (0.2, 0.4, 0.7, 1)
"""The peer's selection is evaluated at these fractions of its time."""

Selections = list[tuple[float, dict]]
"""Seconds, and the configuration that is selected from then on."""


def run_stock(prefix: list[str], data: Path, seed: int, seconds: int, _: Path) -> Selections:
    """The peer selects the best value that any trial has reported."""
    started, command = time.time(), [sys.executable, "-m", "benchmarks.peers.tune", "search"]
    options = ["--seed", seed, "--cpus", 1, "--seconds", seconds]
    output = measure_command(*prefix, *command, data, "ae", *options).output
    reports = json.loads(output.splitlines()[-1])["timeline"]
    selections = []
    for fraction in PEER_FRACTIONS:
        end = started + fraction * (reports[-1][0] - started)
        if earlier := [report for report in reports if report[0] <= end + 1e-6]:
            selections.append((end - started, max(earlier, key=lambda report: report[1])[2]))
    return selections


def run_raysearch(prefix: list[str], data: Path, seed: int, seconds: int, out: Path) -> Selections:
    """With 0 `seconds`, run the default trials. Imports, export and report count at the start."""
    options = ["--model", "ae", "--seed", seed, "--cpus", 1, "--out", out]
    options += ["--time", seconds] if seconds else []
    command = [*prefix, sys.executable, "-m", "raysearch", "search", data, *options]
    total_seconds = measure_command(*command).seconds
    lines = (out / "log.jsonl").read_text().splitlines()
    events, state = [Event.model_validate(json.loads(line)) for line in lines], RunState("ae")
    end = max(event.seconds for event in events if event.trained)
    space, selections = Space(**json.loads((out / "run.json").read_text())["space"]), []
    for event in events:
        state.apply_event(event)
        if event.trained and (config := select_best_config(state.trials, space)):
            selections.append((total_seconds - end + event.seconds, config.model_dump(mode="json")))
    return selections


def create_evaluator(data: Path, seed: int) -> Callable[[dict], float]:
    """Return a function that trains a configuration with the fresh seeds."""
    problem = Problem(load_dataset(data, seed=seed), load_space("ae"), seed)
    space, load_data = problem.space, cache(problem.build_training_data)

    @cache
    def evaluate(config: object) -> float:
        members = [Member(config, (seed, s), total_epochs=space.epochs) for s in FRESH_SEEDS]
        epochs = EpochRange(0, space.epochs, space.validate_every)
        arguments = load_data(config.scaling, None), epochs, problem.evaluation_config, Hardware()
        results = train_pack(space.family, members, *arguments)
        return fmean(0 if result.diverged else result.best["mcc"] for result in results)

    return lambda values: evaluate(space.family.CONFIG(**values))


def compute_mean_curve(curves: list[list[tuple[float, float]]]) -> list[tuple[float, float]]:
    """Average step functions of time, from when all have a value."""
    times = sorted({seconds for curve in curves for seconds, _ in curve})
    times = [seconds for seconds in times if seconds >= max(curve[0][0] for curve in curves)]
    return [(t, fmean([value for s, value in c if s <= t][-1] for c in curves)) for t in times]


def print_comparison(name: str, peer_curves: list, curves: list) -> None:
    """A match must last: raysearch's quality may not fall below the peer's final one again.

    The last cell is the difference of the final selections, with its standard error over run seeds.
    """
    peer, ours = np.mean(peer_curves, 0), compute_mean_curve(curves)
    peer_seconds, target = peer[-1]
    cells = [", ".join(f"{value:.3f} at {seconds:.0f} s" for seconds, value in peer)]
    cells += [f"{ours[-1][1]:.3f} at {ours[-1][0]:.0f} s"]
    matches = [t for i, (t, _) in enumerate(ours) if all(v >= target for _, v in ours[i:])]
    cells += [f"{matches[0]:.0f} s, {peer_seconds / matches[0]:.1f}x" if matches else "not matched"]
    differences = [c[-1][1] - peer[-1][1] for c, peer in zip(curves, peer_curves, strict=True)]
    cells += [f"{fmean(differences):+.3f} ± {stats.sem(differences):.3f}"]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="the peer's time limit")
    parser.add_argument("--time", type=int, default=0, help="raysearch's, instead of its trials")
    parser.add_argument("--seeds", type=int, default=3, help="run seeds")
    parser.add_argument("--work", type=Path, default=Path("runs/time-to-quality"))
    parser.add_argument("--run-only", action="store_true", help="do only the timed part")
    arguments, cores = parser.parse_args(), SimpleQueue()
    directory = create_cache_directory(arguments.work, __file__, "benchmarks/peers")
    for core in os.sched_getaffinity(0):
        cores.put(core)
    paths = [Path(os.environ["RAYSEARCH_DATA"], f"{name}.csv.gz") for name in DATA_SETS]

    def load_selections(run_search: Callable, data: Path, seed: int) -> Selections:
        seconds = arguments.seconds if run_search is run_stock else arguments.time
        out = directory / f"{run_search.__name__}-{seconds}-{data.name.split('.')[0]}-{seed}"
        if not (cache_path := out.with_suffix(".json")).exists():
            shutil.rmtree(out, ignore_errors=True)  # An interrupted run must not resume.
            prefix = ["taskset", "--cpu-list", str(core := cores.get())]
            try:
                selections = run_search(prefix, data, seed, seconds, out)
            finally:
                cores.put(core)
            cache_path.write_text(json.dumps(selections))
        return json.loads(cache_path.read_text())

    jobs = [*product((run_raysearch, run_stock), paths, range(arguments.seeds))]
    with ThreadPoolExecutor(cores.qsize()) as pool:
        selections = dict(zip(jobs, pool.map(lambda job: load_selections(*job), jobs), strict=True))
    if arguments.run_only:
        return
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print("| Data | Stock Ray Tune | raysearch | To match the peer's last | Final difference |")
    print("|---|---|--:|--:|--:|")
    for path in paths:
        curves: dict[Callable, list] = {run_stock: [], run_raysearch: []}
        for seed in range(arguments.seeds):
            evaluate = create_evaluator(path, seed)
            for side, side_curves in curves.items():
                side_curves.append([(t, evaluate(c)) for t, c in selections[side, path, seed]])
        print_comparison(path.name.split(".")[0], *curves.values())


if __name__ == "__main__":
    main()
