"""A continuous search space whose learning curves interpolate those of a stored scan."""

import zlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from raysearch.models.base import Config
from raysearch.storage.stored_scan import StoredScan
from raysearch.tuning.space import Range, Space

CONTINUOUS_PARAMETERS = {"latent": np.log, "learning_rate": np.log, "noise": np.asarray}
"""Each with the scale on which it is interpolated."""


def build_continuous_space(space: Space) -> Space:
    ranges = {n: Range(low=min(v), high=max(v)) for n, v in _get_axes(space).items()}
    ranges["noise"] = Range(low=0.0, high=ranges["noise"].high)
    return space.model_copy(update={"parameters": space.parameters | ranges, "seeds": 3})


def _get_axes(space: Space) -> dict[str, list]:
    return {name: list(space.get_values(name)) for name in CONTINUOUS_PARAMETERS}


class Surrogate:
    """A trial's curve is the interpolated mean, plus the residual of a nearby stored trial."""

    def __init__(self, scan: StoredScan) -> None:
        self.space, self._axes = build_continuous_space(scan.space), _get_axes(scan.space)
        self._grid_names = [n for n in scan.space.varied_parameters if n not in self._axes]
        self._epochs = next(iter(scan.curves.values()))[0]["epoch"]
        shape = [*map(len, self._axes.values()), scan.values.shape[1], len(self._epochs)]
        self._values: dict[tuple, NDArray] = {}
        """Categorical values -> (latent sizes, learning rates, noise levels, seeds, epochs)."""
        for config, seeds in scan.curves.items():
            index = tuple(axis.index(getattr(config, name)) for name, axis in self._axes.items())
            grid = self._values.setdefault(self._get_key(config), np.zeros(shape))
            grid[index] = [_compute_running_value(curve) for curve in seeds.values()]
        self._best_value = max(grid[..., -1].mean(-1).max() for grid in self._values.values())
        self._interpolate = lru_cache(4096)(self._interpolate_mean)

    def get_curve(self, config: Config, seed: int, start: int, end: int) -> dict[str, list]:
        """Return the evaluations after epoch `start`, up to and including `end`."""
        mean, nearest = self._interpolate(config)
        count = len(nearest)
        residual = nearest[zlib.crc32(f"{config}{seed}".encode()) % count] - nearest.mean(0)
        values = mean + residual * np.sqrt(count / (count - 1))
        is_selected = (self._epochs > start) & (self._epochs <= end)
        epochs = self._epochs[is_selected].tolist()
        return {"epoch": epochs, "auc": epochs, "mcc": values[is_selected].tolist()}

    def compute_regret(self, config: Config) -> float:
        """Return the best mean of the space, less that of `config`."""
        return self._best_value - self._interpolate(config)[0][-1]

    def _get_key(self, config: Config) -> tuple:
        return tuple(getattr(config, name) for name in self._grid_names)

    def _interpolate_mean(self, config: Config) -> tuple[NDArray, NDArray]:
        """Return the mean curve (epochs,), and the nearest grid point's curves (seeds, epochs)."""
        values = nearest = self._values[self._get_key(config)]
        for name, scale in CONTINUOUS_PARAMETERS.items():
            indices = range(len(axis := self._axes[name]))
            position = np.interp(scale(getattr(config, name)), scale(axis), indices)
            fraction = position - (low := min(int(position), len(axis) - 2))
            values = (1 - fraction) * values[low] + fraction * values[low + 1]
            nearest = nearest[round(position)]
        return values.mean(0), nearest


def _compute_running_value(curve: Mapping[str, NDArray]) -> list[float]:
    """Return, for each evaluation, the MCC at the best AUC so far."""
    return [curve["mcc"][curve["auc"][: end + 1].argmax()] for end in range(len(curve["auc"]))]
