"""`search` as a scikit-learn estimator."""

import tempfile
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from raysearch import api
from raysearch.data import NORMAL
from raysearch.data.inference.column_names import generate_names
from raysearch.data.inference.labels import classify_label
from raysearch.detector.stream import PredictionStream
from raysearch.errors import emit_warnings, warn
from raysearch.options import DataOptions, SearchOptions


@api.document_options(SearchOptions)
class DetectorSearch(ClassifierMixin, BaseEstimator):
    """A binary classifier, attack against normal, whose `fit` runs `raysearch.search`.

    None selects an option's default, except that without `out` no run directory is kept.

    Args:
        **options

    Attributes:
        detector_: The exported `Detector`.
        best_params_: The best single configuration.
        summary_: The content of summary.json.
        trials_: The content of trials.parquet.
        classes_: The normal label, then the attack label, if `y` has two. Otherwise 0 and 1.

    Example:
        >>> search = raysearch.DetectorSearch(trials=16).fit(X_train, y_train)
        >>> roc_auc_score(y_test, search.decision_function(X_test))
    """

    def __init__(
        self,
        *,
        model: str | None = None,
        space: Any = None,
        depth: Any = None,
        width: Any = None,
        objective: str | None = None,
        max_fpr: float | None = None,
        epochs: int | None = None,
        seeds: int | None = None,
        folds: int | None = None,
        time: Any = None,
        concurrency: int | None = None,
        cpus: int | None = None,
        gpus_per_trial: float | None = None,
        address: str | None = None,
        precision: str | None = None,
        out: Any = None,
        callbacks: Any = None,
        quiet: bool = True,
        trials: int | None = None,
        sampler: Any = None,
        pruner: Any = None,
        data_dir: Any = None,
        label: str | None = None,
        normal: Any = None,
        ignore_label: Any = None,
        rename: Any = None,
        test: Any = None,
        holdout: Any = None,
        drop: Any = None,
        keep: Any = None,
        time_column: str | None = None,
        time_format: str | None = None,
        group_column: str | None = None,
        device: str | None = None,
        decimal: str | None = None,
        seed: int | None = None,
    ) -> None:
        self.model = model
        self.space = space
        self.depth = depth
        self.width = width
        self.objective = objective
        self.max_fpr = max_fpr
        self.epochs = epochs
        self.seeds = seeds
        self.folds = folds
        self.time = time
        self.concurrency = concurrency
        self.cpus = cpus
        self.gpus_per_trial = gpus_per_trial
        self.address = address
        self.precision = precision
        self.out = out
        self.callbacks = callbacks
        self.quiet = quiet
        self.trials = trials
        self.sampler = sampler
        self.pruner = pruner
        self.data_dir = data_dir
        self.label = label
        self.normal = normal
        self.ignore_label = ignore_label
        self.rename = rename
        self.test = test
        self.holdout = holdout
        self.drop = drop
        self.keep = keep
        self.time_column = time_column
        self.time_format = time_format
        self.group_column = group_column
        self.device = device
        self.decimal = decimal
        self.seed = seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search for a detector.

        Args:
            X: A table or a (rows, columns) array. It may have text, missing and infinite values.
            y: Each row's label: 0 and 1, or names of normal traffic and of attack types. Without
                it, labels are taken from a label column of `X`, or else all rows count as normal.

        Returns:
            The estimator.
        """
        data = self._validate_table(X, reset=True)
        if y is not None:
            check_classification_targets(y := column_or_1d(y, warn=True))
        with nullcontext(self.out) if self.out else tempfile.TemporaryDirectory() as directory:
            options = self.get_params(deep=False) | {"out": directory}
            result = api.search(data if y is None else (data, y), **options)
            self.detector_, self.trials_ = result.detector, result.trials
        self.summary_ = result.summary
        self.best_params_ = self.summary_["best"]["config"]
        labels = np.unique([] if y is None else y)
        is_attack = self._mask_attacks(labels)
        is_binary = sorted(is_attack) == [False, True]
        self.classes_ = labels[is_attack.argsort()] if is_binary else np.array([0, 1])
        if len(labels) == 2 and is_attack.tolist() == [True, False]:
            warn(
                f"scikit-learn's ROC AUC treats the greater label, {labels.tolist()[1]!r}, as the "
                "positive one, so it would be inverted. Pass y with 0 for normal and 1 for attack."
            )
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return each row's score minus the threshold: positive for an attack."""
        check_is_fitted(self)
        stream = PredictionStream(
            self.detector_, self._validate_table(X, reset=False), DataOptions()
        )
        score = np.concatenate([predictions.score for _, predictions in stream.iter_scores()])
        emit_warnings(stream.stats.to_dict())
        return score - self.detector_.threshold

    def predict(self, X: Any) -> NDArray:
        """Return `classes_[1]` for each row that raises an alert, else `classes_[0]`."""
        is_alert = self.decision_function(X) > 0
        return self.classes_[is_alert.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of attack against normal. `y` has labels as for `fit`."""
        is_alert = self.decision_function(X) > 0
        labels, codes = np.unique_inverse(column_or_1d(y))
        return accuracy_score(
            self._mask_attacks(labels)[codes], is_alert, sample_weight=sample_weight
        )

    def _mask_attacks(self, labels: NDArray) -> NDArray[np.bool_]:
        labelling = self.detector_.schema.labelling
        return np.array([classify_label(str(label), labelling) != NORMAL for label in labels], bool)

    def _validate_table(self, X: Any, reset: bool) -> Any:
        """Check the columns against those of `fit`, and name an array's."""
        if hasattr(X, "columns"):
            X = validate_data(self, X, reset=reset, skip_check_array=True)
            if hasattr(self, "feature_names_in_"):
                return X
        X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", generate_names(X.shape[1]))
        return pd.DataFrame(X, columns=names)
