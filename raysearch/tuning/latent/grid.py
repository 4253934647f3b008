"""A space's configurations, grouped into structures that differ only in latent size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raysearch.models import get_family
from raysearch.models.base import Config
from raysearch.tuning.space import Space


@dataclass(frozen=True, eq=False)
class Structure:
    """Configurations that differ only in latent size, keyed by that size in ascending order."""

    configs: dict[int, Config]

    @property
    def sizes(self) -> list[int]:
        return list(self.configs)


@dataclass(frozen=True, eq=False)
class LatentGrid:
    """Every array has one element per configuration of `configs`."""

    structures: Sequence[Structure]

    @classmethod
    def from_space(cls, space: Space) -> Self:
        groups: dict[Config, dict[int, Config]] = {}
        for config in sorted(space.iter_grid(), key=lambda config: config.latent):
            groups.setdefault(config.model_copy(update={"latent": 1}), {})[config.latent] = config
        return cls([*map(Structure, groups.values())])

    @cached_property
    def configs(self) -> list[Config]:
        return [config for structure in self.structures for config in structure.configs.values()]

    @cached_property
    def indices(self) -> dict[Config, int]:
        return {config: index for index, config in enumerate(self.configs)}

    def get_structure(self, config: Config) -> Structure:
        return self._structures_by_config[config]

    @cached_property
    def _structures_by_config(self) -> dict[Config, Structure]:
        return {config: s for s in self.structures for config in s.configs.values()}

    def get_indices(self, structure: Structure) -> list[int]:
        return [self.indices[config] for config in structure.configs.values()]

    @property
    def is_classifier(self) -> bool:
        return get_family(self.configs[0].family_name).SUPERVISED

    @cached_property
    def sizes(self) -> NDArray:
        return np.array([config.latent for config in self.configs])

    @cached_property
    def positions(self) -> NDArray:
        """log(size), scaled to 0 at size 1 and to 1 at the largest size."""
        return np.log(self.sizes) / (np.log(self.sizes.max()) or 1)

    @cached_property
    def log_widths(self) -> NDArray:
        """log2(width), centred. It is 0 in a family without that parameter."""
        log_widths = np.log2([getattr(config, "width", 1) for config in self.configs])
        return log_widths - log_widths.mean()

    @cached_property
    def difference_counts(self) -> NDArray:
        """(configs, configs): in how many parameters other than size and width a pair differs."""
        dumps = [
            s.configs[s.sizes[0]].model_dump(exclude={"latent", "width"}) for s in self.structures
        ]
        counts = np.array([[len(a.items() - b.items()) for b in dumps] for a in dumps])
        size_counts = [len(structure.configs) for structure in self.structures]
        return counts.repeat(size_counts, 0).repeat(size_counts, 1)
