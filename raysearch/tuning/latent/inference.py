"""Condition each component of the prior on trials, for every pair of scales at once.

The curve's level has a flat prior, so only contrasts between the observed means inform its shape.
One eigendecomposition of the contrasts' covariance serves every amplitude and noise.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raysearch.models.base import Config
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.latent.prior import LOG_NOISE, LOG_RATIO, Component, CurvePrior

_NOISE_VARIANCE = np.exp(2 * LOG_NOISE)
_AMPLITUDE = np.exp(LOG_NOISE + LOG_RATIO)[:, None]


@dataclass(frozen=True, eq=False)
class Observations:
    """The sufficient statistics of the trials of a grid's observed configurations."""

    grid: LatentGrid
    indices: list[int]
    counts: NDArray
    means: NDArray
    variances: NDArray

    @classmethod
    def from_values(cls, grid: LatentGrid, values: Mapping[Config, Sequence[float]]) -> Self:
        statistics = (np.array([*map(f, values.values())], float) for f in (len, np.mean, np.var))
        return cls(grid, [grid.indices[config] for config in values], *statistics)

    def condition_prior(self, prior: CurvePrior) -> list[ConditionedComponent]:
        log_priors = prior.compute_log_weights(np.median(self.means) if self.indices else 0)
        return [ConditionedComponent(self, c, log_priors) for c in prior.iter_components(self.grid)]


class ConditionedComponent:
    """`log_evidence` is the likelihood of the observations, up to a constant."""

    def __init__(self, observed: Observations, component: Component, log_priors: NDArray) -> None:
        self._observed, self._component, indices = observed, component, observed.indices
        noise_factors = component.noise_factors[indices]
        self._precisions = observed.counts / noise_factors
        # (observed, contrasts): each column sums to zero, and has unit noise.
        roots = np.sqrt(self._precisions)[:, None]
        contrasts = roots * np.linalg.qr(roots, "complete").Q[:, 1:]
        covariance = contrasts.T @ component.covariance[indices][:, indices] @ contrasts
        eigenvalues, vectors = np.linalg.eigh(covariance)
        self._contrasts = contrasts @ vectors
        # (scales, contrasts)
        self._variances = _AMPLITUDE**2 * eigenvalues.clip(0) + _NOISE_VARIANCE[:, None]
        self._residuals = (observed.means - _AMPLITUDE * component.mean[indices]) @ self._contrasts

        deviance = (np.log(self._variances) + self._residuals**2 / self._variances).sum(1)
        deviance += 2 * (observed.counts - 1).sum() * LOG_NOISE
        deviance += self._precisions @ observed.variances / _NOISE_VARIANCE
        deviance += observed.counts @ np.log(noise_factors) + np.log(self._precisions.sum() or 1)
        log_weights = log_priors - deviance / 2
        weights = np.exp(log_weights - log_weights.max())
        self._weights = weights / weights.sum()
        self.log_evidence = log_weights.max() + np.log(weights.sum())

    def compute_moments(self) -> tuple[NDArray, NDArray, NDArray]:
        """Return the curve's mean and covariance, and the noise variances, over the scales."""
        component, weights, indices = self._component, self._weights, self._observed.indices
        # The curve relative to its mean over the trials or, before any, over the grid.
        shares = 1 / component.noise_factors
        if indices:
            shares = np.bincount(indices, self._precisions, len(shares))
        shares /= shares.sum()
        shape = component.mean - shares @ component.mean
        kernel = component.covariance - shares @ component.covariance
        kernel -= (kernel @ shares)[:, None]

        loadings = kernel[:, indices] @ self._contrasts  # (configs, contrasts)
        updates = (_AMPLITUDE**2 * self._residuals / self._variances) @ loadings.T
        curves = shares[indices] @ self._observed.means + _AMPLITUDE * shape + updates
        deviations, noise_variance = curves - weights @ curves, weights @ _NOISE_VARIANCE
        covariance = (weights @ _AMPLITUDE**2) * kernel + (deviations.T * weights) @ deviations
        covariance -= (loadings * (weights @ (_AMPLITUDE**4 / self._variances))) @ loadings.T
        covariance += noise_variance / self._precisions.sum() if indices else 0
        return weights @ curves, covariance, noise_variance * component.noise_factors
