"""Convert configurations to and from Optuna parameters, the unit cube and surrogate features."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from raysearch.formatting import to_scalar
from raysearch.models.base import Config
from raysearch.tuning.space import Range, Space

optuna.logging.set_verbosity(optuna.logging.WARNING)

MAX_REJECTIONS = 2000
"""After this many consecutive samples that the space excludes, it counts as empty."""

Values = Range | list[Any]


def to_distribution(values: Values) -> optuna.distributions.BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution([to_scalar(value) for value in values])
    if values.is_integer:
        return IntDistribution(int(values.low), int(values.high), log=values.is_log_scale)
    return FloatDistribution(values.low, values.high, log=values.is_log_scale)


class SpaceTransform:
    """Maps configurations to points, which hold a quantile in [0, 1] for each varied parameter.

    The allowed latent sizes depend on the widths. The latent size therefore comes last, and its
    quantile is among the allowed sizes.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.parameters = dict(sorted(space.varied_parameters.items(), key=_is_latent))
        self._limit_sizes = cache(self._compute_latent_sizes)

    def get_latent_sizes(self, config: Config) -> Values:
        """Return the latent sizes that fit the layers of `config`. The list may be empty."""
        return self._limit_sizes(config.latent_limit)

    def to_params(self, config: Config) -> dict[str, Any]:
        return {name: to_scalar(getattr(config, name)) for name in self.parameters}

    def from_params(self, params: Mapping[str, Any]) -> Config:
        varied = dict(params)
        for name, value in params.items():
            if isinstance(values := self.parameters[name], list):
                varied[name] = next(choice for choice in values if to_scalar(choice) == value)
        return self.space.build_config(varied)

    def to_config(self, point: NDArray, fixed: Mapping[str, Any] | None = None) -> Config | None:
        """Return the configuration at `point` with the `fixed` values, or None if excluded."""
        varied: dict[str, Any] = {}
        for (name, values), quantile in zip(self.parameters.items(), point.tolist(), strict=True):
            if name == "latent":
                values = self.get_latent_sizes(self.space.build_config(varied))
            if not values:
                return None
            varied[name] = (fixed or {}).get(name, _to_value(values, quantile))
        config = self.space.build_config(varied)
        return config if self.space.is_allowed(config) else None

    def to_point(self, config: Config) -> NDArray:
        allowed = {"latent": self.get_latent_sizes(config)} if "latent" in self.parameters else {}
        items = (self.parameters | allowed).items()
        return np.array([_to_quantile(values, getattr(config, name)) for name, values in items])

    def sample_config(
        self, rng: np.random.Generator, fixed: Mapping[str, Any] | None = None
    ) -> Config | None:
        """Return a random allowed configuration with the `fixed` values, or None if none exists."""
        points = (rng.random(len(self.parameters)) for _ in range(MAX_REJECTIONS))
        return next(filter(None, (self.to_config(point, fixed) for point in points)), None)

    def to_features(self, points: NDArray) -> NDArray:
        """(points, parameters) -> (points, features). Values of a parameter are at most 1 apart."""
        columns = []
        for (name, values), quantiles in zip(self.parameters.items(), points.T, strict=True):
            if isinstance(values, Range) or name == "latent":
                columns.append(quantiles[:, None])
            else:
                columns.append(_encode_choices(values)[(quantiles * len(values)).astype(int)])
        return np.hstack(columns)

    def _compute_latent_sizes(self, limit: int) -> Values:
        if not isinstance(values := self.parameters["latent"], Range):
            return sorted(size for size in values if size < limit)
        high = min(values.high, limit - 1)
        return values.model_copy(update={"high": high}) if values.low <= high else []


def _is_latent(item: tuple[str, Values]) -> bool:
    return item[0] == "latent"


def _get_scaled_bounds(values: Range) -> tuple[float, float]:
    """An integer owns the interval that rounds to it."""
    low, high = values.low - 0.5 * values.is_integer, values.high + 0.5 * values.is_integer
    return (math.log(low), math.log(high)) if values.is_log_scale else (low, high)


def _to_value(values: Values, quantile: float) -> Any:
    if not isinstance(values, Range):
        return values[int(quantile * len(values))]
    low, high = _get_scaled_bounds(values)
    value = (math.exp if values.is_log_scale else float)(low + quantile * (high - low))
    return min(max(round(value) if values.is_integer else value, values.low), values.high)


def _to_quantile(values: Values, value: Any) -> float:
    if not isinstance(values, Range):
        return (values.index(value) + 0.5) / len(values)
    low, high = _get_scaled_bounds(values)
    return ((math.log(value) if values.is_log_scale else value) - low) / (high - low)


def _encode_choices(choices: list[Any]) -> NDArray:
    """(choices, features). Numbers are encoded by their rank, and other choices one-hot."""
    if not all(isinstance(choice, int | float) for choice in choices):
        return np.eye(len(choices)) / math.sqrt(2)
    return np.argsort(np.argsort(choices))[:, None] / (len(choices) - 1)
