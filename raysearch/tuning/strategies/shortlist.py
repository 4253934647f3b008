"""Grid searches over a few latent sizes: the baselines that a search must beat."""

import numpy as np

from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.space import Space
from raysearch.tuning.strategies.grid import GridSearch


def build_fixed_size_search(space: Space, size: float) -> GridSearch:
    """Train each structure once, at its latent size nearest to `size`."""
    structures = LatentGrid.from_space(space).structures
    configs = [s.configs[min(s.sizes, key=lambda other: abs(other - size))] for s in structures]
    return GridSearch(space, configs, seed_count=1)


def build_log_spaced_search(space: Space, size_count: int, seed_count: int) -> GridSearch:
    """Train each structure at `size_count` log-spaced latent sizes."""
    structures = LatentGrid.from_space(space).structures
    configs = [s.configs[n] for s in structures for n in select_log_spaced(s.sizes, size_count)]
    return GridSearch(space, configs, seed_count)


def select_log_spaced(sizes: list[int], count: int) -> list[int]:
    """Return up to `count` distinct ones of the ascending `sizes`, with both ends."""
    count, selected = min(count, len(sizes)), list[int]()
    for target in np.geomspace(sizes[0], sizes[-1], count):
        # Candidates exceed the last selected size, and leave one size for each later target.
        candidates = sizes[: len(sizes) - count + len(selected) + 1]
        candidates = [size for size in candidates if not selected or size > selected[-1]]
        selected.append(candidates[np.abs(np.log(np.divide(candidates, target))).argmin()])
    return selected
