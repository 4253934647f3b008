"""The paper's comparison models, and gradient boosting, from scikit-learn."""

import warnings
from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import BernoulliRBM, MLPClassifier
from sklearn.svm import SVC

from raysearch.models.base import EncodedSplit
from results.icvae_dnn_seeds import RowScores

Baseline = Callable[[EncodedSplit, int, NDArray], RowScores]
"""(training rows, seed, rows to score) -> their scores."""

MAX_SVM_ROWS = 13_000
"""The SVM's fitting and scoring times grow with its row count, so it trains on an even sample."""
DBN_WIDTHS, DBN_EPOCHS = (80, 40, 20, 10), 20


def _score_rows(model: ClassifierMixin, x: NDArray) -> RowScores:
    probabilities = model.predict_proba(x).astype(float).clip(min=1e-300)
    log_odds = np.log(probabilities[:, 1:].sum(1)) - np.log(probabilities[:, 0])
    return RowScores(log_odds, model.classes_[1:][probabilities[:, 1:].argmax(1)])


def run_knn(train: EncodedSplit, seed: int, x: NDArray) -> RowScores:
    return _score_rows(KNeighborsClassifier().fit(train.x, train.classes), x)


def run_naive_bayes(train: EncodedSplit, seed: int, x: NDArray) -> RowScores:
    return _score_rows(MultinomialNB().fit(train.x, train.classes), x.clip(min=0).astype(float))


def run_random_forest(train: EncodedSplit, seed: int, x: NDArray) -> RowScores:
    return _score_rows(RandomForestClassifier(random_state=seed).fit(train.x, train.classes), x)


def run_gradient_boosting(train: EncodedSplit, seed: int, x: NDArray) -> RowScores:
    # Without some L2, the leaves of a class with a dozen rows make the fit diverge.
    model = HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False)
    return _score_rows(model.fit(train.x, train.classes), x)


def run_svm(train: EncodedSplit, seed: int, x: NDArray) -> RowScores:
    """The score is the widest margin of any attack class against normal."""
    sample = np.linspace(0, len(train.x) - 1, min(MAX_SVM_ROWS, len(train.x))).astype(int)
    model = SVC(decision_function_shape="ovo").fit(train.x[sample], train.classes[sample])
    margins, class_count = model.decision_function(x), len(model.classes_)
    first, second = np.array(list(combinations(range(class_count), 2))).T
    pair_predictions = np.where(margins > 0, first, second)
    votes = (pair_predictions[:, :, None] == np.arange(1, class_count)).sum(1)
    return RowScores(-margins[:, first == 0].min(1), model.classes_[1:][votes.argmax(1)])


def run_dbn(train: EncodedSplit, seed: int, x: NDArray) -> RowScores:
    """Stacked RBMs initialise the hidden layers of a sigmoid network, which is then fine-tuned."""
    options = {"batch_size": 256, "learning_rate_init": 5e-3, "random_state": seed}
    model = MLPClassifier(DBN_WIDTHS, "logistic", **options)
    model.partial_fit(train.x[:256], train.classes[:256], classes=np.unique(train.classes))
    activations = train.x
    for weight, bias in zip(model.coefs_[:-1], model.intercepts_[:-1], strict=True):
        rbm = BernoulliRBM(len(bias), batch_size=64, n_iter=5, random_state=seed)
        activations = rbm.fit_transform(activations)
        weight[:], bias[:] = rbm.components_.T, rbm.intercept_hidden_
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for _ in range(DBN_EPOCHS):
            model.partial_fit(train.x, train.classes)
    return _score_rows(model, x)


BASELINES: dict[str, tuple[Baseline, int]] = {
    "KNN": (run_knn, 1),
    "MultinomialNB": (run_naive_bayes, 1),
    "RF": (run_random_forest, 3),
    "SVM": (run_svm, 1),
    "DBN": (run_dbn, 3),
    "Gradient boosting": (run_gradient_boosting, 1),
}
"""Each with its seed count, which is 1 for a deterministic model."""
