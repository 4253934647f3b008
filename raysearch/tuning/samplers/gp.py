"""Thompson sampling from a Gaussian process that is fitted to pruned and running trials too."""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from raysearch.models.base import Config
from raysearch.tuning.samplers.gaussian_process import GaussianProcess, Kernel, standardise
from raysearch.tuning.samplers.transform import SpaceTransform, to_distribution
from raysearch.tuning.space import Space

KERNEL, NOISE_VARIANCE = Kernel(variance=1.5, length_scale=1.4), 0.25
"""Fixed, because a few dozen noisy trials are too few to fit the kernel."""
STARTUP_COUNT = 4
"""Samples are random until this many trials have a value."""
CANDIDATE_COUNT = 128
"""The number of random candidates, and also of mutations of the best configurations."""
PARENT_COUNT, MUTATION_RATE = 8, 0.4
"""A mutation resamples this fraction of the parameters of one of this many trials with the best
posterior means."""
PERTURBATION_STD = 0.05
"""A mutation moves its other parameters by this much, as quantiles."""
MAX_FITTED_TRIALS = 512
"""The process is fitted to at most this many of the latest trials."""
REFIT_FRACTION = 1 / 24
"""A fit to n trials serves at least this fraction of n samples, which bounds their cost."""


class ThompsonSampler(BaseSampler):
    """An Optuna sampler for one study that maximises over `space`.

    Consecutive samples share one fit until the study has a new value.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._transform, self._rng = SpaceTransform(space), np.random.default_rng(seed)
        self._independent_sampler = RandomSampler(seed)
        self._distributions = {n: to_distribution(v) for n, v in space.varied_parameters.items()}
        self._points: dict[int, NDArray] = {}
        self._fitted_state: tuple[int, int] | None = None
        self._stale_count = 0  # the samples left before new values are read
        self._samples: Iterator[Config] = iter(())

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._stale_count -= 1
        config = next(self._samples, None) if self._stale_count > 0 else None
        config = config or self._sample_posterior(study) or self._transform.sample_config(self._rng)
        return self._transform.to_params(config) if config else {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        arguments = study, trial, param_name, param_distribution
        return self._independent_sampler.sample_independent(*arguments)

    def _sample_posterior(self, study: Study) -> Config | None:
        """Fit again if the study has a new value. Return None if it has too few."""
        latest = (t for t in reversed(study.get_trials(deepcopy=False)) if t.intermediate_values)
        if len(trials := [*islice(latest, MAX_FITTED_TRIALS)]) < STARTUP_COUNT:
            return None
        state = trials[0].number, sum(len(trial.intermediate_values) for trial in trials)
        if state == self._fitted_state and (config := next(self._samples, None)):
            return config
        self._fitted_state, self._samples = state, self._iter_samples(trials)
        self._stale_count = int(len(trials) * REFIT_FRACTION)
        return next(self._samples, None)

    def _iter_samples(self, trials: Sequence[FrozenTrial]) -> Iterator[Config]:
        """For each posterior sample, yield the best allowed candidate that is not yet selected."""
        points, values = np.array([*map(self._get_point, trials)]), _extrapolate_values(trials)
        epochs = np.array([trial.last_step for trial in trials])
        # Early values get more noise, or slowly converging configurations would never be sampled.
        noise, scores = NOISE_VARIANCE * (epochs.max() / epochs) ** 2, _to_normal_scores(values)
        process = GaussianProcess([KERNEL], self._transform.to_features(points), scores, noise)
        candidates = self._draw_candidates(points[np.argsort(-process.fitted_means)[:PARENT_COUNT]])
        mean, factor = process.predict(self._transform.to_features(candidates))
        for _ in range(CANDIDATE_COUNT // 2):
            sample = mean + np.einsum("ij,j", factor, self._rng.standard_normal(len(mean)))
            for index in np.argsort(-sample):
                is_available, mean[index] = np.isfinite(mean[index]), -np.inf
                if is_available and (config := self._transform.to_config(candidates[index])):
                    yield config
                    break

    def _draw_candidates(self, parents: NDArray) -> NDArray:
        """(parents, parameters) -> (candidates, parameters): random points, then mutations."""
        donors = self._rng.random((CANDIDATE_COUNT, parents.shape[1]))
        parents = self._rng.choice(parents, CANDIDATE_COUNT)
        is_resampled = self._rng.random(donors.shape) < MUTATION_RATE
        perturbed = self._rng.normal(parents, PERTURBATION_STD).clip(0, np.nextafter(1, 0))
        return np.vstack([donors, np.where(is_resampled, donors, perturbed)])

    def _get_point(self, trial: FrozenTrial) -> NDArray:
        if trial.number not in self._points:
            config = self._transform.from_params(trial.params)
            self._points[trial.number] = self._transform.to_point(config)
        return self._points[trial.number]


def _extrapolate_values(trials: Sequence[FrozenTrial]) -> NDArray:
    """Add to each trial's value the mean gain of the longest trials after that trial's epoch."""
    curves = [(max(trial.intermediate_values), trial.intermediate_values) for trial in trials]
    unpruned = [c for c, t in zip(curves, trials, strict=True) if t.state != TrialState.PRUNED]
    end = max((epoch for epoch, _ in unpruned), default=0)
    longest = [curve for epoch, curve in unpruned if epoch == end]
    gains = {
        epoch: fmean([curve[end] - curve[epoch] for curve in longest if epoch in curve] or [0])
        for epoch in {epoch for epoch, _ in curves}
    }
    return np.array([curve[epoch] + gains[epoch] for epoch, curve in curves])


def _to_normal_scores(values: NDArray) -> NDArray:
    """Return the ranks' standardised normal scores, so that a few failures cannot dominate."""
    ordered = np.sort(values)
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2
    scores = np.array([*map(NormalDist().inv_cdf, (ranks / (len(values) + 1)).tolist())])
    return standardise(scores)
