"""`Forest` against following each row's path in Python, on random trees."""

import numpy as np
import pytest
import torch

from raysearch.engine.kernels.tree_traversal import Forest


@pytest.mark.parametrize("seed", range(6))
def test_leaf_values_and_changes_match_those_on_each_rows_path(seed):
    rng, tree_count, max_depth, input_count = np.random.default_rng(seed), 1 + seed, 4, 3 + seed
    nodes = np.arange(tree_count * (2 ** (max_depth + 1) - 1))
    children = 2 * nodes[:, None] + [tree_count, tree_count + 1]
    is_leaf = (children[:, 1] >= len(nodes)) | (rng.random(len(nodes)) < 0.2)
    children[is_leaf] = nodes[is_leaf, None]
    inputs, values = rng.integers(input_count, size=len(nodes)), rng.random(len(nodes), np.float32)
    # Many inputs equal a threshold's fp32 rounding, which may be on either side of the threshold.
    thresholds = rng.integers(10, size=len(nodes)) / 10
    x = (rng.integers(10, size=(1 + 131 * seed, input_count)) / 10).astype(np.float32)

    totals, changes = np.zeros(len(x)), np.zeros(x.shape)
    for row, node in np.ndindex(len(x), tree_count):
        while not is_leaf[node]:
            child = children[node, int(x[row, inputs[node]] > thresholds[node])]
            changes[row, inputs[node]] += values[child] - values[node]
            node = child
        totals[row] += values[node]

    forest = Forest(max_depth, nodes[:tree_count], inputs, thresholds, children, values)
    np.testing.assert_allclose(forest.sum_leaf_values(torch.from_numpy(x)), totals, atol=1e-5)
    np.testing.assert_allclose(forest.sum_value_changes(torch.from_numpy(x)), changes, atol=1e-5)
