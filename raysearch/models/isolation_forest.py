"""An isolation forest (Liu, Ting and Zhou, 2008) that grows all its trees level by level.

The settings are scikit-learn's defaults. Its per-tree overhead, and its import, would take a
quarter of a short run.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from raysearch.engine.batching import as_tensor
from raysearch.engine.kernels.tree_traversal import Forest

TREE_COUNT, SAMPLE_SIZE = 100, 256
CANDIDATE_COUNTS = (2, 16, math.inf)
"""A node tries this many random inputs in turn, until one varies among its rows."""
MAX_GATHERED_CELLS = 10_000_000


def fit_forest(x: NDArray, seed: int) -> Callable[[NDArray], NDArray]:
    """Return a function from (rows, inputs) to anomaly scores (rows,) between 0 and 1."""
    rng, sample_size = np.random.default_rng(seed), min(SAMPLE_SIZE, len(x))
    max_depth = math.ceil(math.log2(max(sample_size, 2)))
    # Node n has the children 2n + TREE_COUNT and 2n + TREE_COUNT + 1. The roots come first.
    node_count = TREE_COUNT * (2 ** (max_depth + 1) - 1)
    inputs, thresholds = np.zeros(node_count, np.uint32), np.zeros(node_count)
    children = np.arange(node_count, dtype=np.uint32).repeat(2).reshape(-1, 2)
    path_lengths = np.zeros(node_count, np.float32)
    chunk_count = math.ceil(TREE_COUNT * sample_size * x.shape[1] / MAX_GATHERED_CELLS)
    for roots in np.array_split(np.arange(TREE_COUNT), min(chunk_count, TREE_COUNT)):
        rows = np.concatenate([rng.choice(len(x), sample_size, replace=False) for _ in roots])
        row_nodes = roots.repeat(sample_size)
        for depth in range(max_depth + 1):
            nodes, sizes = np.unique(row_nodes, return_counts=True)
            path_lengths[nodes] = depth + _compute_mean_path_length(sizes)
            if depth == max_depth:
                break
            inputs[nodes], thresholds[nodes] = _draw_splits(x, rows, sizes, rng)
            inner = nodes[np.isfinite(thresholds[nodes])]
            children[inner] = 2 * inner[:, None] + [TREE_COUNT, TREE_COUNT + 1]
            is_inner = np.isfinite(thresholds[row_nodes])
            rows, row_nodes = rows[is_inner], row_nodes[is_inner]
            is_right = x[rows, inputs[row_nodes]] > thresholds[row_nodes]
            order = np.argsort(row_nodes := 2 * row_nodes + TREE_COUNT + is_right)
            rows, row_nodes = rows[order], row_nodes[order]
    forest = Forest(max_depth, np.arange(TREE_COUNT), inputs, thresholds, children, path_lengths)
    scale = TREE_COUNT * max(_compute_mean_path_length(np.array(sample_size)).item(), 1)
    return lambda rows: np.exp2(forest.sum_leaf_values(as_tensor(rows)).numpy() / -scale)


def _draw_splits(
    x: NDArray, rows: NDArray, sizes: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return each node's input and threshold, which is infinite if its rows are all equal.

    `rows` holds the rows of one node after another, and `sizes` their counts.
    """
    inputs, thresholds = np.zeros(len(sizes), int), np.full(len(sizes), np.inf)
    for count in CANDIDATE_COUNTS:
        is_pending = np.isinf(thresholds) & (sizes > 1)
        if not len(pending := np.flatnonzero(is_pending)):
            break
        if count < x.shape[1]:
            candidates = rng.integers(x.shape[1], size=(len(pending), int(count)))
        else:
            candidates = rng.permuted(np.tile(np.arange(x.shape[1]), (len(pending), 1)), axis=1)
        values = x[rows[is_pending.repeat(sizes), None], candidates.repeat(sizes[pending], 0)]
        starts = sizes[pending].cumsum() - sizes[pending]
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        first = np.arange(len(pending)), (low < high).argmax(1)
        low, high, inputs[pending] = low[first], high[first], candidates[first]
        thresholds[pending] = np.where(low < high, rng.uniform(low, high), np.inf)
    return inputs, thresholds


def _compute_mean_path_length(sizes: NDArray) -> NDArray:
    """Return the mean depth of a failed search in a binary search tree with `sizes` keys."""
    estimate = 2 * (np.log(np.maximum(sizes - 1, 1)) + np.euler_gamma - (sizes - 1) / sizes)
    return np.where(sizes > 2, estimate, sizes - 1)
