"""Replay strategies against stored scans, and evaluate their selections on held-out seeds."""

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from numpy.typing import NDArray

from raysearch.atomic_write import translate_write_errors, write_atomically
from raysearch.errors import InputError
from raysearch.execution.replay import ReplayExecutor
from raysearch.models.base import Config
from raysearch.options import CompareOptions
from raysearch.reporting import REPORT_FILE_NAME, try_write_report
from raysearch.result import Comparison
from raysearch.storage.overwrite_check import is_run_directory
from raysearch.storage.run_directory import create_run_directory
from raysearch.storage.stored_scan import StoredScan
from raysearch.storage.summary import is_comparison
from raysearch.tuning.latent.posterior import LatentPosterior
from raysearch.tuning.strategies.latent_size import LatentSizeSearch
from raysearch.tuning.strategies.model_based import SurrogateSearch
from raysearch.workflows.replay_cases import ReplayCase, iter_search_cases, iter_size_cases
from raysearch.workflows.replay_summary import summarise_replays

TIE_TOLERANCE = 0.01


def run_comparison(paths: Sequence[Path], options: CompareOptions) -> Comparison:
    """Replay every case on the scans at `paths`, and write the summary and report."""
    scans = [*map(StoredScan.read, paths)]
    _check_comparable(scans)
    name = scans[0].metadata.data.name if len(scans) == 1 else "scans"
    output_directory = options.out or create_run_directory("compare", name)
    if is_run_directory(output_directory) or output_directory.is_file():
        raise InputError(f"{output_directory} is a run directory or a file. Use another --out.")
    for output_path in (output_directory / "summary.json", output_directory / REPORT_FILE_NAME):
        if output_path.exists() and not is_comparison(output_directory):
            raise InputError(f"{output_path} is not from a comparison. Use another --out.")
    with translate_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    repeats = options.repeats
    cases = [[*iter_size_cases(s, repeats), *iter_search_cases(s, repeats)] for s in scans]
    command = ["raysearch", "compare", *paths, "--repeats", repeats, "--seed", options.seed]
    summary = summarise_replays(scans, run_replays(scans, cases, options.seed))
    summary |= {"run": str(output_directory), "command": shlex.join(map(str, command))}
    write_atomically(output_directory / "summary.json", json.dumps(summary, indent=2).encode())
    try_write_report(output_directory)
    return Comparison(output_directory)


def _check_comparable(scans: Sequence[StoredScan]) -> None:
    objectives = {scan.space.objective: scan.path for scan in scans}
    if len(objectives) > 1:
        examples = " and ".join(f"{name} in {path}" for name, path in objectives.items())
        raise InputError(f"The scans have different objectives: {examples}. Compare each apart.")


def run_replays(
    scans: Sequence[StoredScan], cases: Sequence[Iterable[ReplayCase]], seed: int = 0
) -> pd.DataFrame:
    """Return a row per scan, case and replay. `cases` has one entry for each of `scans`."""
    jobs = [(index, case) for index, scan_cases in enumerate(cases) for case in scan_cases]
    tables = Parallel(n_jobs=-1)(delayed(replay_case)(scans[i], case, seed) for i, case in jobs)
    get_reusable_executor(reuse=True).shutdown()  # Its workers would idle for five minutes.
    indexed_tables = zip(jobs, tables, strict=True)
    return pd.DataFrame([row | {"scan": i} for (i, _), table in indexed_tables for row in table])


def replay_case(scan: StoredScan, case: ReplayCase, seed: int) -> list[dict[str, Any]]:
    """Run the strategy on half of the scan's seeds, and evaluate it on the other half.

    Replay k splits the seeds identically for every case.
    """
    rows = []
    for repeat in range(case.repeat_count):
        rng, strategy = np.random.default_rng([seed, repeat]), case.strategy
        visible, held_out = scan.split_seeds(rng)
        if isinstance(strategy, SurrogateSearch):
            strategy = replace(strategy, seed=int(rng.integers(2**32)))
        trials = ReplayExecutor(scan.curves, visible.tolist()).execute(strategy)
        if not (selected := strategy.select_best(trials)):
            continue
        row = {"strategy": case.name, "budget": case.budget, "repeat": repeat}
        row["epochs"] = sum(trial.epoch for trial in trials)
        row |= scan.evaluate_selection(selected, visible, held_out)
        if isinstance(strategy, LatentSizeSearch):
            row |= _evaluate_ties(scan, strategy.fit_posterior(trials), selected, held_out)
        rows.append(row)
    return rows


def _evaluate_ties(
    scan: StoredScan, posterior: LatentPosterior, selected: Config, held_out: NDArray
) -> dict[str, float]:
    """Compare the ties that `latent` states with the scan, within the selected structure."""
    structure = posterior.grid.get_structure(selected)
    values = scan.values.to_numpy()[[scan.config_indices[c] for c in structure.configs.values()]]
    is_tie = np.isin(structure.sizes, posterior.find_ties(selected))
    means = values[:, held_out].mean(1)
    return {
        "ties_hold": means[is_tie].max() >= means.max() - TIE_TOLERANCE,
        "ties_contain_best": is_tie[values.mean(1).argmax()],
        "ties_share": is_tie.mean(),
        "at_stake": posterior.estimate_regret(selected),
    }
