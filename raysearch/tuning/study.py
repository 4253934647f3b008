"""The Optuna study of a running search, driven by ask, report and tell."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from raysearch.errors import InputError
from raysearch.models.base import Config
from raysearch.tuning.pruner import SuccessiveHalving
from raysearch.tuning.samplers.transform import SpaceTransform, Values, to_distribution
from raysearch.tuning.space import EMPTY_SPACE_MESSAGE, Range, Space
from raysearch.tuning.trial import Trial

MAX_PROPOSALS = 4
"""A sampler can keep proposing what the space excludes. After this many, a random one is used."""


class SearchStudy:
    """Has an Optuna trial for each exploration trial, valued at its configuration's mean."""

    def __init__(self, space: Space, sampler: BaseSampler, pruner: BasePruner, seed: int) -> None:
        self.is_exhausted = False
        """Whether the sampler has stopped the study, as a grid sampler does at its end."""
        self._space, self._transform = space, SpaceTransform(space)
        self._rng, self._storage = np.random.default_rng(seed), optuna.storages.InMemoryStorage()
        # Hyperband derives a trial's bracket from the study's name.
        settings: dict[str, Any] = {"study_name": f"raysearch-{seed}", "direction": "maximize"}
        self.study = optuna.create_study(
            storage=self._storage, sampler=sampler, pruner=pruner, **settings
        )
        # `Study.stop` raises an error outside of `optimize`.
        self.study.stop = lambda: setattr(self, "is_exhausted", True)  # type: ignore[method-assign]
        self._unassigned: list[optuna.Trial] = []
        self._running: dict[Trial, optuna.Trial] = {}
        self._observed_epochs: dict[Config, dict[Trial, int]] = defaultdict(dict)
        for values in space.initial:
            self._enqueue_random(values)

    def ask(self, logged: Config | None = None) -> Config:
        """Sample an allowed configuration. `assign_trials` must follow.

        A resumed run asks again, which restores the sampler's state. The `logged` configuration
        then replaces the sample, since an unseeded sampler gives another.
        """
        for attempt in range(MAX_PROPOSALS + 1):
            if attempt == MAX_PROPOSALS:
                self._enqueue_random({})
            if config := self._suggest_config(proposal := self.study.ask()):
                break
            self.study.tell(proposal, state=TrialState.PRUNED)
        assert config is not None
        if logged and logged != config:
            for name, value in self._transform.to_params(config := logged).items():
                distribution = to_distribution(self._get_values(name, logged))
                internal = distribution.to_internal_repr(value)
                self._storage.set_trial_param(proposal._trial_id, name, internal, distribution)
        self._unassigned.append(proposal)
        return config

    def assign_trials(self, trials: Sequence[Trial]) -> None:
        """Name the trials that train the configurations of the latest calls of `ask`, in order."""
        self._running.update(zip(trials, self._unassigned, strict=True))
        self._unassigned.clear()

    def observe(
        self, epochs: Mapping[Trial, int], logged: Container[int] | None = None
    ) -> dict[Trial, float]:
        """Report each trial up to its epoch, and tell those that end. Return the pruned values.

        On resume, the `logged` numbers of pruned trials replace the pruner's decisions.
        """
        epochs = {trial: epoch for trial, epoch in epochs.items() if trial in self._running}
        start_epochs = {t: self._observed_epochs[t.config].get(t, 0) for t in epochs}
        for trial, epoch in epochs.items():
            self._observed_epochs[trial.config][trial] = epoch
        values = {t: self._report_values(t, start_epochs[t], e) for t, e in epochs.items()}
        pruned = {}
        for trial, epoch in sorted(epochs.items(), key=lambda item: -item[1]):
            proposal, value = self._running.pop(trial), values[trial]
            if value is None:
                self.study.tell(proposal, state=TrialState.FAIL)
            elif trial.has_diverged_by(epoch):
                self.study.tell(proposal, state=TrialState.PRUNED)
            elif epoch == trial.epochs:
                self.study.tell(proposal, value)
            elif self._should_prune(proposal, trial, logged):
                self.study.tell(proposal, state=TrialState.PRUNED)
                pruned[trial] = value
            else:
                self._running[trial] = proposal
        return pruned

    def _should_prune(self, proposal: optuna.Trial, trial: Trial, logged: Container | None) -> bool:
        decision = proposal.should_prune()  # Also on resume, since a pruner may keep state.
        return decision if logged is None else trial.number in logged

    def _report_values(self, trial: Trial, start: int, end: int) -> float | None:
        """Report the epochs in (`start`, `end`]. Return the last value, or None for a failure."""
        if trial.epoch < end and not trial.has_diverged_by(end):
            return None
        # The default pruner reads only its rungs, and each report copies the trial.
        stride = (
            end if isinstance(self.study.pruner, SuccessiveHalving) else self._space.validate_every
        )
        seeds = self._observed_epochs[trial.config].items()
        for epoch in (*range(start + stride, end, stride), end):
            # Seeds of a configuration share one value; separate decisions would bias its mean.
            value = fmean(
                seed.get_value(self._space.objective, epoch)
                for seed, observed in seeds
                if min(observed, seed.epoch) >= epoch or seed.has_diverged_by(min(observed, epoch))
            )
            self._running[trial].report(value, epoch)
        return value

    def _suggest_config(self, proposal: optuna.Trial) -> Config | None:
        params: dict[str, Any] = {}
        for name, values in self._transform.parameters.items():
            if name == "latent":
                values = self._get_values(name, self._transform.from_params(params))
            if not values:
                return None
            params[name] = _suggest_value(proposal, name, values)
            if isinstance(values, Range) and params[name] not in values:
                return None
        config = self._transform.from_params(params)
        return config if self._space.is_allowed(config) else None

    def _get_values(self, name: str, config: Config) -> Values:
        """Optuna lets a range depend on other parameters, but not a list of choices."""
        values = self._transform.parameters[name]
        is_dependent = name == "latent" and isinstance(values, Range)
        return self._transform.get_latent_sizes(config) if is_dependent else values

    def _enqueue_random(self, fixed: Mapping[str, Any]) -> None:
        if not (config := self._transform.sample_config(self._rng, fixed)):
            raise InputError(EMPTY_SPACE_MESSAGE)
        self.study.enqueue_trial(self._transform.to_params(config))


def _suggest_value(proposal: optuna.Trial, name: str, values: Values) -> Any:
    distribution: Any = to_distribution(values)
    if not isinstance(values, Range):
        return proposal.suggest_categorical(name, distribution.choices)
    suggest: Any = proposal.suggest_int if values.is_integer else proposal.suggest_float
    value = suggest(name, distribution.low, distribution.high, log=distribution.log)
    # A latent size that does not fit the sampled widths only excludes the configuration.
    if value < values.low or (value > values.high and name != "latent"):
        raise InputError(
            f"The sampler proposed {name} {value}, outside the space's range from {values.low} "
            f"to {values.high}. Widen the range, or change the sampler's values."
        )
    return value
