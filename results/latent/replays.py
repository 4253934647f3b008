"""The benchmark's replays. Each scan's prior is fitted without the scans of its data set."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import raysearch
from benchmarks.record_scans import use_one_core
from raysearch.storage.stored_scan import StoredScan
from raysearch.tuning.latent.posterior import TOLERANCE
from raysearch.tuning.latent.prior import CurvePrior
from raysearch.tuning.strategies.latent_size import LatentSizeSearch
from raysearch.workflows.compare import replay_case
from raysearch.workflows.replay_cases import ReplayCase, iter_size_cases
from results.latent import peers
from results.latent.fitting import INITIAL_PRIOR, fit_prior
from results.latent.record import SCAN_DIRECTORY, iter_scan_specs

REPEATS = 100
PEER_REPEATS = {"TPE + ASHA": 30, "GP + ASHA": 4}
DEFAULT_WIDTH = 64
MAX_BUDGET = 16
"""In trainings over all structures."""


def get_data_name(scan: StoredScan) -> str:
    """Return one name for the subsets of NSL-KDD."""
    return scan.metadata.data.name.removesuffix("-20").removesuffix("-song")


def select_default_width(scan: StoredScan) -> StoredScan:
    """Return the part of `scan` that a default run could train."""
    if scan.structure_count == 1:
        return scan
    space = scan.space.model_copy(
        update={"parameters": scan.space.parameters | {"width": [DEFAULT_WIDTH]}}
    )
    curves = {config: scan.curves[config] for config in space.iter_grid()}
    rows = [scan.config_indices[config] for config in curves]
    values, test_mcc = scan.values.iloc[rows], scan.test_mcc.iloc[rows]
    return replace(scan, space=space, curves=curves, values=values, test_mcc=test_mcc)


def is_shaped(scan: StoredScan, replays: pd.DataFrame) -> bool:
    """Whether a random configuration loses more than the seeds' spread and `TOLERANCE`."""
    return replays["random_regret"].mean() > max(scan.seed_std, TOLERANCE)


@dataclass(frozen=True)
class Benchmark:
    cache_directory: Path

    @cached_property
    def scans(self) -> dict[str, StoredScan]:
        return {
            spec.name: StoredScan.read(SCAN_DIRECTORY / spec.name) for spec in iter_scan_specs()
        }

    def load_prior(self, excluded_data: str = "") -> CurvePrior:
        if not (path := self.cache_directory / f"prior-{excluded_data}.json").exists():
            scans = [scan for scan in self.scans.values() if get_data_name(scan) != excluded_data]
            prior = fit_prior(scans)
            path.write_text(json.dumps(asdict(prior)))
        return CurvePrior(**json.loads(path.read_text()))

    def load_replays(
        self, name: str, scan: StoredScan, replay: Callable[..., Iterable[dict]]
    ) -> pd.DataFrame:
        path = self.cache_directory / f"{name}-{scan.structure_count}-{replay.__name__}.parquet"
        if not path.exists():
            pd.DataFrame(replay(scan, self.load_prior(get_data_name(scan)))).to_parquet(path)
        return pd.read_parquet(path)


def replay_sizes(scan: StoredScan, prior: CurvePrior) -> Iterator[dict[str, Any]]:
    """Replay `latent` and the rules."""
    for case in iter_size_cases(scan, REPEATS, prior):
        if case.budget * scan.structure_count <= MAX_BUDGET:
            yield from replay_case(scan, case, 0)


def replay_peers(scan: StoredScan, _: CurvePrior) -> Iterator[dict[str, Any]]:
    for name, repeat_count in PEER_REPEATS.items():
        for repeat in range(repeat_count):
            yield from peers.replay_peer(scan, name, repeat)


def replay_variants(scan: StoredScan, prior: CurvePrior) -> Iterator[dict[str, Any]]:
    """Replay `latent` with one part of its design changed, for the epochs of its default budget."""
    default = next(iter_size_cases(scan, REPEATS, prior))
    count, space = round(default.budget * scan.structure_count), scan.space
    variants = {"with an unfitted prior": LatentSizeSearch(space, count, INITIAL_PRIOR)}
    if scan.structure_count > 1:
        independent = replace(prior, width_std=3, slope_per_width=0)
        variants["with independent widths"] = LatentSizeSearch(space, count, independent)
    else:
        short_space = space.model_copy(update={"epochs": space.epochs * 2 // 5})
        variants["on 2/5 of the epochs"] = LatentSizeSearch(short_space, count * 5 // 2, prior)
    for name, strategy in variants.items():
        yield from replay_case(
            scan, ReplayCase(f"latent {name}", default.budget, strategy, REPEATS), 0
        )


def run_live(scan: StoredScan, _: CurvePrior) -> Iterator[dict[str, Any]]:
    """Run `latent` itself, which has the shipped prior and trains with the scan's first seeds."""
    spec = next(spec for spec in iter_scan_specs() if spec.name == scan.path.name)
    use_one_core()
    with TemporaryDirectory() as directory:
        options = {"model": spec.model, "out": directory, "quiet": True, "cpus": 1}
        summary = raysearch.latent(spec.load_dataset(), **options).summary
    selected = next(config for config in scan.curves if config.latent == summary["latent"]["size"])
    row = {"strategy": "latent, run live", "budget": 8, "repeat": 0}
    seed_halves = np.array_split(np.arange(scan.values.shape[1]), 2)
    yield (
        row
        | {"epochs": summary["cost"]["epochs"]}
        | scan.evaluate_selection(selected, *seed_halves)
    )
