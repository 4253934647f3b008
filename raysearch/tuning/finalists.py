"""Select the configurations that a search confirms, by a regression over its exploration trials.

The highest single values mostly belong to configurations that vary much between seeds. A Gaussian
process pools each configuration's seeds with those of similar configurations.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from raysearch.models.base import Config
from raysearch.tuning.samplers.gaussian_process import GaussianProcess, Kernel, standardise
from raysearch.tuning.samplers.transform import SpaceTransform
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Trial, get_scored_trials, group_by_config

FINALIST_COUNT = 3
TREND_KERNEL = Kernel(variance=1.5, length_scale=1.4)
PRIORS = (Kernel(0.1, 0.4), 0.5), (Kernel(1, 0.25), 0.02)
"""The kernel of local deviations from the trend, and the noise variance of a complete trial: for
a smooth objective with noisy seeds, and for a sharp one with repeatable seeds."""
INCOMPLETE_WEIGHT = 0.25
"""The weight of a value that is extrapolated from an earlier epoch."""
MAX_FITTED_CONFIGS = 1024
"""The process is fitted to at most this many of the latest configurations."""


def select_finalists(trials: Sequence[Trial], space: Space) -> list[Config]:
    """Return the configurations with a scored trial that have the highest posterior means.

    Those whose confirmation has begun since the last exploration trial stay finalists.
    """
    explored = [trial for trial in trials if trial.role == "explore"]
    last_number = explored[-1].number if explored else -1
    begun = [t.config for t in trials if t.role == "confirm" and t.number > last_number]
    return [*dict.fromkeys([*begun, *_rank_by_posterior_mean(explored, space)])][:FINALIST_COUNT]


def _rank_by_posterior_mean(trials: Sequence[Trial], space: Space) -> list[Config]:
    scored = get_scored_trials(trials)
    candidates = [*group_by_config(scored)][-MAX_FITTED_CONFIGS:]
    if len(candidates) <= FINALIST_COUNT:
        return candidates
    valued = [trial for trial in trials if trial.curve and trial.state != "failed"]
    configs = [*dict.fromkeys([*candidates, *(trial.config for trial in reversed(valued))])]
    indices = {config: index for index, config in enumerate(configs[:MAX_FITTED_CONFIGS])}
    valued = [trial for trial in valued if trial.config in indices]
    values = _clip_low_outliers(_extrapolate_values(valued, scored, space.objective))
    is_final = [trial.state in ("complete", "diverged") for trial in valued]
    weights, groups = np.where(is_final, 1, INCOMPLETE_WEIGHT), [indices[t.config] for t in valued]
    transform = SpaceTransform(space)
    features = transform.to_features(np.array([*map(transform.to_point, indices)]))
    means = _fit_posterior_means(features, np.array(groups), standardise(values), weights)
    return [candidates[index] for index in np.argsort(-means[: len(candidates)], kind="stable")]


def _fit_posterior_means(
    features: NDArray, groups: NDArray, values: NDArray, weights: NDArray
) -> NDArray:
    """Return (configurations,) under the likelier of `PRIORS`. Value i is of `groups[i]`."""
    totals = np.bincount(groups, weights)
    means = np.bincount(groups, weights * values) / totals
    within_square, fits = weights @ np.square(values - means[groups]), []
    for kernel, noise in PRIORS:
        process = GaussianProcess([TREND_KERNEL, kernel], features, means, noise / totals)
        # Minus twice the log-likelihood, at the best common scale of the kernels and the noise.
        square = max(process.mahalanobis_square + within_square / noise, np.finfo(float).tiny)
        deviance = len(values) * np.log(square) + process.log_determinant
        fits.append((deviance + (len(values) - len(means)) * np.log(noise), process.fitted_means))
    return min(fits, key=lambda fit: fit[0])[1]


def _extrapolate_values(
    trials: Sequence[Trial], scored: Sequence[Trial], objective: str
) -> NDArray:
    """Add to a pruned trial's value the mean gain of the `scored` trials after its epoch."""
    gains = {
        epoch: fmean(t.get_value(objective) - t.get_value(objective, epoch) for t in scored)
        for epoch in {trial.epoch for trial in trials if trial.state == "pruned"}
    }
    return np.array(
        [t.get_value(objective) + (gains[t.epoch] if t.state == "pruned" else 0) for t in trials]
    )


def _clip_low_outliers(values: NDArray) -> NDArray:
    """Raise values to Tukey's lower fence, so that a few failures cannot dominate the fit."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return np.maximum(values, lower - 1.5 * (upper - lower)) if lower < upper else values
