"""The executor that reads each trial's results from a stored scan, with no training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import NDArray

from raysearch.models.base import Config
from raysearch.tuning.schedule import Schedule
from raysearch.tuning.strategy import Parallelism, Strategy
from raysearch.tuning.trial import Trial

Curves = Mapping[Config, Mapping[int, Mapping[str, NDArray]]]
"""Configuration -> seed -> validation metric -> its value at each evaluated epoch."""


@dataclass(frozen=True)
class ReplayExecutor:
    curves: Curves
    seeds: Sequence[int]
    """A trial with seed k reads the stored seed `seeds[k % len(seeds)]`."""
    concurrency: int | None = None
    """By default, that of a run on one core."""

    def execute(self, strategy: Strategy) -> list[Trial]:
        schedule = Schedule()
        concurrency = self.concurrency or strategy.suggest_concurrency([], Parallelism())
        while True:
            count = schedule.count_observable(concurrency) or 0
            plan = schedule.request_plan(strategy, count, concurrency, math.inf)
            if not plan and not count:
                return schedule.trials
            schedule.apply_plan(plan, count, concurrency)
            for trial in schedule.get_scheduled(plan):
                curve = self.curves[trial.config][self.seeds[trial.seed % len(self.seeds)]]
                start, stop = curve["epoch"].searchsorted(
                    [trial.epoch, trial.target_epoch], "right"
                )
                trial.extend_curve({name: values[start:stop] for name, values in curve.items()})
