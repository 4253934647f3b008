"""Optuna's samplers with its ASHA, replayed on a scan of one structure."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import optuna

from raysearch.storage.stored_scan import StoredScan

SAMPLERS = {"TPE + ASHA": optuna.samplers.TPESampler, "GP + ASHA": optuna.samplers.GPSampler}
BUDGETS = (2, 4, 8, 12, 16, 24, 32)
"""In complete trainings."""
STARTUP_TRIALS = 4
"""With Optuna's default of 10, both would be random searches at the small budgets."""


def replay_peer(scan: StoredScan, name: str, repeat: int) -> Iterator[dict[str, Any]]:
    """Yield a row for the study's best trial at the moment that it has spent each of `BUDGETS`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space, configs, seed_counts = scan.space, list(scan.curves), Counter[int]()
    visible, held_out = scan.split_seeds(np.random.default_rng([0, repeat]))
    study = optuna.create_study(
        direction="maximize",
        sampler=SAMPLERS[name](seed=repeat, n_startup_trials=STARTUP_TRIALS),
        pruner=optuna.pruners.SuccessiveHalvingPruner(space.validate_every, reduction_factor=3),
    )
    epochs = 0

    def run_trial(trial: optuna.Trial) -> float:
        """The sampler gets the sizes in order, and a repeated size gets its next seed."""
        nonlocal epochs
        index = trial.suggest_int("size", 0, len(configs) - 1)
        curve = scan.curves[configs[index]][visible[seed_counts[index] % len(visible)]]
        seed_counts[index] += 1
        for epoch, value in zip(curve["epoch"], curve[space.objective], strict=True):
            epochs += space.validate_every
            trial.report(value, epoch)
            if epoch < space.epochs and trial.should_prune():
                raise optuna.TrialPruned
        return value

    for budget in BUDGETS:
        while epochs < budget * space.epochs:
            study.optimize(run_trial, n_trials=1)
        row = {"strategy": name, "budget": budget, "repeat": repeat, "epochs": epochs}
        yield row | scan.evaluate_selection(configs[study.best_params["size"]], visible, held_out)
