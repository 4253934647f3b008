"""A finished scan, read for replay. It needs only run.json, trials.parquet and summary.json."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.errors import InputError
from raysearch.formatting import to_scalar
from raysearch.models.base import Config
from raysearch.storage.run_metadata import RunMetadata, read_metadata
from raysearch.storage.summary import RunSummary
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.space import Space
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.trial import DIVERGED_VALUE

MIN_SEEDS = 2


@dataclass(frozen=True, eq=False)
class StoredScan:
    path: Path
    metadata: RunMetadata
    space: Space
    curves: dict[Config, dict[int, dict[str, NDArray]]]
    """Configuration -> seed -> AUC and the objective by evaluated epoch."""
    values: pd.DataFrame
    """The objective: one row per configuration of `curves`, one column per seed."""
    test_mcc: pd.DataFrame
    dimension_estimates: dict[str, int]

    @cached_property
    def structure_count(self) -> int:
        return len(LatentGrid.from_space(self.space).structures)

    @cached_property
    def config_indices(self) -> dict[Config, int]:
        return {config: index for index, config in enumerate(self.curves)}

    @property
    def seed_std(self) -> float:
        """The median over configurations of the objective's standard deviation over seeds."""
        return float(self.values.std(axis=1).median())

    def split_seeds(self, rng: np.random.Generator) -> list[NDArray]:
        """Return the seeds that a replay sees, and those that evaluate its selection."""
        return np.array_split(rng.permutation(self.values.shape[1]), 2)

    def evaluate_selection(
        self, selected: Config, visible: NDArray, held_out: NDArray
    ) -> dict[str, float]:
        """Compare `selected` with the best mean of the `visible` seeds, on the `held_out` ones."""
        values, test_mcc = self.values.to_numpy(), self.test_mcc.to_numpy(float)
        index, scan_best = self.config_indices[selected], values[:, visible].mean(1).argmax()
        means = values[:, held_out].mean(1)
        return {
            "regret": means[scan_best] - means[index],
            "random_regret": means[scan_best] - means.mean(),
            "test_mcc": test_mcc[index, held_out].mean(),
            "scan_test_mcc": test_mcc[scan_best, held_out].mean(),
        }

    @classmethod
    def read(cls, path: Path) -> Self:
        metadata = read_metadata(path)
        if metadata.command_name != "scan":
            raise InputError(f"{path} is a {metadata.command_name} run, and compare needs a scan.")
        space, latent = load_space(metadata.space), RunSummary.read(path).latent
        table = pd.read_parquet(path / "trials.parquet")
        table = table.rename(columns=lambda name: name.replace(metadata.validation_prefix, "val_"))
        if not table["state"].isin(["complete", "diverged"]).all():
            raise InputError(f"{path} has unfinished trials. Resume the scan with --out {path}.")
        table = table[table["role"] == "explore"]
        if table["seed"].nunique() < MIN_SEEDS:
            raise InputError(f"{path} has one seed. compare needs more: extend it with --seeds 8.")

        configs, best, names = list(space.iter_grid()), table[table["best"]], space.trial_parameters
        indices = {tuple(to_scalar(getattr(c, n)) for n in names): i for i, c in enumerate(configs)}
        keys = zip(*(best[name] for name in names), strict=True) if names else [()] * len(best)
        best = best.assign(config=[indices[key] for key in keys])
        best.loc[best["state"] == "diverged", f"val_{space.objective}"] = DIVERGED_VALUE
        values = best.pivot(index="config", columns="seed", values=f"val_{space.objective}")
        test_mcc = best.pivot(index="config", columns="seed", values="test_mcc")
        columns = {"epoch": table["epoch"].to_numpy()}
        columns |= {name: table[f"val_{name}"].to_numpy(float) for name in ("auc", space.objective)}
        trial_rows = table.groupby("trial").indices
        curves: dict[Config, dict[int, dict[str, NDArray]]] = {config: {} for config in configs}
        for trial, index, seed in np.array(best[["trial", "config", "seed"]]).tolist():
            curves[configs[index]][seed] = {n: c[trial_rows[trial]] for n, c in columns.items()}
        estimates = latent.dimension_estimates if latent else {}
        return cls(path, metadata, space, curves, values, test_mcc, estimates)
