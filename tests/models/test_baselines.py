import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

from raysearch.models.base import EncodedSplit
from raysearch.models.baselines import fit_isolation_forest, fit_nearest_neighbours, fit_pca


@pytest.mark.parametrize("row_count", [2, 3, 900])
def test_nearest_neighbour_distance_matches_scikit_learn(row_count):
    rng = np.random.default_rng(row_count)
    normal, attacks, new = (rng.random((n, 9), np.float32) for n in (row_count, 50, 300))
    new[:2], new[2] = normal[:2], 1000
    train = EncodedSplit(np.r_[normal, attacks], np.repeat([0, 1], [row_count, 50]))
    expected = (
        NearestNeighbors(n_neighbors=min(row_count, 3)).fit(normal).kneighbors(new)[0].mean(1)
    )
    np.testing.assert_allclose(fit_nearest_neighbours(train, 0)(new), expected, rtol=1e-5)


def create_rows(kind, row_count):
    rng = np.random.default_rng(row_count)
    if kind == "sparse":
        return (rng.random((row_count, 60)) < 0.02).astype(np.float32)
    return (rng.exponential(size=(row_count, 6)) @ np.triu(np.ones((6, 6)))).astype(np.float32)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("row_count", [2, 40, 2000])
def test_isolation_forest_scores_match_scikit_learn_within_sampling_error(kind, row_count):
    normal, new = create_rows(kind, row_count), create_rows(kind, 300)
    train = EncodedSplit(normal, np.zeros(row_count, int))
    scores = np.mean([fit_isolation_forest(train, seed)(new) for seed in range(6)], 0)
    expected = -IsolationForest(n_estimators=600, random_state=0).fit(normal).score_samples(new)
    np.testing.assert_allclose(scores, expected, atol=0.03)
    assert scores.mean() == pytest.approx(expected.mean(), abs=0.005)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_pca_reconstruction_error_matches_scikit_learn(kind):
    normal, new = create_rows(kind, 2000), create_rows(kind, 300)
    model = PCA(0.95).fit(normal.astype(float))
    expected = np.square(model.inverse_transform(model.transform(new)) - new).mean(1)
    scores = fit_pca(EncodedSplit(normal, np.zeros(len(normal), int)), 0)(new)
    np.testing.assert_allclose(scores, expected, rtol=1e-2, atol=1e-6)
