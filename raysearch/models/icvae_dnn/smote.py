"""SMOTE and ADASYN, from imbalanced-learn."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from imblearn.over_sampling import ADASYN, SMOTE
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from raysearch.engine.batching import as_tensor
from raysearch.models.icvae_dnn.class_balance import TrainingRows
from raysearch.models.icvae_dnn.rng import Stream, derive_seed

NEIGHBOUR_COUNT = 5
MAX_CACHED_SEARCHES = 256

_search_cache: dict[bytes, Any] = {}


class CachedNearestNeighbours(NearestNeighbors):
    """Caches the search, which is most of the cost and is the same for every seed and trial."""

    def fit(self, X: NDArray, y: None = None) -> Self:
        self.digest_ = _compute_digest(X)
        return super().fit(X)

    def kneighbors(self, X: NDArray, **options: Any) -> Any:
        key = self.digest_ + _compute_digest(X) + repr((self.n_neighbors, options)).encode()
        if key not in _search_cache:
            if len(_search_cache) == MAX_CACHED_SEARCHES:
                del _search_cache[next(iter(_search_cache))]
            _search_cache[key] = super().kneighbors(X, **options)
        return _search_cache[key]


def _compute_digest(x: NDArray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(x).data).digest()


def interpolate_rows(method: str, rows: TrainingRows, seed_key: Sequence[int]) -> list[Tensor]:
    """Return each class's new (rows, inputs). ADASYN rounds, so its counts are approximate."""
    x, classes = rows.x.cpu().numpy(), rows.classes.cpu().numpy()
    by_class = []
    for label, (count, target) in enumerate(zip(rows.counts, rows.target_counts, strict=True)):
        new = x[:0]
        if target and count > 1:
            seed = derive_seed([*seed_key, Stream.OVERSAMPLING, label])
            options = {"sampling_strategy": {label: count + target}, "random_state": seed}
            neighbours = CachedNearestNeighbours(n_neighbors=min(NEIGHBOUR_COUNT + 1, count))
            if method == "smote":
                new = SMOTE(k_neighbors=neighbours, **options).fit_resample(x, classes)[0][len(x) :]
            else:
                new = _run_adasyn(ADASYN(n_neighbors=neighbours, **options), x, classes)
        by_class.append(as_tensor(new[:target].copy(), str(rows.x.device)))
    return by_class


def _run_adasyn(sampler: ADASYN, x: NDArray, classes: NDArray) -> NDArray:
    try:
        return sampler.fit_resample(x, classes)[0][len(x) :]
    except (RuntimeError, ValueError):
        # No row borders another class, or all row counts round to 0.
        return x[:0]
