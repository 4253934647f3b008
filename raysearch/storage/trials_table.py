"""trials.parquet: one row per trial and evaluated epoch."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.formatting import to_scalar
from raysearch.storage.event_log import RunState
from raysearch.storage.run_metadata import RunMetadata
from raysearch.tuning.trial import Trial, select_family

VALIDATION_METRICS = ("auc", "mcc", "tpr", "fpr", "class_mcc")
TRIAL_CHUNK_SIZE = 100


def serialize_trials_table(state: RunState, metadata: RunMetadata) -> bytes:
    """Write chunk by chunk, because the whole table takes several times the run's memory."""
    chunks = map(pa.table, iter_table_chunks(state, metadata))
    first_chunk, buffer = next(chunks), io.BytesIO()
    with pq.ParquetWriter(buffer, first_chunk.schema, compression="zstd") as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)
    return buffer.getvalue()


def iter_table_chunks(state: RunState, metadata: RunMetadata) -> Iterator[pd.DataFrame]:
    """Yield the table's rows, `TRIAL_CHUNK_SIZE` trials at a time."""
    rows = [_get_trial_columns(t, metadata.space["folds"]) for t in state.trials]
    # An integer parameter stays an integer although the other family's rows lack it.
    trials = pd.DataFrame(rows)
    for name in trials.columns[trials.isna().any()].drop("fold", errors="ignore"):
        if any(type(row.get(name)) is int for row in rows):
            trials[name] = trials[name].astype("Int64")
    # Each chunk needs every family's columns, with the same types.
    examples = {trial.model: trial for trial in state.trials if trial.curve}
    no_curves = _build_curves([examples[m] for m in metadata.spaces if m in examples], metadata)[:0]
    # A parameter such as `score` is chosen at each evaluation, so the curve's value replaces it.
    trials = trials.drop(columns=no_curves.columns.drop("trial"), errors="ignore")
    tests = pd.DataFrame.from_dict(state.test_metrics, "index", float).add_prefix("test_")
    for start in range(0, len(trials), TRIAL_CHUNK_SIZE):
        chunk = slice(start, start + TRIAL_CHUNK_SIZE)
        trained = [trial for trial in state.trials[chunk] if trial.curve]
        curves = pd.concat([no_curves, _build_curves(trained, metadata)]) if trained else no_curves
        table = trials[chunk].merge(curves, on="trial", how="left")
        table.insert(2, "epoch", table.pop("epoch").fillna(0).astype(int))
        table["best"] = table["best"].eq(True)
        yield table.join(tests.reindex(table["trial"].where(table["best"])).set_axis(table.index))


def select_model_rows(table: pd.DataFrame, model: str) -> pd.DataFrame:
    """Return one family's rows, with the column types that a run of it alone would have."""
    if "model" not in table:  # Format 1 has one family.
        return table
    rows = table[table["model"] == model].reset_index(drop=True)
    nullable = rows.select_dtypes("Int64").dropna(axis=1)
    return rows.astype(dict.fromkeys(nullable, "int64"))


def _get_trial_columns(trial: Trial, fold_count: int | None) -> dict[str, Any]:
    """Return the columns that are constant over the trial's epochs."""
    row: dict[str, Any] = {"trial": trial.number, "seed": trial.seed, "state": trial.state}
    row |= {"reason": trial.reason, "role": trial.role, "model": trial.model}
    if trial.state == "running":
        row |= {"state": "paused", "reason": "the run ran out of time or was interrupted"}
    if fold_count:
        row["fold"] = trial.get_validation_fold(fold_count)
    return row | {name: to_scalar(value) for name, value in trial.config}


def _build_curves(trials: Sequence[Trial], metadata: RunMetadata) -> pd.DataFrame:
    families = [select_family(trials, model) for model in metadata.spaces]
    curves = pd.concat(map(_concatenate_curves, [*filter(None, families)] or [[]]))
    return curves.rename(columns={n: metadata.validation_prefix + n for n in VALIDATION_METRICS})


def _concatenate_curves(trials: Sequence[Trial]) -> pd.DataFrame:
    if not trials:
        return pd.DataFrame({"trial": [], "epoch": [], "best": []})
    columns = {name: np.concatenate([t.curve[name] for t in trials]) for name in trials[0].curve}
    lengths = [len(trial.curve["epoch"]) for trial in trials]
    is_best = columns["epoch"] == np.repeat([t.get_metric("epoch") for t in trials], lengths)
    numbers = np.repeat([trial.number for trial in trials], lengths)
    return pd.DataFrame({"trial": numbers, **columns, "best": is_best})
