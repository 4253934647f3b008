"""The objects that the Python API returns for a run and for a comparison."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import optuna
import pandas as pd
from optuna.storages.journal import JournalFileBackend, JournalStorage

from raysearch.detector.detector import Detector
from raysearch.options import resolve_path
from raysearch.storage.optuna_export import get_study_names
from raysearch.storage.run_metadata import read_metadata
from raysearch.storage.summary import read_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from raysearch.reporting.page import Report


class _OutputDirectory:
    """The base of `Result` and `Comparison`: a directory with a summary and a report."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = resolve_path(path)
        self.summary = read_summary(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        return self._report.render_card()

    @property
    def figures(self) -> Mapping[str, Figure]:
        """The report's matplotlib figures by name, each drawn on first access."""
        return self._report.figures

    @cached_property
    def _report(self) -> Report:
        from raysearch.reporting.page import Report

        return Report(self.path)


class Result(_OutputDirectory):
    """A finished run. `search`, `scan` and `latent` return one.

    Args:
        path: The run directory.

    Attributes:
        summary: The content of summary.json.

    Raises:
        InputError: `path` holds no finished run.

    Example:
        >>> result = raysearch.Result("runs/flows")
        >>> result.trials.query("best").nlargest(5, "val_mcc")
    """

    def __repr__(self) -> str:
        return f"<Result {self.path}: {self.summary['best']['config']}>"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per trial and evaluated epoch. `best` marks each trial's best epoch."""
        return pd.read_parquet(self.path / "trials.parquet")

    @property
    def study(self) -> optuna.Study:
        """The Optuna study of the first model family, which is the autoencoder under `auto`."""
        return next(iter(self.studies.values()))

    @cached_property
    def studies(self) -> dict[str, optuna.Study]:
        """Each model family's Optuna study, by model."""
        storage = JournalStorage(JournalFileBackend(str(self.path / "study.journal")))
        names = get_study_names(read_metadata(self.path).spaces).items()
        return {model: optuna.load_study(study_name=name, storage=storage) for model, name in names}

    @cached_property
    def detector(self) -> Detector:
        """The exported detector."""
        return Detector.load(self.path)


class Comparison(_OutputDirectory):
    """The result of `compare`.

    Args:
        path: The comparison's output directory.

    Example:
        >>> raysearch.compare("runs/scan").table.nsmallest(3, "regret")
    """

    def __repr__(self) -> str:
        return f"<Comparison {self.path}>"

    @property
    def table(self) -> pd.DataFrame:
        """One row per strategy and budget."""
        return pd.DataFrame(self.summary["strategies"])
