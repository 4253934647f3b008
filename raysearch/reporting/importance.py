"""Parameter importance: which parameters distinguish the best configurations."""

import optuna
import pandas as pd
from optuna.trial import create_trial

from raysearch.imports import skip_optional_import
from raysearch.reporting.run_view import RunView
from raysearch.tuning.samplers.transform import to_distribution

MIN_CONFIGS = 12
TARGET_QUANTILE = 0.25


def can_compute_importance(run: RunView) -> bool:
    """There must be enough configurations, and the best of them must not tie with the worst."""
    if len(run.varied_parameters) < 2 or len(means := _compute_config_means(run)) < MIN_CONFIGS:
        return False
    return bool((means > means.min()).mean() >= TARGET_QUANTILE)


def _compute_config_means(run: RunView) -> pd.Series:
    return run.best_epochs.groupby(run.varied_parameters)[run.get_column()].mean()


def compute_importance(run: RunView) -> dict[str, float]:
    """Return each varied parameter's importance by PED-ANOVA.

    It uses only the set of best configurations, so pruned trials can be included.
    """
    with skip_optional_import("sklearn"):  # It takes a second, and only other evaluators need it.
        from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    names, space = run.varied_parameters, run.space.varied_parameters
    distributions = {name: to_distribution(space[name]) for name in names}
    study = optuna.create_study(direction="maximize")
    for values, mean in _compute_config_means(run).items():
        params = dict(zip(names, values, strict=True))
        study.add_trial(create_trial(params=params, distributions=distributions, value=mean))
    evaluator = PedAnovaImportanceEvaluator(target_quantile=TARGET_QUANTILE)
    return get_param_importances(study, evaluator=evaluator)
