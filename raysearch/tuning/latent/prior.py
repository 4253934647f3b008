"""The prior over the objective as a function of latent size and structure."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from raysearch.tuning.latent.grid import LatentGrid

ROUGHNESS_FACTORS = (1, 3)
"""How much faster a curve may vary than the prior's own scales: some have a narrow peak."""
COLLAPSE_FACTORS = (10, 100, 1000)
"""How much noisier a classifier may be at size 1, where its last hidden layer often dies."""
PARAMETER_CORRELATION = 0.5
"""The correlation of two curves that differ in one parameter other than the width."""
TAIL_DEGREES = 4
"""The scales have Student's t priors, since a user's recipe may be unlike every stored scan."""
MIN_HEADROOM = 0.002

LOG_NOISE, LOG_RATIO = (
    axis.ravel()
    for axis in np.meshgrid(np.log(np.geomspace(1e-4, 0.3, 32)), np.log(np.geomspace(0.1, 100, 14)))
)
"""The grid of scales: the standard deviation over seeds, and the curve's amplitude over that."""


@dataclass(frozen=True, eq=False)
class Component:
    """One Gaussian process of the prior's mixture, over a grid's configurations."""

    mean: NDArray
    """In amplitudes, like `covariance`."""
    covariance: NDArray
    noise_factors: NDArray
    """Each configuration's variance between seeds, over the curve's noise variance."""


@dataclass(frozen=True)
class CurvePrior:
    """A curve is a constant plus an amplitude times a Gaussian process over `LatentGrid.positions`.

    The defaults maximise the likelihood of the scans in results/latent.
    """

    slope: float = 0.262
    """The mean rise from size 1 to the largest size, in amplitudes."""
    slope_per_width: float = 0.186
    """What doubling the width adds to `slope`."""
    length_scale: float = 1.889
    """Of the Matérn 3/2 kernel."""
    width_std: float = 0.028
    """Doubling the width changes the curve by about √2 times this many amplitudes."""
    log_noise_mean: float = -2.064
    """Of the noise over the objective's distance from 1: seeds agree more near a perfect value."""
    log_noise_scale: float = 0.696
    log_ratio_mean: float = 0.89
    log_ratio_scale: float = 0.591

    def iter_components(self, grid: LatentGrid) -> Iterator[Component]:
        """Yield the equally likely components."""
        mean = grid.positions * (self.slope + self.slope_per_width * grid.log_widths)
        collapse_factors = COLLAPSE_FACTORS if grid.is_classifier else (0,)
        for roughness, collapse_factor in product(ROUGHNESS_FACTORS, collapse_factors):
            collapse = collapse_factor * np.exp(1 - grid.sizes)
            # A collapse lowers the mean by about its standard deviation, give or take a half.
            deficit = collapse / np.exp(self.log_ratio_mean)
            covariance = self._compute_kernel(grid, roughness) + np.diag((deficit / 2) ** 2)
            yield Component(mean - deficit, covariance, 1 + collapse**2)

    def _compute_kernel(self, grid: LatentGrid, roughness: float) -> NDArray:
        positions = grid.positions * np.sqrt(3) * roughness / self.length_scale
        widths = grid.log_widths * (roughness * self.width_std) ** 2
        distances = np.abs(positions[:, None] - positions)
        kernel = (1 + distances) * np.exp(-distances - np.abs(widths[:, None] - widths))
        return kernel * PARAMETER_CORRELATION**grid.difference_counts

    def compute_log_weights(self, level: float) -> NDArray:
        """Return the log probability of each pair of scales, for an objective around `level`."""
        headroom = max(1 - level, MIN_HEADROOM)
        z_noise = (LOG_NOISE - np.log(headroom) - self.log_noise_mean) / self.log_noise_scale
        z_ratio = (LOG_RATIO - self.log_ratio_mean) / self.log_ratio_scale
        terms = np.log1p(np.square([z_noise, z_ratio]) / TAIL_DEGREES)
        log_weights = -(TAIL_DEGREES + 1) / 2 * terms.sum(0)
        return log_weights - np.log(np.exp(log_weights).sum())


DEFAULT_PRIOR = CurvePrior()
