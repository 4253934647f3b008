"""The strategies and budgets that `compare` replays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

from raysearch.formatting import ESTIMATE_NAMES
from raysearch.options import Sampler
from raysearch.storage.stored_scan import StoredScan
from raysearch.tuning.latent.prior import DEFAULT_PRIOR, CurvePrior
from raysearch.tuning.pruner import SuccessiveHalving, estimate_remaining_epochs
from raysearch.tuning.space import Space
from raysearch.tuning.strategies.latent_size import LatentSizeSearch, count_default_trials
from raysearch.tuning.strategies.model_based import SurrogateSearch
from raysearch.tuning.strategies.shortlist import build_fixed_size_search, build_log_spaced_search
from raysearch.tuning.strategy import Strategy

LATENT_BUDGETS = (4, 8, 12, 24, 48)
SEARCH_BUDGETS = (8, 12, 24, 48, 96)
TRIALS_PER_REPEAT = {"random": 60, "tpe": 12, "gp": 12}
"""Sampling time grows with the trial count, so a case with more trials gets fewer repeats."""
MIN_REPEATS = 3


@dataclass(frozen=True)
class ReplayCase:
    """A strategy at one budget, and how often to replay it."""

    name: str
    budget: float
    """Epochs per structure, in units of one complete trial."""
    strategy: Strategy
    repeat_count: int


def iter_size_cases(
    scan: StoredScan, repeats: int, prior: CurvePrior = DEFAULT_PRIOR
) -> Iterator[ReplayCase]:
    """Yield `latent`, its default budget first, and then the rules that need no search."""
    space, structure_count = _get_single_seed_space(scan), scan.structure_count
    if "latent" not in space.varied_parameters:
        return
    counts = count_default_trials(structure_count), *(b * structure_count for b in LATENT_BUDGETS)
    for count in dict.fromkeys(counts):
        strategy = LatentSizeSearch(space, count, prior)
        yield ReplayCase("latent", round(count / structure_count, 1), strategy, repeats)
    sizes = {"largest size": max(space.get_values("latent"))}
    sizes |= {ESTIMATE_NAMES[name]: size for name, size in scan.dimension_estimates.items()}
    for name, size in sizes.items():
        yield ReplayCase(name, 1, build_fixed_size_search(space, size), repeats)
    yield ReplayCase("8 sizes x 3 seeds", 24, build_log_spaced_search(space, 8, 3), repeats)


def iter_search_cases(scan: StoredScan, repeats: int) -> Iterator[ReplayCase]:
    """Yield each sampler with and without pruning, but with no margin or confirmation seeds."""
    space = _get_single_seed_space(scan)
    cases = product(get_args(Sampler), ("none", "asha"), SEARCH_BUDGETS)
    for sampler, pruner_name, budget in cases:
        pruner = replace(SuccessiveHalving.from_name(pruner_name, space), margin_stds=0)
        epochs = budget * scan.structure_count * space.epochs
        trial_count = round(epochs / estimate_remaining_epochs(pruner, space))
        repeat_count = min(repeats, int(repeats * TRIALS_PER_REPEAT[sampler] / trial_count))
        if repeat_count >= MIN_REPEATS or budget == SEARCH_BUDGETS[0]:
            name = f"{sampler} + {pruner_name}".removesuffix(" + none")
            search = SurrogateSearch(space, sampler, pruner, trial_count, seed=0)
            yield ReplayCase(name, budget, search, max(repeat_count, 2))


def _get_single_seed_space(scan: StoredScan) -> Space:
    return scan.space.model_copy(update={"seeds": 1, "folds": None})
