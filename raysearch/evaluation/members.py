"""The models that can be members of a detector, and their scores of validation rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from statistics import mode
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raysearch.data import Encoding, subsample_evenly
from raysearch.data.table import subsample_by_type
from raysearch.detector.ensemble import BOOSTED_TREES, GAUSSIAN, NEIGHBOURS, ModelGroup
from raysearch.engine.serialization import deserialize_checkpoint
from raysearch.families import FAMILIES
from raysearch.metrics.binary import Metrics, compute_metrics, select_threshold
from raysearch.models.base import Config, EncodedSplit, Tensors
from raysearch.models.boosted_trees import fit_boosted_trees
from raysearch.models.gaussian import MAX_INPUTS, fit_gaussian
from raysearch.models.neighbours import fit_neighbours
from raysearch.problem import ALL_ROWS, Fold, Problem
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.trial import Trial

MAX_FIT_ROWS = {GAUSSIAN: 100_000, NEIGHBOURS: 12_000, BOOSTED_TREES: 200_000}
MAX_FIT_CELLS = 20_000_000
DISPLAY_NAMES = {
    GAUSSIAN: "Gaussian",
    NEIGHBOURS: "nearest neighbours",
    BOOSTED_TREES: "gradient boosting",
}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One model that a detector may have as a member, as a group of one."""

    name: str
    details: str
    group: ModelGroup
    fold_groups: Mapping[Fold, ModelGroup]
    """The model that scores each fold's validation rows. A refit has trained on those rows."""
    trial: Trial | None = None

    @property
    def is_refit(self) -> bool:
        return self.group not in self.fold_groups.values()

    @property
    def parameter_count(self) -> int:
        return sum(tensor.numel() for tensor in self.group.models[0].values())


class ValidationRows:
    """The validation rows of `folds`, concatenated."""

    def __init__(self, problem: Problem, folds: Sequence[Fold], is_synthetic: bool = False) -> None:
        self.problem, self.folds = problem, folds
        self._is_synthetic = is_synthetic or not problem.labelled
        self._encoded: dict[tuple[str, Fold], EncodedSplit] = {}
        self._raw_scores: dict[Candidate, torch.Tensor] = {}
        get_split = problem.compute_disjoint_split if len(folds) > 1 else problem.get_split
        self._splits = {fold: get_split(fold) for fold in folds}
        scaling = problem.list_scalings()[0]
        splits = [self._encode(problem.get_encoding(scaling, fold), fold) for fold in folds]
        weights = [split.weight for split in splits if split.weight is not None]
        self.weight = np.concatenate(weights) if weights else None
        self.is_attack = np.concatenate([split.classes for split in splits]) > 0

    @cached_property
    def normal_mask(self) -> torch.Tensor:
        return torch.from_numpy(~self.is_attack)

    def score_member(self, member: Candidate) -> torch.Tensor:
        """Return the raw scores (1, rows)."""
        if member not in self._raw_scores:
            scores = []
            for fold in self.folds:
                group = member.fold_groups[fold]
                x = torch.from_numpy(self._encode(group.metadata.encoding, fold).x)
                # Scoring with a copy frees the scorer's buffers, which outweigh the model.
                scores.append(replace(group).scorer.score(x).values)
            self._raw_scores[member] = torch.cat(scores, 1)
        return self._raw_scores[member]

    def select_threshold(self, score: NDArray, **policy_changes: Any) -> float:
        """Apply the run's threshold policy."""
        policy = replace(self.problem.evaluation_config.policy, **policy_changes)
        return select_threshold(score, self.is_attack, self.weight, policy).threshold.item()

    def compute_metrics(self, score: NDArray, threshold: float) -> Metrics:
        return compute_metrics(score, threshold, self.is_attack, self.weight)

    def _encode(self, encoding: Encoding, fold: Fold) -> EncodedSplit:
        if (key := (encoding.model_dump_json(), fold)) not in self._encoded:
            split = self._splits[fold]
            self._encoded[key] = self.problem.build_validation(encoding, split, self._is_synthetic)
        return self._encoded[key]


def resolve_config(trial: Trial) -> Config:
    """Return the configuration with the shared parameters at the trial's best epoch."""
    return trial.config.with_choice(trial.get_best_metrics())


def load_trial(problem: Problem, run: RunDirectory, trial: Trial) -> Candidate:
    group = _load_group(problem, run, trial, resolve_config(trial))
    return Candidate(*_describe_trial(trial), group, {problem.get_fold(trial): group}, trial)


def load_refits(
    problem: Problem, run: RunDirectory, refits: Sequence[Trial], fold_trials: Sequence[Trial]
) -> list[Candidate]:
    config = mode(map(resolve_config, fold_trials))
    by_fold = {problem.get_fold(trial): trial for trial in reversed(fold_trials)}
    fold_groups = {fold: _load_group(problem, run, t, config) for fold, t in by_fold.items()}
    return [
        Candidate(*_describe_trial(trial), _load_group(problem, run, trial, config), fold_groups)
        for trial in refits
    ]


def _load_group(problem: Problem, run: RunDirectory, trial: Trial, config: Config) -> ModelGroup:
    encoding = problem.get_encoding(config.scaling, problem.get_fold(trial))
    model = deserialize_checkpoint(run.read_checkpoint(trial), "model")
    return ModelGroup.from_model(trial.model, config.model_dump(mode="json"), encoding, model)


def _describe_trial(trial: Trial) -> tuple[str, str]:
    details = f"trial {trial.number}, latent {trial.config.latent}, {trial.config.scaling}"
    return FAMILIES[trial.model].display_name, details


def iter_fitted_members(
    rows: ValidationRows, model: str, scalings: Sequence[str]
) -> Iterator[Candidate]:
    """Fit `model`, which is not a network, with each scaling. With folds, it is refitted too."""
    problem = rows.problem
    for scaling in scalings:
        fit_group: Callable = cache(partial(_fit_group, problem, model, scaling))
        fold_groups = {fold: fit_group(fold) for fold in rows.folds}
        if all(fold_groups.values()):
            group = fit_group(ALL_ROWS if problem.space.folds else None)
            yield Candidate(DISPLAY_NAMES[model], scaling, group, fold_groups)


def _fit_group(problem: Problem, model: str, scaling: str, fold: Fold) -> ModelGroup | None:
    """Return None if the training rows are too few or too wide for `model`."""
    if model == GAUSSIAN and problem.dataset.schema.input_count > MAX_INPUTS:
        return None
    encoding, rows = problem.get_encoding(scaling, fold), problem.get_split(fold).train
    max_count = min(MAX_FIT_ROWS[model], MAX_FIT_CELLS // encoding.input_count)
    fitted: Tensors | None
    if model == BOOSTED_TREES:
        rows = subsample_by_type(rows, problem.dataset.row_type[rows], max_count)
        train = problem.encode_rows(scaling, fold, rows)
        fitted = fit_boosted_trees(train.x, train.classes > 0, problem.seed)
    else:
        x = torch.from_numpy(
            problem.encode_rows(scaling, fold, subsample_evenly(rows, max_count)).x
        )
        fitted = fit_gaussian(x) if model == GAUSSIAN else fit_neighbours(x, problem.seed)
    return ModelGroup.from_model(model, {}, encoding, fitted) if fitted else None
