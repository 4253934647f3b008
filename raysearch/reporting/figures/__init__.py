"""One function per figure. Each takes plain tables, and returns a matplotlib figure.

With `axes`, it draws into those instead, for figures with several panels.
"""

from raysearch.reporting.figures.comparison import regret_against_cost
from raysearch.reporting.figures.counts import confusion_matrix, detection_rates, generated_rows
from raysearch.reporting.figures.latent import (
    against_latent,
    detection_against_latent,
    latent_estimate,
    trials_against_latent,
)
from raysearch.reporting.figures.scores import roc, roc_by_run, score_densities
from raysearch.reporting.figures.search import heat_map, learning_curves, parameter_importance
from raysearch.reporting.figures.style import save

__all__ = [
    "against_latent",
    "confusion_matrix",
    "detection_against_latent",
    "detection_rates",
    "generated_rows",
    "heat_map",
    "latent_estimate",
    "learning_curves",
    "parameter_importance",
    "regret_against_cost",
    "roc",
    "roc_by_run",
    "save",
    "score_densities",
    "trials_against_latent",
]
