"""The order in which a strategy observes results, which makes a run reproducible without barriers.

Trials in flight form a queue. The strategy observes the oldest few as soon as they have reached
their target epochs, while the others keep the workers busy. Which results a decision uses therefore
depends only on the concurrency, and not on which worker finished first.
"""

import math
from dataclasses import dataclass, field

from raysearch.tuning.strategy import Decision, PlanRequest, Strategy
from raysearch.tuning.trial import Plan, Trial


@dataclass
class Schedule:
    """The trials of a run, and the decisions that led to them."""

    trials: list[Trial] = field(default_factory=list)
    in_flight: list[Trial] = field(default_factory=list)
    """The trials that were started or promoted and not observed since, the oldest first."""
    history: list[Decision] = field(default_factory=list)
    concurrency: int = 0
    """That of the latest decision. With 0, a decision waits for every trial in flight."""

    def count_observable(self, concurrency: int) -> int | None:
        """Return how many trials the next decision observes, or None while it must wait.

        Observing several at once gives a pruner peers to compare, and a pack members.
        """
        batch = self.in_flight[: math.ceil(math.sqrt(concurrency)) or None]
        return None if any(trial.is_pending for trial in reversed(batch)) else len(batch)

    def request_plan(
        self, strategy: Strategy, observed_count: int, concurrency: int, epoch_budget: float
    ) -> Plan:
        observed, in_flight = self.in_flight[:observed_count], self.in_flight[observed_count:]
        return strategy.plan(
            PlanRequest(self.trials, observed, in_flight, self.history, concurrency, epoch_budget)
        )

    def apply_plan(self, plan: Plan, observed_count: int, concurrency: int) -> None:
        observed = {trial: trial.target_epoch for trial in self.in_flight[:observed_count]}
        for number, reason in plan.prune.items():
            self.trials[number].state, self.trials[number].reason = "pruned", reason
        for number, target_epoch in plan.promote.items():
            self.trials[number].target_epoch = target_epoch
        started = [Trial(n, **vars(job)) for n, job in enumerate(plan.start, len(self.trials))]
        scheduled = [*(self.trials[number] for number in plan.promote), *started]
        for trial in scheduled:
            trial.decision_index = len(self.history)
        self.trials += started
        self.in_flight[:] = [*self.in_flight[observed_count:], *scheduled]
        self.history.append(Decision(observed, plan.prune.keys(), started))
        self.concurrency = concurrency

    def get_scheduled(self, plan: Plan) -> list[Trial]:
        """Return the trials that `plan`, the latest applied, has promoted or started."""
        return self.in_flight[len(self.in_flight) - len(plan.promote) - len(plan.start) :]
