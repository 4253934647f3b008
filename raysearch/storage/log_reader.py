"""Read log.jsonl, and refuse an event that no run can have written."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from raysearch.errors import InputError
from raysearch.storage.event_log import Event, RunState, UpdateRecord
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Trial

REQUIRED_METRICS = ("auc", "mcc", "tpr", "fpr", "threshold")
COLUMN_TYPES = {int: float, float: float, str: str}
ColumnTypes = dict[str, set[type]]


def read_log(path: Path, spaces: Mapping[str, Space]) -> tuple[RunState, int]:
    """Return the state after the log's complete lines, and their size in bytes."""
    state, size = RunState(next(iter(spaces))), 0
    types_by_model: dict[str, ColumnTypes] = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            try:
                event, trial_count = Event.model_validate(json.loads(line)), len(state.trials)
                for update in event.trained:
                    _check_update(update, state.trials[update.trial], types_by_model)
                state.apply_event(event)
                for trial in state.trials[trial_count:]:
                    _check_trial(trial, spaces[trial.model])
            except ValueError, LookupError, TypeError, OverflowError, RecursionError:
                raise InputError(f"{path} is damaged at line {line_number}.") from None
            size += len(line)
    return state, size


def _check_trial(trial: Trial, space: Space) -> None:
    varied = space.varied_parameters.items()
    if any(getattr(trial.config, name) not in values for name, values in varied):
        raise ValueError("the configuration is outside the space")
    if not 0 < trial.target_epoch <= trial.epochs:
        raise ValueError("the target epoch is outside the trial's epochs")


def _check_update(
    update: UpdateRecord, trial: Trial, types_by_model: dict[str, ColumnTypes]
) -> None:
    """All curves of a family have the same columns, each with one type."""
    epochs, columns = update.curve["epoch"], update.curve.items()
    types = {name: {COLUMN_TYPES[t] for t in set(map(type, values))} for name, values in columns}
    if (
        types != types_by_model.setdefault(trial.model, types)
        or any(len(column) != 1 for column in types.values())
        or any(types[name] != {float} for name in REQUIRED_METRICS)
        or set(map(type, epochs)) != {int}
    ):
        raise TypeError("the curve has other columns or types")
    if any(len(values) != len(epochs) for values in update.curve.values()):
        raise ValueError("the curve's columns differ in length")
    if any(a >= b for a, b in pairwise([trial.epoch, *epochs, trial.epochs + 1])):
        raise ValueError("the curve's epochs do not continue the trial's")
