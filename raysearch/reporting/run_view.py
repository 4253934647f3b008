"""The data that a report reads from a run directory: finished, unfinished, or a stored scan."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.errors import InputError
from raysearch.formatting import to_scalar
from raysearch.storage.run_directory import RunDirectory
from raysearch.storage.run_metadata import read_metadata
from raysearch.storage.summary import ConfigStats, FamilyResult, RunSummary
from raysearch.storage.trials_table import iter_table_chunks, select_model_rows
from raysearch.tuning.selection import get_confirmed_results
from raysearch.tuning.space import Space


class RunView:
    """A read-only view of one model family of a run, which may still be in progress."""

    summary: RunSummary | None = None
    """None for an unfinished run."""
    family: FamilyResult | None = None
    """The family's part of `summary`. None also if none of its trials has a result."""
    best_so_far: ConfigStats | None = None
    """The best configuration of an unfinished run, once a trial has a result."""
    best_config: Mapping[str, Any]
    trials: pd.DataFrame
    """Rows of trials.parquet: for a finished run, only each trial's best epoch."""

    def __init__(self, path: Path, model: str | None = None) -> None:
        """`model` defaults to the run's first family."""
        self.path, self.metadata, self.trials = path, read_metadata(path), pd.DataFrame()
        model = model or next(iter(self.metadata.spaces))
        if (path / "summary.json").exists():
            # Not `load_space`, whose validation against the model would import torch.
            self.space, self.summary = Space(**self.metadata.spaces[model]), RunSummary.read(path)
            self.cost, self.family = self.summary.cost, self.summary.families.get(model)
            if self.family:
                trials = _read_parquet(path / "trials.parquet", mask_column="best")
                self.trials = select_model_rows(trials, model)
                self.best_config = self.family.best.config
        else:
            self._replay_log(RunDirectory(path), model)
        self.varied_parameters = self.space.trial_parameters
        self.structure_parameters = [name for name in self.varied_parameters if name != "latent"]

    @cached_property
    def other_families(self) -> list[RunView]:
        """A view of each family after the first that has a result."""
        views = (RunView(self.path, model) for model in list(self.metadata.spaces)[1:])
        return [view for view in views if len(view.trials)]

    def _replay_log(self, run: RunDirectory, model: str) -> None:
        from raysearch.evaluation.finalize import summarise_config

        self.space, self.cost = run.spaces[model], run.state.compute_cost()
        if ranking := get_confirmed_results(run.state.get_trials(model), self.space):
            self.best_so_far = summarise_config(ranking[0])
            self.best_config = self.best_so_far.config
            trials = pd.concat(iter_table_chunks(run.state, run.metadata), ignore_index=True)
            self.trials = select_model_rows(trials, model)

    def get_column(self, metric: str | None = None) -> str:
        """Return the name of a validation metric's column, by default the objective's."""
        return self.metadata.validation_prefix + (metric or self.space.objective)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Every evaluation, with at least the columns that a learning curve needs."""
        if not self.summary:
            return self._select_held_out(self.trials)
        names = {"trial", "epoch", "state", "role", self.get_column(), self.get_column("auc")}
        curves = _read_parquet(self.path / "trials.parquet", sorted(names))
        return self._select_held_out(curves[curves["trial"].isin(self.trials["trial"])])

    def _select_held_out(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Select the evaluations on held-out rows, which excludes those of refits."""
        return trials[trials["role"] != "refit"].dropna(subset=self.get_column("auc"))

    @cached_property
    def best_epochs(self) -> pd.DataFrame:
        """One row per trial that has a result, at its best epoch."""
        trials = self._select_held_out(self.trials)
        return trials[trials["best"] & ~trials["state"].isin(["diverged", "failed"])]

    @cached_property
    def scored_trials(self) -> pd.DataFrame:
        """The complete trials of `best_epochs`, or all of them while none is complete."""
        complete = self.best_epochs[self.best_epochs["state"] == "complete"]
        return complete if len(complete) else self.best_epochs

    def select_matching_best(self, parameters: list[str]) -> pd.DataFrame:
        """Select the scored trials that equal the best configuration in `parameters`."""
        trials = self.scored_trials
        for name in parameters:
            trials = trials[trials[name] == to_scalar(self.best_config[name])]
        return trials

    def read_scores(self) -> pd.DataFrame | None:
        path = self.path / "scores.parquet"
        return _read_parquet(path) if path.exists() else None


def _read_parquet(path: Path, columns: list | None = None, mask_column: str = "") -> pd.DataFrame:
    """Filter batch by batch: `pd.read_parquet` would load a large scan's whole table first."""
    try:
        with pq.ParquetFile(path) as file:
            batches = file.iter_batches(4096, columns=columns, use_threads=False)
            selected = [b.filter(b[mask_column]) if mask_column else b for b in batches]
        return pa.Table.from_batches(selected).to_pandas()
    except OSError, ValueError:
        raise InputError(f"{path} is missing or damaged.") from None
