"""A data set under a space's settings: the training rows, validation rows and their weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from raysearch.data import Dataset, Encoding
from raysearch.data.preprocessing import BOUNDED_SCALINGS
from raysearch.errors import InputError
from raysearch.metrics.thresholds import ThresholdPolicy
from raysearch.models import gaussian
from raysearch.models.base import EncodedSplit, TrainingData
from raysearch.models.outliers import find_separated_rows
from raysearch.models.synthetic_anomalies import add_synthetic_anomalies
from raysearch.models.validation import EvaluationConfig
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Trial

Fold = int | None
"""A fold index, `ALL_ROWS` for a refit, or None for the data set's train/validation split."""
ALL_ROWS = -1

MAX_NORMAL_ROWS = 20_000
"""Validation by type uses at most this many normal rows."""
ATTACK_ROW_BUDGET, MIN_ROWS_PER_TYPE = 5000, 500
"""An attack type's limit: an equal part of `ATTACK_ROW_BUDGET`, at least `MIN_ROWS_PER_TYPE`."""
RARE_TYPE_ROW_COUNT = 20
"""Attack types with fewer rows are merged into one."""


@dataclass(frozen=True, eq=False)
class Split:
    """Row indices, and the weight of each validation row (None for equal weights)."""

    train: NDArray
    validation: NDArray
    weight: NDArray | None


class Problem:
    """Splits and encodes `dataset` as `space` requires, caching both by fold and scaling."""

    def __init__(self, dataset: Dataset, space: Space, seed: int) -> None:
        self.dataset, self.seed = dataset, seed
        self.labelled = bool(dataset.row_type[np.r_[dataset.train, dataset.validation]].any())
        """False if there is only normal traffic. Validation then uses synthetic anomalies."""
        self._supervised = space.family.SUPERVISED
        if self._supervised and not self.labelled:
            raise InputError(
                f"{dataset.name} has no attack rows, which {space.model} needs. Use --model ae."
            )
        if not self.labelled:
            space = space.model_copy(update={"objective": "auc", "max_fpr": space.max_fpr or 0.05})
        row_count = len(self._filter_train_rows(dataset.train))
        self.sole_scaling: str | None = None
        """If set, `list_scalings` gives only this one."""
        row_count = min(row_count, space.epoch_rows or row_count)
        self.space = space.resolve_auto_values(row_count, dataset.schema.input_count)
        self._splits: dict[Fold, Split] = {}
        self._encodings: dict[tuple[str, Fold], Encoding] = {}
        for fold in range(space.folds) if space.folds else [None]:
            self._validate_split(self.get_split(fold))

    @property
    def evaluation_config(self) -> EvaluationConfig:
        space, objective = self.space, self.space.objective
        threshold = space.threshold if self.labelled else "max-fpr"
        policy = ThresholdPolicy(threshold, space.max_fpr, "tpr" if objective == "tpr" else "mcc")
        return EvaluationConfig(policy, objective)

    @property
    def first_fold(self) -> Fold:
        """The fold for results that are computed once per run."""
        return 0 if self.space.folds else None

    @property
    def evaluated_row_count(self) -> int:
        """The validation and test rows that the final evaluation scores with each model."""
        test_count = sum(map(len, self.dataset.tests.values()))
        return len(self.get_split(self.first_fold).validation) + test_count

    def list_scalings(self) -> list[str]:
        """Return the scalings for models that are not networks: ensemble members and baselines."""
        if self.sole_scaling:
            return [self.sole_scaling]
        # Bounded scalings are not robust to extreme values, so real attacks must vouch for them.
        bounded = BOUNDED_SCALINGS if self.labelled and self.space.ensemble_size else ()
        return list(dict.fromkeys([*self.space.get_values("scaling"), *bounded]))

    def get_fold(self, trial: Trial) -> Fold:
        return ALL_ROWS if trial.role == "refit" else trial.get_validation_fold(self.space.folds)

    def get_split(self, fold: Fold) -> Split:
        if fold not in self._splits:
            self._splits[fold] = self._compute_split(fold)
        return self._splits[fold]

    def get_encoding(self, scaling: str, fold: Fold) -> Encoding:
        if (scaling, fold) not in self._encodings:
            train = self.get_split(fold).train
            self._encodings[scaling, fold] = Encoding.fit(self.dataset, train, scaling)
        return self._encodings[scaling, fold]

    def encode_rows(self, scaling: str, fold: Fold, rows: NDArray) -> EncodedSplit:
        x = self.get_encoding(scaling, fold).encode(self.dataset.table, rows)
        return EncodedSplit(x, self.dataset.row_class[rows])

    def encode_validation(self, scaling: str, fold: Fold) -> EncodedSplit:
        encoding, split = self.get_encoding(scaling, fold), self.get_split(fold)
        return self.build_validation(encoding, split, is_synthetic=not self.labelled)

    def build_validation(
        self, encoding: Encoding, split: Split, is_synthetic: bool
    ) -> EncodedSplit:
        """Encode the validation rows. With `is_synthetic`, synthetic anomalies replace attacks."""
        table, classes = self.dataset.table, self.dataset.row_class[split.validation]
        if is_synthetic:
            normal = encoding.encode(table, split.validation[classes == 0])
            return add_synthetic_anomalies(normal, encoding.input_columns, self.seed)
        return EncodedSplit(encoding.encode(table, split.validation), classes, split.weight)

    def encode_test(self, scaling: str, fold: Fold) -> EncodedSplit:
        return self.encode_rows(scaling, fold, self.dataset.test)

    def build_training_data(self, scaling: str, fold: Fold) -> TrainingData:
        train = self.encode_rows(scaling, fold, self.get_split(fold).train)
        _ = train.bounds  # Cached here, so that each pack does not compute it again.
        validation = self.encode_validation(scaling, fold)
        return TrainingData(train, validation, self.dataset.train_classes, self.space.epoch_rows)

    @cached_property
    def _folds(self) -> list[tuple[NDArray, NDArray]]:
        return self.dataset.split_folds(self.space.folds or 0)

    def _filter_train_rows(self, rows: NDArray) -> NDArray:
        """Keep only the normal rows, unless the model is supervised."""
        return rows if self._supervised else rows[self.dataset.row_type[rows] == 0]

    @cached_property
    def outliers(self) -> NDArray:
        """The unlabelled rows that may be attacks, and that no model may learn as normal."""
        dataset, input_count = self.dataset, self.dataset.schema.input_count
        if self.labelled or not self.space.drop_outliers or input_count > gaussian.MAX_INPUTS:
            return dataset.train[:0]
        rows = np.union1d(dataset.train, dataset.validation)
        encoding = Encoding.fit(dataset, rows, "log-standard")
        return rows[find_separated_rows(encoding.encode(dataset.table, rows))]

    def compute_disjoint_split(self, fold: Fold) -> Split:
        """Like `get_split`, but no training attack validates, so folds share no validation row."""
        return self._compute_split(fold, validates_training_attacks=False)

    def _compute_split(self, fold: Fold, validates_training_attacks: bool = True) -> Split:
        train, validation = self.dataset.train, self.dataset.validation
        if fold == ALL_ROWS:
            # A refit's validation rows are among its training rows, so no selection uses them.
            train = np.sort(np.r_[train, validation])
        elif fold is not None:
            train, validation = self._folds[fold]
        if len(self.outliers):
            if fold is None:
                validation = self._stratify_outliers(validation)
            train = np.setdiff1d(train, self.outliers)
        if self.space.weighting == "rows":
            return Split(self._filter_train_rows(train), validation, None)
        if validates_training_attacks and not self._supervised:
            validation = np.union1d(validation, train[self.dataset.row_type[train] > 0])
        return Split(self._filter_train_rows(train), *self._sample_by_type(validation))

    def _stratify_outliers(self, validation: NDArray) -> NDArray:
        """Give `validation` its exact part of the outliers, on which a low `max_fpr` depends."""
        count = len(self.outliers) * len(validation) // (len(validation) + len(self.dataset.train))
        sample = np.random.default_rng(self.seed).choice(self.outliers, count, replace=False)
        return np.union1d(np.setdiff1d(validation, self.outliers), sample)

    def _sample_by_type(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """Return a sample of `rows` and its weights: half to normal, half to the attack types."""
        types = self.dataset.row_type[rows]
        is_rare = (np.bincount(types) < RARE_TYPE_ROW_COUNT)[types] & (types > 0)
        types = np.where(is_rare, len(self.dataset.types), types)
        attack_groups = [rows[types == type_index] for type_index in np.unique(types) if type_index]
        type_limit = max(MIN_ROWS_PER_TYPE, ATTACK_ROW_BUDGET // max(len(attack_groups), 1))
        groups = [(rows[types == 0], MAX_NORMAL_ROWS, 1.0)]
        groups += [(group_rows, type_limit, 1 / len(attack_groups)) for group_rows in attack_groups]
        rng, samples, weights = np.random.default_rng(self.seed), [], []
        for group_rows, limit, total_weight in groups:
            samples.append(np.sort(rng.permutation(group_rows)[:limit]))
            weights.append(np.full(len(samples[-1]), total_weight / max(len(samples[-1]), 1)))
        return np.concatenate(samples), np.concatenate(weights)

    def _validate_split(self, split: Split) -> None:
        is_attack = self.dataset.row_type[split.validation] > 0
        missing = {
            "normal training rows": not len(split.train),
            "normal validation rows": is_attack.all(),
            "attack rows to validate on": self.labelled and not is_attack.any(),
        }
        for description, is_missing in missing.items():
            if is_missing:
                raise InputError(f"The split of {self.dataset.name} leaves no {description}.")
