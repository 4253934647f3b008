"""The posterior of each configuration's mean objective, and the trials to run next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raysearch.models.base import Config
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.latent.inference import Observations
from raysearch.tuning.latent.prior import DEFAULT_PRIOR, CurvePrior
from raysearch.tuning.trial import Trial, get_valued_trials, group_by_config

TOLERANCE = 0.002
"""Differences in the objective below this count as zero."""
TIE_STDS = 1.282
"""A size ties with another unless it is worse with 90% probability."""
MAX_CONTENDERS = 96
"""Sampling considers at most this many configurations."""
SAMPLE_COUNT, FANTASY_COUNT = 512, 64


@dataclass(frozen=True, eq=False)
class LatentPosterior:
    """A Gaussian with the moments of the posterior, which is a mixture of Gaussians."""

    grid: LatentGrid
    mean: NDArray
    covariance: NDArray
    noise_variances: NDArray
    """Each configuration's variance between seeds."""

    @classmethod
    def from_trials(
        cls,
        grid: LatentGrid,
        trials: Sequence[Trial],
        objective: str,
        prior: CurvePrior = DEFAULT_PRIOR,
    ) -> Self:
        groups = group_by_config(get_valued_trials(trials)).items()
        values = {c: [t.get_value(objective) for t in ts] for c, ts in groups if c in grid.indices}
        return cls.fit(grid, values, prior)

    @classmethod
    def fit(
        cls,
        grid: LatentGrid,
        values: Mapping[Config, Sequence[float]],
        prior: CurvePrior = DEFAULT_PRIOR,
    ) -> Self:
        """Condition `prior` on the `values` of each configuration's trials."""
        components = Observations.from_values(grid, values).condition_prior(prior)
        log_evidences = np.array([component.log_evidence for component in components])
        weights = np.exp(log_evidences - np.logaddexp.reduce(log_evidences))
        moments = (component.compute_moments() for component in components)
        means, covariances, noise_variances = map(np.array, zip(*moments, strict=True))
        deviations = means - weights @ means
        covariance = np.tensordot(weights, covariances, 1) + (deviations.T * weights) @ deviations
        return cls(grid, weights @ means, covariance, weights @ noise_variances)

    @property
    def std(self) -> NDArray:
        return np.sqrt(self.covariance.diagonal().clip(0))

    @property
    def is_flat(self) -> bool:
        """Whether the means differ by less than two seeds do, or than `TOLERANCE`."""
        return bool(np.ptp(self.mean) < max(np.sqrt(self.noise_variances.min()), TOLERANCE))

    def rank_configs(self, configs: Iterable[Config]) -> list[Config]:
        return sorted(configs, key=lambda config: -self.mean[self.grid.indices[config]])

    def find_ties(self, config: Config) -> list[int]:
        """Return the sizes in the structure of `config` that are not significantly worse."""
        structure, index = self.grid.get_structure(config), self.grid.indices[config]
        variance = self.covariance.diagonal()
        difference_std = np.sqrt((variance + variance[index] - 2 * self.covariance[index]).clip(0))
        is_tie = self.mean[index] - self.mean <= np.maximum(TIE_STDS * difference_std, TOLERANCE)
        return np.compress(is_tie[self.grid.get_indices(structure)], structure.sizes).tolist()

    def estimate_regret(self, config: Config) -> float:
        """Return the expected difference between the true best mean and that of `config`."""
        indices = [self.grid.indices[config], *self._select_contenders()]
        eigenvalues, vectors = np.linalg.eigh(self.covariance[np.ix_(indices, indices)])
        factor = (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T
        samples = self.mean[indices] + _sample_normal(SAMPLE_COUNT, len(indices)) @ factor
        samples = samples.clip(max=1)  # No objective exceeds it.
        return float((samples.max(1) - samples[:, 0]).mean())

    def suggest_configs(self, count: int) -> list[Config]:
        """Select trials by knowledge gradient: the expected rise of the highest posterior mean.

        Each is selected given fantasy results of the earlier ones, which diversifies the batch.
        """
        indices, selected = self._select_contenders(), []
        covariance = self.covariance[np.ix_(indices, indices)]
        fantasy_means, noise_variances = self.mean[None, indices], self.noise_variances[indices]
        for results in _sample_normal(FANTASY_COUNT, count).T:
            # (trained, updated): what one standard deviation of a result adds to each mean.
            updates = covariance / np.sqrt(covariance.diagonal() + noise_variances)[:, None]
            candidates = fantasy_means + results[:, None] * updates[:, None]
            # Where no result could change the best, the tie goes to the trial that varies most.
            gains = candidates.max(2).mean(1) + 1e-6 * updates.diagonal()
            fantasy_means = candidates[best := gains.argmax()]
            covariance -= np.outer(updates[best], updates[best])
            selected.append(self.grid.configs[indices[best]])
        return selected

    def _select_contenders(self) -> NDArray:
        """Return indices into the grid. In a large one they thin out as the upper bound falls."""
        ranked = np.argsort(-(self.mean + 2 * self.std), stable=True)
        if len(ranked) > MAX_CONTENDERS:
            ranked = ranked[np.geomspace(1, len(ranked), MAX_CONTENDERS).astype(int) - 1]
        return np.unique(ranked)


@cache
def _sample_normal(row_count: int, column_count: int) -> NDArray:
    """Return fixed antithetic samples, so that plans depend on the trials alone."""
    samples = np.random.default_rng(0).standard_normal((column_count, row_count // 2)).T
    return np.concatenate([samples, -samples])
