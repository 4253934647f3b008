"""Boosted trees as an ONNX node that compares unscaled numbers.

A threshold can equal an encoded value, so a logarithm that differs in its last bit would change
the leaf. Each threshold is therefore mapped to the largest raw value that takes the left branch.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from raysearch.data import Encoding
from raysearch.detector.onnx_export.encoding import InputEncoder, encode_numbers
from raysearch.detector.onnx_export.graph import Value, concatenate_columns
from raysearch.models.base import Tensors

_INFINITY_BITS = 0x7F800000


def score_trees(model: Tensors, encoding: Encoding, encoder: InputEncoder) -> Value:
    """Return the log-odds (rows, 1)."""
    names = "roots", "inputs", "children", "thresholds", "values"
    roots, inputs, children, thresholds, values = (model[name].numpy().copy() for name in names)
    nodes, column_count = np.arange(len(values)), len(encoding.ranges)
    is_leaf, trees = children[:, 0] == nodes, roots.searchsorted(nodes, "right") - 1
    is_numeric, missing_goes_left = (inputs < column_count) & ~is_leaf, np.zeros(len(nodes), int)

    # The node's input has three copies of the numbers: as they are, and with every infinity
    # negative or positive, because an encoding can map an infinity into the finite range.
    matrices = encoder.encode_binary_inputs(encoding)
    inputs[inputs >= column_count] += 2 * column_count
    if column_count:
        numbers, is_infinite = encoder.numbers, encoder.numbers.test("IsInf")
        copies = (numbers.replace_where(is_infinite, value) for value in (-np.inf, np.inf))
        matrices = [numbers, *copies, *matrices]
        goes_left = partial(_compare_encoded, encoding, inputs[is_numeric], thresholds[is_numeric])
        missing_goes_left[is_numeric] = goes_left(np.nan)
        copy_indices = np.select([goes_left(np.inf), ~goes_left(-np.inf)], [1, 2])
        thresholds[is_numeric] = _find_largest_floats(goes_left, int(is_numeric.sum()))
        inputs[is_numeric] += column_count * copy_indices

    local_nodes, local_children = nodes - roots[trees], children - roots[trees, None]
    local_children[is_leaf] = 0
    return concatenate_columns(matrices).apply(
        "TreeEnsembleRegressor",
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=local_nodes.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=inputs.tolist(),
        nodes_values=thresholds.tolist(),
        nodes_truenodeids=local_children[:, 0].tolist(),
        nodes_falsenodeids=local_children[:, 1].tolist(),
        nodes_missing_value_tracks_true=missing_goes_left.tolist(),
        target_treeids=trees[is_leaf].tolist(),
        target_nodeids=local_nodes[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=values[is_leaf].tolist(),
    )


def _compare_encoded(
    encoding: Encoding, columns: NDArray, thresholds: NDArray, raw: NDArray | float
) -> NDArray[np.bool_]:
    """Return for each node whether `raw`, encoded as its column, is at most its threshold."""
    nodes, numbers = np.arange(len(columns)), np.zeros((len(columns), len(encoding.ranges)), "f4")
    numbers[nodes, columns] = raw
    return encode_numbers(encoding, numbers)[nodes, columns] <= thresholds


def _find_largest_floats(predicate: Callable[[NDArray], NDArray], count: int) -> NDArray:
    """Bisect `count` monotone predicates over the finite float32 values. -inf if none holds."""

    def convert_ranks(ranks: NDArray) -> NDArray:
        return np.copysign(np.abs(ranks).astype(np.uint32).view(np.float32), ranks, dtype="f4")

    low, high = np.full(count, -_INFINITY_BITS), np.full(count, _INFINITY_BITS)
    while (is_open := high - low > 1).any():
        middle = (low + high) // 2
        holds = predicate(convert_ranks(middle))
        low, high = np.where(is_open & holds, middle, low), np.where(is_open & ~holds, middle, high)
    return convert_ranks(low)
