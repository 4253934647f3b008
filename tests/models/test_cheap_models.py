"""The members of a detector that are not networks, and the search for separated rows."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from raysearch.models.boosted_trees import (
    BoostedTreeScorer,
    convert_trees,
    fit_boosted_trees,
    fit_booster,
)
from raysearch.models.neighbours import NeighbourScorer, fit_neighbours
from raysearch.models.outliers import find_separated_rows


def generate_rows(row_count, seed=0):
    """Six inputs with two latent factors."""
    rng, loadings = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 6))
    x = rng.normal(size=(row_count, 2)) @ loadings + 0.2 * rng.normal(size=(row_count, 6))
    return x.astype(np.float32)


@pytest.fixture(scope="module")
def boosting():
    x = np.random.default_rng(0).normal(size=(3000, 6)).round(2).astype(np.float32)
    is_attack = (x[:, 0] + x[:, 1] > 0.5) ^ (np.arange(3000) % 9 == 0)
    return x, fit_booster(x, is_attack, 0)


def test_converted_trees_score_as_lightgbm_does(boosting):
    train, model = boosting
    scorer = BoostedTreeScorer([convert_trees(model, train)], 6)
    x = np.r_[train, np.random.default_rng(1).permuted(train[:77], axis=0)]
    expected = model.predict(x, raw_score=True)
    np.testing.assert_allclose(scorer.score(torch.from_numpy(x)).values[0], expected, atol=1e-5)
    attribution = scorer.compute_attribution(torch.from_numpy(x))
    mean_score = model.predict(train, raw_score=True).mean()
    np.testing.assert_allclose(attribution.sum(1), expected - mean_score, atol=1e-4)
    assert set(attribution.abs().mean(0).topk(2).indices.tolist()) == {0, 1}


def test_rounding_of_inputs_does_not_change_tree_scores(boosting):
    x, scorer = boosting[0], BoostedTreeScorer([convert_trees(*boosting[::-1])], 6)
    down, up = (torch.from_numpy(np.nextafter(x, x + step)) for step in (-1, 1))
    assert torch.equal(scorer.score(down).values, scorer.score(up).values)


@pytest.mark.parametrize("attack_value", [-10, 1e-6, 3])
def test_trees_split_midway_between_zero_and_the_next_value(attack_value):
    is_attack = np.arange(400) % 4 == 0
    x = (attack_value * is_attack[:, None]).astype(np.float32)
    scorer = BoostedTreeScorer([fit_boosted_trees(x, is_attack, 2**32 - 1)], 1)
    probes = attack_value * torch.tensor([[-0.4], [0], [0.4], [0.6], [1], [2]])
    assert (scorer.score(probes).values[0] > 0).tolist() == [False] * 3 + [True] * 3


def test_trees_without_a_split_score_the_log_odds_of_the_labels():
    x, is_attack = generate_rows(12), np.arange(12) < 3
    scorer = BoostedTreeScorer([fit_boosted_trees(x, is_attack, 0)], 6)
    np.testing.assert_allclose(scorer.score(torch.from_numpy(x)).values, np.log(3 / 9), rtol=1e-5)


@pytest.mark.parametrize("name", ["roots", "inputs", "children"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_tree_with_index_out_of_range_is_refused(boosting, name, index):
    trees = convert_trees(*boosting[::-1])
    trees[name][0] = index
    with pytest.raises(ValueError, match="a tree refers to"):
        BoostedTreeScorer([trees], 6)


@pytest.mark.parametrize("seed", range(3))
def test_centroids_are_no_training_rows_and_score_by_distance(seed):
    train, x = generate_rows(400, seed), generate_rows(600, 5)
    train[:3] += [[30], [60], [90]]  # Isolated rows would be clusters of one.
    train = np.r_[train, train[:50], train[:50], train[:50]]
    model = fit_neighbours(torch.from_numpy(train), seed)
    assert cdist(model["centroids"], train).min() > 1e-3
    expected = cdist(x, model["centroids"], "sqeuclidean").min(1) / 6
    actual = NeighbourScorer([model]).score(torch.from_numpy(x)).values[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_few_distinct_rows_give_no_centroids():
    assert fit_neighbours(torch.from_numpy(generate_rows(3)).repeat(100, 1), 0) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shifted_count", "expected_count"), [(0, 0), (30, 30), (300, 0)])
def test_only_a_small_distant_group_is_separated(seed, shifted_count, expected_count):
    x = generate_rows(3000, seed)
    x[:shifted_count, :2] += [4, -4]
    assert np.flatnonzero(find_separated_rows(x)).tolist() == list(range(expected_count))
