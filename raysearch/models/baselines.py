"""Cheap baseline detectors, to show whether a network was worth its training cost."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from raysearch.engine.batching import as_tensor
from raysearch.models import gaussian
from raysearch.models.base import EncodedSplit, Scorer
from raysearch.models.boosted_trees import BoostedTreeScorer, fit_boosted_trees
from raysearch.models.isolation_forest import fit_forest

ScoreFunction = Callable[[NDArray], NDArray]
Baseline = Callable[[EncodedSplit, int], ScoreFunction]
"""Fits the training rows with a seed."""

PCA_VARIANCE_FRACTION = 0.95
NEIGHBOUR_COUNT = 3
MAX_NEIGHBOUR_ROWS, MAX_NEIGHBOUR_CELLS = 20_000, 1_000_000
"""Limits on the sample of normal rows in which neighbours are searched."""


def to_score_function(scorer: Scorer) -> ScoreFunction:
    return lambda x: scorer.score(as_tensor(x)).values[0].numpy()


def fit_gaussian(train: EncodedSplit, seed: int) -> ScoreFunction:
    model = gaussian.fit_gaussian(as_tensor(_get_normal_rows(train)))
    return to_score_function(gaussian.GaussianScorer([model]))


def fit_pca(train: EncodedSplit, seed: int) -> ScoreFunction:
    """Score a row by its error after projection on the leading principal components."""
    mean = (normal := _get_normal_rows(train)).mean(0, float)
    variances, components = np.linalg.eigh((centred := normal - mean).T @ centred)
    is_minor = variances.cumsum() < (1 - PCA_VARIANCE_FRACTION) * variances.sum()
    mean, minor = mean.astype(np.float32), components[:, is_minor].astype(np.float32)
    return lambda x: np.square((x - mean) @ minor).sum(1) / x.shape[1]


def fit_nearest_neighbours(train: EncodedSplit, seed: int) -> ScoreFunction:
    normal = np.random.default_rng(seed).permutation(_get_normal_rows(train))
    normal = normal[: min(MAX_NEIGHBOUR_CELLS // normal.shape[1], MAX_NEIGHBOUR_ROWS)]
    # scikit-learn's search computes in fp64, and takes three times as long.
    augmented = np.vstack([normal.T, np.square(normal).sum(1) / -2])

    def compute_distance(x: NDArray) -> NDArray:
        similarity, total = np.c_[x, np.ones_like(x[:, 0])] @ augmented, 0
        for _ in range(count := min(NEIGHBOUR_COUNT, len(normal))):
            nearest = similarity.argmax(1)
            similarity[np.arange(len(x)), nearest] = -np.inf
            total += np.linalg.norm(x - normal[nearest], axis=1)
        return np.divide(total, count)

    return lambda x: np.concatenate([*map(compute_distance, np.split(x, range(128, len(x), 128)))])


def fit_isolation_forest(train: EncodedSplit, seed: int) -> ScoreFunction:
    return fit_forest(_get_normal_rows(train), seed)


def fit_gradient_boosting(train: EncodedSplit, seed: int) -> ScoreFunction:
    trees = fit_boosted_trees(train.x, train.classes > 0, seed)
    return to_score_function(BoostedTreeScorer([trees], train.x.shape[1]))


def get_anomaly_baselines(input_count: int) -> dict[str, Baseline]:
    cubic: dict[str, Baseline] = {"Gaussian": fit_gaussian, "PCA": fit_pca}
    return (cubic if input_count <= gaussian.MAX_INPUTS else {}) | {
        "nearest neighbours": fit_nearest_neighbours,
        "isolation forest": fit_isolation_forest,
    }


def _get_normal_rows(train: EncodedSplit) -> NDArray:
    return train.x[train.classes == 0]
