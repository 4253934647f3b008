"""The distance to the nearest centroid of normal rows: nearest neighbours that store no row."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raysearch.engine.batching import iterate_chunks
from raysearch.models.base import Scores, Tensors

MAX_CENTROIDS, MAX_CENTROID_CELLS = 1024, 1 << 17
"""Scoring time is proportional to the centroids times the inputs."""
MIN_CLUSTER_ROWS = 3
"""A centroid is the mean of at least this many distinct rows, so it reveals none of them."""
ITERATION_COUNT = 4


def fit_neighbours(normal: Tensor, seed: int) -> Tensors | None:
    """Cluster `normal` (rows, inputs) by k-means. Return None if it has too few distinct rows."""
    row_bytes = normal.numpy().view(f"V{normal.shape[1] * 4}")[:, 0]
    _, indices, counts = np.unique(row_bytes, return_index=True, return_counts=True)
    x, weight = normal[indices], torch.from_numpy(counts).float()
    limit = min(MAX_CENTROIDS, MAX_CENTROID_CELLS // x.shape[1], len(x) // (MIN_CLUSTER_ROWS + 1))
    if not limit:
        return None
    centroids = x[np.random.default_rng(seed).choice(len(x), limit, replace=False)]
    for _ in range(ITERATION_COUNT):
        nearest = NeighbourScorer([{"centroids": centroids}]).find_nearest(x)
        sums = torch.zeros_like(centroids).index_add_(0, nearest, x * weight[:, None])
        means = sums / nearest.bincount(weight, len(centroids))[:, None]
        centroids = means[nearest.bincount(minlength=len(centroids)) >= MIN_CLUSTER_ROWS]
    return {"centroids": centroids}


class NeighbourScorer:
    """Scores a row by its squared distance to the nearest centroid, per input."""

    def __init__(self, models: Sequence[Tensors]) -> None:
        (self._centroids,) = (model["centroids"] for model in models)
        self._offsets = self._centroids.square().sum(1) / -2

    def find_nearest(self, x: Tensor) -> Tensor:
        """(rows, inputs) -> (rows,): the index of each row's nearest centroid."""
        indices = [
            # numpy's argmax is vectorized, unlike torch's.
            torch.addmm(self._offsets, chunk[0].T, self._centroids.T)[:count].numpy().argmax(1)
            for chunk, count in iterate_chunks(x, is_row_major=True)
        ]
        return torch.from_numpy(np.concatenate(indices))

    def score(self, x: Tensor) -> Scores:
        return Scores(self.compute_attribution(x).mean(1)[None])

    def compute_attribution(self, x: Tensor) -> Tensor:
        return self._centroids[self.find_nearest(x)].sub_(x).square_()
