"""Estimate the best latent size in a few rounds of Bayesian optimisation."""

from collections.abc import Sequence
from typing import Self

from raysearch.errors import InputError
from raysearch.models.base import Config
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.latent.posterior import TOLERANCE, LatentPosterior
from raysearch.tuning.latent.prior import DEFAULT_PRIOR, CurvePrior
from raysearch.tuning.space import Space
from raysearch.tuning.strategy import RoundStrategy
from raysearch.tuning.trial import Plan, Trial, create_next_seed_jobs, get_scored_trials

MAX_CONFIGS = 4096
"""The posterior's memory is quadratic in the number of configurations."""


def count_default_trials(structure_count: int) -> int:
    return 4 + 4 * structure_count


class LatentSizeSearch(RoundStrategy):
    """Train what the posterior suggests, until `max_trials` or until little is left to gain."""

    def __init__(self, space: Space, max_trials: int, prior: CurvePrior = DEFAULT_PRIOR) -> None:
        self._space, self._max_trials, self._prior = space, max_trials, prior
        self._grid = LatentGrid.from_space(space)
        if (count := len(self._grid.configs)) > MAX_CONFIGS:
            raise InputError(
                f"The space has {count:,} configurations, and the limit of latent is "
                f"{MAX_CONFIGS:,}. Set latent: auto, or use search."
            )

    @classmethod
    def from_budget(cls, space: Space, trials_per_structure: int | None) -> Self:
        count = len(LatentGrid.from_space(space).structures)
        total = (
            trials_per_structure * count if trials_per_structure else count_default_trials(count)
        )
        return cls(space, total)

    def fit_posterior(self, trials: Sequence[Trial]) -> LatentPosterior:
        return LatentPosterior.from_trials(self._grid, trials, self._space.objective, self._prior)

    def plan_round(self, trials: Sequence[Trial]) -> Plan:
        started_count = sum(trial.role != "refit" for trial in trials)
        if (remaining_count := self._max_trials - started_count) <= 0:
            return Plan()
        posterior = self.fit_posterior(trials)
        default_count = count_default_trials(len(self._grid.structures))
        # A few trials can miss a narrow peak, so only a flat curve stops before the default count.
        min_count = default_count // 2 if posterior.is_flat else default_count
        if ranked := posterior.rank_configs(_list_trained_configs(trials)):
            if started_count >= min_count and posterior.estimate_regret(ranked[0]) < TOLERANCE:
                return Plan()
        elif started_count >= default_count:
            return Plan()
        count = max(2, started_count // 3) if trials else min(default_count, remaining_count) // 2
        configs = posterior.suggest_configs(min(max(count, 1), remaining_count))
        # Only a trained configuration can be recommended, since the others have no model.
        best = self._grid.configs[posterior.mean.argmax()]
        if len(configs) == remaining_count and best not in (*configs, *(t.config for t in trials)):
            configs[-1] = best
        epochs = self._space.epochs
        return Plan(create_next_seed_jobs(configs, trials, epochs, epochs))

    def select_best(self, trials: Sequence[Trial]) -> Config | None:
        ranked = self.fit_posterior(trials).rank_configs(_list_trained_configs(trials))
        return next(iter(ranked), None)

    def estimate_total_epochs(self, trials: Sequence[Trial]) -> float:
        return self._max_trials * self._space.epochs


def _list_trained_configs(trials: Sequence[Trial]) -> list[Config]:
    return list(dict.fromkeys(trial.config for trial in get_scored_trials(trials)))
