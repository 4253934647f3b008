"""study.journal: the trials as an Optuna study."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from raysearch.formatting import to_scalar
from raysearch.models.base import Config
from raysearch.tuning.samplers.transform import to_distribution
from raysearch.tuning.selection import rank_configs, select_best_config
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Trial, get_scored_trials, select_family

STUDY_NAME = "raysearch"
POINTS_PER_CURVE = 10


class _InMemoryJournal(BaseJournalBackend):
    """Collects a journal in memory. Optuna's file backend locks and syncs for each line."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += [json.dumps(entry).encode() + b"\n" for entry in logs]


def get_study_names(models: Iterable[str]) -> dict[str, str]:
    """Return the name of each family's study."""
    return {m: f"{STUDY_NAME}-{m}" if index else STUDY_NAME for index, m in enumerate(models)}


def serialize_studies(
    trials: Sequence[Trial], spaces: Mapping[str, Space], best_configs: Mapping[str, Config | None]
) -> bytes:
    """Return the content of study.journal. `best_configs` is empty for an unfinished run."""
    storage = JournalStorage(journal := _InMemoryJournal())
    for model, name in get_study_names(spaces).items():
        study = optuna.create_study(storage=storage, study_name=name, direction="maximize")
        family_trials, space = select_family(trials, model), spaces[model]
        best = best_configs.get(model) or select_best_config(family_trials, space)
        study.add_trials(_iter_frozen_trials(family_trials, space, best))
    return b"".join(journal.lines)


def _iter_frozen_trials(
    trials: Sequence[Trial], space: Space, best: Config | None
) -> Iterator[FrozenTrial]:
    """Value each scored trial at its configuration's mean, and make `best` the study's best.

    Another configuration can have as high a mean, usually from fewer seeds. Its trials violate the
    constraint `unconfirmed`, so `Study.best_trial` skips them.
    """
    means = {r.config: r.mean for r in rank_configs(trials, space.objective, space.folds)}
    # A refit is validated on rows that it trained on, so it must not rank among the other trials.
    scored = {trial for trial in get_scored_trials(trials) if trial.role != "refit"}
    distributions = {name: to_distribution(v) for name, v in space.varied_parameters.items()}
    for trial in trials:
        attributes = {"trial": trial.number, "seed": trial.seed, "role": trial.role}
        result: dict[str, Any] = {"state": TrialState.FAIL}
        if trial in scored or trial.state == "pruned":
            epochs, values = trial.curve["epoch"].tolist(), trial.curve[space.objective].tolist()
            indices = np.linspace(0, len(epochs) - 1, POINTS_PER_CURVE).round().astype(int)
            attributes["seed_value"] = value = trial.get_metric(space.objective)
            result = {"state": TrialState.PRUNED, "value": value}
            result["intermediate_values"] = {epochs[index]: values[index] for index in indices}
        if trial in scored and best:
            is_unconfirmed = trial.config != best and means[trial.config] >= means[best]
            result |= {"state": TrialState.COMPLETE, "value": means[trial.config]}
            result["constraints"] = {"unconfirmed": float(is_unconfirmed)}
        yield create_trial(
            params={name: to_scalar(getattr(trial.config, name)) for name in distributions},
            distributions=distributions,
            user_attrs=attributes | {"reason": trial.reason or "paused"},
            **result,
        )
