"""Run one strategy for each model family, in one trial numbering."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from raysearch.models.base import Config
from raysearch.tuning.strategy import Parallelism, PlanRequest, Strategy
from raysearch.tuning.trial import Plan, Trial, select_family


@dataclass(frozen=True)
class MultiFamily:
    """Each strategy sees only its family's trials, because their values are not comparable."""

    strategies: Mapping[str, Strategy]

    def plan(self, request: PlanRequest) -> Plan:
        """The families that have trials in flight get equal parts of the concurrency."""
        if len(self.strategies) == 1:
            return next(iter(self.strategies.values())).plan(request)
        active = {trial.model for trial in (*request.observed, *request.in_flight)}
        plans, family_count = [], len(active or self.strategies)
        for index, (model, strategy) in enumerate(self.strategies.items()):
            trials = select_family(request.trials, model)
            concurrency = math.ceil((request.concurrency - index % family_count) / family_count)
            family_request = replace(
                request,
                trials=trials,
                observed=select_family(request.observed, model),
                in_flight=select_family(request.in_flight, model),
                concurrency=max(concurrency, 1),
                epoch_budget=_divide_budget(request, trials),
            )
            plans.append(strategy.plan(family_request))
        return Plan(
            [job for jobs in zip_longest(*(plan.start for plan in plans)) for job in jobs if job],
            {number: epoch for plan in plans for number, epoch in plan.promote.items()},
            {number: reason for plan in plans for number, reason in plan.prune.items()},
        )

    def is_finished(self, trials: Sequence[Trial]) -> bool:
        return all(s.is_finished(select_family(trials, m)) for m, s in self.strategies.items())

    def suggest_concurrency(self, trials: Sequence[Trial], parallelism: Parallelism) -> int:
        part = Parallelism(*(math.ceil(count / len(self.strategies)) for count in parallelism))
        items = self.strategies.items()
        return sum(s.suggest_concurrency(select_family(trials, m), part) for m, s in items)

    def select_best(self, trials: Sequence[Trial]) -> Config | None:
        """Return the first family's best configuration."""
        return next(iter(self.select_best_by_model(trials).values()))

    def select_best_by_model(self, trials: Sequence[Trial]) -> dict[str, Config | None]:
        return {m: s.select_best(select_family(trials, m)) for m, s in self.strategies.items()}

    def estimate_total_epochs(self, trials: Sequence[Trial]) -> float:
        items = self.strategies.items()
        return sum(s.estimate_total_epochs(select_family(trials, m)) for m, s in items)


def _divide_budget(request: PlanRequest, trials: Sequence[Trial]) -> float:
    """Return the part of the epoch budget that `trials` have had of the epochs so far."""
    if request.epoch_budget == math.inf or not trials:
        return request.epoch_budget
    epochs, total = (sum(t.target_epoch for t in part) for part in (trials, request.trials))
    return request.epoch_budget * epochs / total
