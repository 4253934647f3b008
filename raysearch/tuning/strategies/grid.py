"""Grid search: every configuration with every seed, without pruning."""

from collections.abc import Sequence

from raysearch.errors import InputError
from raysearch.models.base import Config
from raysearch.tuning.selection import create_missing_jobs, select_best_config
from raysearch.tuning.space import MAX_TRIALS, Space
from raysearch.tuning.strategy import RoundStrategy
from raysearch.tuning.trial import Plan, Trial


class GridSearch(RoundStrategy):
    """Train `configs` with `seed_count` seeds each. Both default to those of `space`."""

    def __init__(self, space: Space, configs: Sequence[Config] = (), seed_count: int = 0) -> None:
        self._space = space.model_copy(update={"seeds": seed_count or space.seeds})
        self._configs = configs or [*space.iter_grid()]
        self._seed_count = self._space.trials_per_config
        if (count := len(self._configs) * self._seed_count) > MAX_TRIALS:
            raise InputError(f"The scan has {count:,} trials, and the limit is {MAX_TRIALS:,}.")

    def plan_round(self, trials: Sequence[Trial]) -> Plan:
        return Plan(create_missing_jobs(self._configs, trials, self._space, "explore"))

    def select_best(self, trials: Sequence[Trial]) -> Config | None:
        return select_best_config(trials, self._space)

    def estimate_total_epochs(self, trials: Sequence[Trial]) -> float:
        return len(self._configs) * self._seed_count * self._space.epochs
