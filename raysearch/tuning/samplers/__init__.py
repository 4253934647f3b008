"""The Optuna samplers that `--sampler` names."""

from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from raysearch.tuning.samplers.gp import ThompsonSampler
from raysearch.tuning.space import Space

TPE_STARTUP_COUNT = 8


def create_sampler(name: str, space: Space, seed: int) -> BaseSampler:
    if name == "gp":
        return ThompsonSampler(space, seed)
    if name == "tpe":
        return TPESampler(seed=seed, n_startup_trials=TPE_STARTUP_COUNT)
    return RandomSampler(seed)
