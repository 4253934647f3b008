"""Samplers and pruners replayed on stored scans: python -m benchmarks.samplers [multi|size].

Every search gets about the same epochs, confirmation included. Regret is as in `raysearch compare`.
Replays are cached in --work, so a second call resumes.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import pandas as pd
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, HyperbandPruner, SuccessiveHalvingPruner
from optuna.samplers import GPSampler

from benchmarks.cache import create_cache_directory
from benchmarks.record_scans import read_scans
from raysearch.storage.stored_scan import StoredScan
from raysearch.tuning.pruner import SuccessiveHalving
from raysearch.tuning.space import Space
from raysearch.tuning.strategies.model_based import SurrogateSearch
from raysearch.workflows.compare import ReplayCase, replay_case

PRUNERS: dict[str, Callable[[Space], BasePruner]] = {
    "asha": lambda space: SuccessiveHalving.from_name("asha", space),
    "none": lambda space: SuccessiveHalving.from_name("none", space),
    "Hyperband": lambda space: HyperbandPruner(space.validate_every, space.epochs),
    "SuccessiveHalving": lambda space: SuccessiveHalvingPruner(space.epochs // 3, 3),
}
SEARCHES = (
    ("gp", "asha", 180),
    ("tpe", "asha", 60),
    ("GPSampler", "asha", 12),
    ("GPSampler", "none", 12),
    ("random", "asha", 60),
    ("tpe", "Hyperband", 30),
    ("gp", "Hyperband", 180),
    ("gp", "SuccessiveHalving", 180),
)
"""The sampler, the pruner and the replays per scan. Capitalised names are Optuna's classes."""
BUDGET = 32
"""In complete trials."""
SIZE_FRACTION, SIZE_REPEATS = 0.097, 200
"""A search of latent size by width aims at this fraction of the scan, to stay under a tenth."""


def replay_search(scan: StoredScan, names: tuple[str, str], trial_count: int, seed: int) -> dict:
    space = scan.space.model_copy(update={"seeds": min(3, scan.values.shape[1] // 2)})
    sampler = GPSampler(seed=seed, n_startup_trials=8) if names[0] == "GPSampler" else names[0]
    search = SurrogateSearch(space, sampler, PRUNERS[names[1]](space), trial_count, seed)
    (row,) = replay_case(scan, ReplayCase(" + ".join(names), 0, search, repeat_count=1), seed)
    return row | {"seed": seed, "trials": row["epochs"] / space.epochs}


def replay_at_budget(
    scan: StoredScan, names: tuple[str, str], budget: float, repeats: int, cache_path: Path
) -> pd.DataFrame:
    """Fit the trial count to `budget` on pilot replays with other seeds, then replay."""
    rows = pd.read_parquet(cache_path).to_dict("records") if cache_path.exists() else []
    if len(rows) < repeats:
        count = round(budget)
        for seeds in (range(1000, 1002), range(1002, 1002 + max(repeats // 8, 3))):
            pilots = [replay_search(scan, names, count, seed) for seed in seeds]
            count = int(count * budget / fmean(pilot["trials"] for pilot in pilots))
        rows += [replay_search(scan, names, count, seed) for seed in range(len(rows), repeats)]
        pd.DataFrame(rows).to_parquet(cache_path)
    return pd.DataFrame(rows[:repeats])


def format_mean(values: pd.Series) -> str:
    """Format the mean over scans in thousandths, with the 95% interval over replays."""
    by_scan = (1000 * values).groupby(level="scan")
    half_width = 1.96 * by_scan.sem().pow(2).sum() ** 0.5 / by_scan.ngroups
    return f"{by_scan.mean().mean():.1f} ± {half_width:.1f}"


def compare_searches(work_directory: Path) -> None:
    scans, reference = read_scans("multi"), None
    print(
        "| Search | Replays | Trials |",
        *(f"{name} |" for name in scans),
        "Mean | Behind the first |",
    )
    print("|---|" + "--:|" * (len(scans) + 4))
    for sampler, pruner, repeats in SEARCHES:
        tables = {
            name: replay_at_budget(
                scan,
                (sampler, pruner),
                BUDGET,
                repeats,
                work_directory / f"{name}-{sampler}-{pruner}",
            ).set_index("seed")
            for name, scan in scans.items()
        }
        regret = (rows := pd.concat(tables, names=["scan"]))["regret"]
        reference = regret if reference is None else reference
        cells = [f"{sampler} + {pruner}", repeats, f"{rows['trials'].mean():.1f}"]
        cells += [f"{1000 * table['regret'].mean():.1f}" for table in tables.values()]
        cells += [format_mean(regret), format_mean((regret - reference).dropna())]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure_size_regret(work_directory: Path) -> None:
    print("| Scan | Of the scan's epochs | Regret | Regret of a random configuration |")
    print("|---|--:|--:|--:|")
    for name, scan in read_scans("size").items():
        budget, path = SIZE_FRACTION * scan.values.size, work_directory / f"size-{name}"
        rows = replay_at_budget(scan, ("gp", "asha"), budget, SIZE_REPEATS, path)
        regret = format_mean(rows.assign(scan=name).set_index("scan")["regret"])
        used, random_regret = rows["trials"].mean() / scan.values.size, rows["random_regret"].mean()
        print(f"| {name} | {used:.1%} | {regret} | {1000 * random_regret:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=["multi", "size"], default="multi")
    parser.add_argument("--work", type=Path, default=Path("runs/samplers"))
    arguments = parser.parse_args()
    directory = create_cache_directory(arguments.work, __file__)
    warnings.simplefilter("ignore", ExperimentalWarning)
    (compare_searches if arguments.kind == "multi" else measure_size_regret)(directory)


if __name__ == "__main__":
    main()
