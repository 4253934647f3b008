"""Gradient-boosted trees: fitted by LightGBM, and stored and scored as plain tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.imports import skip_optional_import
from raysearch.models.base import Scores, Tensors

TREE_COUNT, MAX_DEPTH = 100, 8
MAX_TOTAL_BINS, BIN_RANGE = 1 << 16, (31, 255)
"""A split searches every bin of every input, so the inputs of wide data get fewer bins each."""


def fit_booster(x: NDArray, is_attack: NDArray, seed: int) -> Any:
    """Fit on one thread: on a busy machine, OpenMP's threads take tens of times as long."""
    with skip_optional_import("sklearn"):
        import lightgbm

    bin_count = int(np.clip(MAX_TOTAL_BINS // x.shape[1], *BIN_RANGE))
    settings = {"objective": "binary", "max_depth": MAX_DEPTH, "max_bin": bin_count}
    settings |= {"seed": seed % 2**31, "deterministic": True, "force_row_wise": True}
    settings |= {"num_threads": 1, "verbosity": -1}
    return lightgbm.train(settings, lightgbm.Dataset(x, is_attack), TREE_COUNT)


def fit_boosted_trees(x: NDArray, is_attack: NDArray[np.bool_], seed: int) -> Tensors:
    return convert_trees(fit_booster(x, is_attack, seed), x)


def convert_trees(booster: Any, x: NDArray) -> Tensors:
    """Return the nodes of all trees of a binary `lightgbm.Booster` that was fitted to `x`."""
    nodes: list[dict] = []

    def add_subtree(node: dict) -> dict:
        """A leaf is its own child. An inner node's value is the mean over its training rows."""
        node["index"] = len(nodes)
        nodes.append(node)
        if "leaf_value" in node:
            node |= {"value": node["leaf_value"], "children": [node["index"]] * 2}
            node |= {"count": node["leaf_count"], "split_feature": 0, "threshold": 0.0}
        else:
            left, right = add_subtree(node["left_child"]), add_subtree(node["right_child"])
            node["children"] = [left["index"], right["index"]]
            node["count"] = left["count"] + right["count"]
            node["value"] = sum(n["value"] * n["count"] for n in (left, right)) / node["count"]
        return node

    trees = booster.dump_model()["tree_info"]
    roots = np.array([add_subtree(tree["tree_structure"])["index"] for tree in trees])
    inputs, children, thresholds, values = (
        np.array([node[name] for node in nodes])
        for name in ("split_feature", "children", "threshold", "value")
    )
    is_split = children[:, 0] != children[:, 1]
    for column in np.unique(inputs[is_split]):
        mask = is_split & (inputs == column)
        thresholds[mask] = _centre_thresholds(thresholds[mask], x[:, column])
    indices = {"roots": roots, "inputs": inputs, "children": children}
    return {name: torch.from_numpy(array.astype(np.int32)) for name, array in indices.items()} | {
        "thresholds": torch.from_numpy(thresholds),
        "values": torch.from_numpy(values.astype(np.float32)),
    }


def _centre_thresholds(thresholds: NDArray, column: NDArray) -> NDArray:
    """Move each threshold midway between the values of `column` that it separates.

    LightGBM splits right beside 0, where another CPU's rounding could move a frequent value.
    """
    values = np.unique(column).astype(float)
    above = values.searchsorted(thresholds, "right").clip(1, len(values) - 1)
    return (values[above - 1] + values[above]) / 2


class BoostedTreeScorer:
    """Scores a row by its log-odds of attack."""

    def __init__(self, models: Sequence[Tensors], input_count: int) -> None:
        # Importing numba takes half a second, which a detector without trees may not need.
        from raysearch.engine.kernels.tree_traversal import Forest

        (model,) = models
        roots, inputs, children = (
            model[name].numpy().astype(np.uint32) for name in ("roots", "inputs", "children")
        )
        thresholds, values = model["thresholds"].numpy(), model["values"].numpy()
        shapes = {inputs.shape, thresholds.shape, values.shape, children[:, 1].shape}
        if len(shapes) > 1 or max(roots.max(), children.max()) >= len(values):
            raise ValueError("a tree refers to a node that does not exist")
        if inputs.max() >= input_count:
            raise ValueError(f"a tree refers to input {inputs.max()} of {input_count}")
        self._forest = Forest(MAX_DEPTH, roots, inputs, thresholds, children, values)

    def score(self, x: Tensor) -> Scores:
        return Scores(self._forest.sum_leaf_values(x)[None])

    def compute_attribution(self, x: Tensor) -> Tensor:
        return self._forest.sum_value_changes(x)
