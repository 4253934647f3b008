"""The default pruner, and the rungs at which a pruner is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from raysearch.tuning.space import Space
from raysearch.tuning.trial import Trial

MIN_COMPLETE_TRIALS = 3
"""The margin is zero until this many trials are complete."""
MAX_PEERS = 512
"""A trial is compared with at most this many of the latest trials that reached its rung."""
MAX_RUNG_COUNT = 10
"""A pruner without rungs is asked at most this often, since each pause ends a task."""


@dataclass(frozen=True)
class SuccessiveHalving(BasePruner):
    """Promote a trial if its value plus a margin reaches the top 1/`reduction_factor` of its rung.

    Without the margin, deep models would be pruned: they often converge slowly to the best value.
    """

    rungs: tuple[int, ...]
    """The epochs at which trials are compared. The last one completes a trial."""
    reduction_factor: float
    margin_stds: float = 2
    """The margin, in standard deviations of what complete trials gained after the rung."""

    @classmethod
    def from_name(cls, name: str, space: Space, reduction_factor: int = 3) -> Self:
        """Build the pruner `name`, with its rungs rounded to the validation epochs of `space`."""
        fractions: list[float] = []
        if name == "asha":
            fractions = [f for k in range(10) if (f := space.grace * reduction_factor**k) < 0.75]
        elif name == "median":
            fractions, reduction_factor = [1 / 4, 1 / 2, 3 / 4], 2
        return cls(_round_to_validations(fractions, space), reduction_factor)

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if (rung := trial.last_step) is None or rung not in self.rungs[:-1]:
            return False
        sign, values, gains = 1 if study.direction.name == "MAXIMIZE" else -1, [], []
        for peer in reversed(study.get_trials(deepcopy=False)):
            if (value := peer.intermediate_values.get(rung)) is not None:
                values.append(sign * value)
                if peer.state is TrialState.COMPLETE:
                    gains.append(peer.values[0] - value)
                if len(values) == MAX_PEERS:
                    break
        margin = np.std(gains, ddof=1) * self.margin_stds if gains[MIN_COMPLETE_TRIALS - 1 :] else 0
        # `np.quantile` gives the same cut-off, in several times the time.
        position = (len(values) - 1) * (1 - 1 / self.reduction_factor)
        cutoff = np.interp(position, np.arange(len(values)), np.sort(values))
        return not sign * trial.intermediate_values[rung] + margin >= cutoff


def get_rungs(pruner: BasePruner, space: Space) -> tuple[int, ...]:
    """Return the epochs at which a trial pauses for `pruner`, and then the last epoch."""
    if isinstance(pruner, SuccessiveHalving):
        return pruner.rungs
    return _round_to_validations([k / MAX_RUNG_COUNT for k in range(1, MAX_RUNG_COUNT)], space)


def estimate_remaining_epochs(
    pruner: BasePruner, space: Space, trials: Sequence[Trial] = (), epoch: int = 0
) -> float:
    """The expected epochs of a trial promoted at `epoch`, from the promotions in `trials`."""
    prior_factor = pruner.reduction_factor if isinstance(pruner, SuccessiveHalving) else 1
    epochs, survival = 0.0, 1.0
    for start, end in pairwise([epoch, *(r for r in get_rungs(pruner, space) if r > epoch)]):
        epochs += survival * (end - start)
        promoted_count = sum(trial.target_epoch > end for trial in trials)
        pruned_count = sum(t.state == "pruned" and t.target_epoch == end for t in trials)
        survival *= (promoted_count + 1) / (promoted_count + pruned_count + prior_factor)
    return epochs


def _round_to_validations(fractions: Sequence[float], space: Space) -> tuple[int, ...]:
    stride, epochs = space.validate_every, space.epochs
    rungs = {min(max(round(f * epochs / stride), 1) * stride, epochs) for f in fractions}
    return tuple(sorted({*rungs, epochs}))
