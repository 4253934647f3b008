"""Compiled evaluation of small decision trees.

Every split is applied to a vector of rows, and moves those that are at its node. For trees of
a few dozen leaves, that is faster than following each row's own path.
"""

import numpy as np
import torch
from llvmlite.ir import IRBuilder, Value
from numpy.typing import NDArray
from torch import Tensor

from raysearch.engine.batching import iterate_chunks
from raysearch.engine.kernels.native import compile_native, get_address
from raysearch.engine.kernels.vectors import INT64, VECTOR_UNIT, VectorBuilder

BLOCK_ROWS = 4 * VECTOR_UNIT.lane_count
"""Rows that are evaluated together. The chunk size of `iterate_chunks` is a multiple of it."""
SPLIT_FIELD_COUNT = 6


class Forest:
    """Trees of at most `max_depth` splits on a path. A leaf is its own child.

    The arrays hold the roots' indices, and for each node its input, threshold, two children and
    value. The compiled loops do not check that the inputs exist.
    """

    def __init__(
        self,
        max_depth: int,
        roots: NDArray,
        inputs: NDArray,
        thresholds: NDArray,
        children: NDArray,
        values: NDArray,
    ) -> None:
        # An fp32 input exceeds a threshold exactly if it exceeds the threshold rounded down.
        with np.errstate(over="ignore"):
            rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        trees, nodes = _list_splits(roots, children, max_depth)
        splits = np.c_[nodes, rounded[nodes], children[nodes], values[children[nodes]]]
        starts = trees.searchsorted(np.arange(len(roots) + 1))
        floats, integers = (np.c_[roots, values[roots]], splits), (starts, inputs[nodes])
        self._tables = [torch.from_numpy(np.ascontiguousarray(a, np.float32)) for a in floats]
        self._tables += [torch.from_numpy(array.astype(np.int32)) for array in integers]

    def sum_leaf_values(self, x: Tensor) -> Tensor:
        """(rows, inputs) -> (rows,)."""
        return self._evaluate(x, by_input=False)[:, 0]

    def sum_value_changes(self, x: Tensor) -> Tensor:
        """(rows, inputs) -> (rows, inputs): the change of node value at each input's splits."""
        return self._evaluate(x, by_input=True)

    def _evaluate(self, x: Tensor, by_input: bool) -> Tensor:
        kernel, results = compile_native(_emit_forest, by_input).ctypes, []
        tables = *map(get_address, self._tables), len(self._tables[0])
        for chunk, row_count in iterate_chunks(x.float()):
            out = chunk.new_zeros(chunk.shape[1] if by_input else 1, chunk.shape[2])
            kernel(get_address(out), get_address(chunk), chunk.shape[2], row_count, *tables)
            results.append(out.T[:row_count])
        return torch.cat(results)


def _list_splits(roots: NDArray, children: NDArray, max_depth: int) -> NDArray:
    """Return (2, splits): each inner node's tree and index, by tree, with parents first."""
    level, levels = np.stack([np.arange(len(roots)), roots]), []
    for _ in range(max_depth):
        levels.append(level := level[:, children[level[1], 0] != level[1]])
        level = np.stack([level[0].repeat(2), children[level[1]].ravel()])
    splits = np.hstack(levels)
    return splits[:, splits[0].argsort(kind="stable")]


def _emit_forest(
    by_input: bool,
    builder: IRBuilder,
    out: Value,
    x: Value,
    stride: Value,
    row_count: Value,
    roots: Value,
    splits: Value,
    starts: Value,
    inputs: Value,
    tree_count: Value,
) -> None:
    """Add to `out`, which is (inputs, stride) like `x` if `by_input`, and otherwise one row."""
    vectors = VectorBuilder(builder, BLOCK_ROWS)

    def add_to_out(term: Value, *offset: object) -> None:
        vectors.store(builder.fadd(vectors.load(out, *offset), term), out, *offset)

    with (
        vectors.loop(INT64(0), vectors.add_terms(row_count, BLOCK_ROWS - 1), BLOCK_ROWS) as row,
        vectors.loop(INT64(0), tree_count) as tree,
    ):
        # Each row's current node, and that node's value.
        state = [vectors.create_variable(vectors.broadcast(roots, (tree, 2), i)) for i in (0, 1)]
        with vectors.loop(*(vectors.load_integer(starts, tree, i) for i in (0, 1))) as split:
            node, threshold, left, right, left_value, right_value = (
                vectors.broadcast(splits, (split, SPLIT_FIELD_COUNT), field)
                for field in range(SPLIT_FIELD_COUNT)
            )
            offset = (vectors.load_integer(inputs, split), stride), row
            current, value = map(builder.load, state)
            is_here = builder.fcmp_ordered("==", current, node)
            is_right = builder.fcmp_ordered(">", vectors.load(x, *offset), threshold)
            child = builder.select(is_right, right, left)
            child_value = builder.select(is_right, right_value, left_value)
            builder.store(builder.select(is_here, child, current), state[0])
            builder.store(new_value := builder.select(is_here, child_value, value), state[1])
            if by_input:
                add_to_out(builder.fsub(new_value, value), *offset)
        if not by_input:
            add_to_out(builder.load(state[1]), row)
