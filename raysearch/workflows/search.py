"""Build each family's search from the options of `search`."""

from collections.abc import Mapping
from copy import deepcopy

from raysearch.options import SearchOptions
from raysearch.tuning.pruner import SuccessiveHalving
from raysearch.tuning.space import MAX_TRIALS, Space
from raysearch.tuning.strategies.model_based import SurrogateSearch


def create_search(
    options: SearchOptions, space: Space, spaces: Mapping[str, Space]
) -> SurrogateSearch:
    """Return the strategy for `space`, which is one of the run's `spaces`."""
    sampler, pruner = options.sampler, options.pruner
    if space.model != next(iter(spaces)):  # An Optuna sampler or pruner serves only one study.
        sampler, pruner = deepcopy((sampler, pruner))
    if isinstance(pruner, str):
        pruner = SuccessiveHalving.from_name(pruner, space)
    trial_count = split_trial_count(spaces, options)[space.model]
    is_open_ended = bool(options.time and not options.trials)
    return SurrogateSearch(space, sampler, pruner, trial_count, options.seed, is_open_ended)


def split_trial_count(spaces: Mapping[str, Space], options: SearchOptions) -> dict[str, int]:
    """Divide `--trials` among the families in proportion to their spaces' `trials`."""
    default_count = sum(space.trials for space in spaces.values())
    total = options.trials or (MAX_TRIALS if options.time else default_count)
    first, *others = spaces
    if not others:
        return {first: total}
    count = max(min(round(total * spaces[first].trials / default_count), total - 1), 1)
    return {first: count, others[0]: total - count}
