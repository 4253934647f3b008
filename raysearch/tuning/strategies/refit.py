"""After cross-validation, train the best configuration again on all training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from raysearch.models.base import Config
from raysearch.tuning.strategy import Parallelism, PlanRequest, Strategy
from raysearch.tuning.trial import Job, Plan, Trial, get_refits, group_by_config


@dataclass(frozen=True)
class Refit:
    """A refit has no validation rows, so it trains to the folds' mean best epoch."""

    strategy: Strategy
    seed_count: int

    def plan(self, request: PlanRequest) -> Plan:
        plan = self.strategy.plan(request)
        return plan if plan or request.in_flight else self._plan_refits(request.trials)

    def is_finished(self, trials: Sequence[Trial]) -> bool:
        return self.strategy.is_finished(trials) and not self._plan_refits(trials)

    def suggest_concurrency(self, trials: Sequence[Trial], parallelism: Parallelism) -> int:
        return self.strategy.suggest_concurrency(trials, parallelism)

    def _plan_refits(self, trials: Sequence[Trial]) -> Plan:
        if not (best := self.select_best(trials)):
            return Plan()
        fold_trials = [trial for trial in group_by_config(trials)[best] if trial.is_usable]
        epochs = round(fmean(trial.get_metric("epoch") for trial in fold_trials))
        seeds = range(len(get_refits(trials, best)), self.seed_count)
        return Plan([Job(best, seed, epochs, epochs, "refit") for seed in seeds])

    def select_best(self, trials: Sequence[Trial]) -> Config | None:
        return self.strategy.select_best([trial for trial in trials if trial.role != "refit"])

    def estimate_total_epochs(self, trials: Sequence[Trial]) -> float:
        return self.strategy.estimate_total_epochs(trials)
