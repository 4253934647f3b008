"""Figures plot the values that they receive."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from raysearch.reporting import figures
from raysearch.reporting.figures.style import render_svg
from raysearch.reporting.importance import compute_importance
from raysearch.tuning.space import Range, Space

TRIALS = pd.DataFrame(
    [
        (32, 1, 0.4, True),
        (32, 1, 0.6, True),
        (32, 1, 0.0, False),
        (32, 2, 0.7, True),
        (32, 2, 0.9, True),
        (64, 2, 0.3, True),
    ],
    columns=["width", "latent", "test_mcc", "best"],
)


def get_legend_labels(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_against_latent_plots_mean_and_std_of_best_epochs_per_structure():
    (axes,) = figures.against_latent(TRIALS, "test_mcc", ["width"]).axes

    assert get_legend_labels(axes) == ["width 32", "width 64"]
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[1, 0.5], [2, 0.8]]))
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((0.5 - 0.02**0.5, 0.8 + 0.02**0.5))
    assert axes.get_ylabel() == "test MCC"


def test_heat_map_leaves_cells_without_trials_empty():
    (axes,) = figures.heat_map(TRIALS, "test_mcc").axes

    annotations = {text.get_position(): text.get_text() for text in axes.texts}
    assert annotations == {(0, 0): ".500", (1, 0): ".800", (1, 1): ".300"}


def test_figure_draws_into_axes_argument():
    figure = Figure((8, 3))
    left, right = figure.subplots(1, 2)

    assert figures.against_latent(TRIALS, "test_mcc", axes=right) is figure
    assert tuple(figure.get_size_inches()) == (8, 3)
    assert (len(left.lines), len(right.lines)) == (0, 1)


def test_roc_matches_scikit_learn_with_tied_scores():
    is_attack = np.arange(200) >= 40
    score = (np.random.default_rng(0).normal(size=200) + is_attack).round(1)
    scores = pd.DataFrame({"class": np.where(is_attack, "flood", "normal"), "score": score})
    fpr, tpr, _ = roc_curve(is_attack, score, drop_intermediate=False)

    points = figures.roc(scores).axes[0].lines[0].get_xydata()
    assert len(points) == 40
    assert points[:, 1] == pytest.approx([tpr[fpr <= x + 1e-9].max() for x in points[:, 0]])


def test_learning_curves_mark_where_trials_were_pruned(demo_search):
    trials = demo_search.trials
    last_points = trials[trials["state"] == "pruned"].groupby("trial")[["epoch", "val_mcc"]].last()
    lines = demo_search.figures["learning_curves"].axes[0].lines
    (crosses,) = (line for line in lines if line.get_marker() == "x")

    assert len(last_points)
    assert crosses.get_xydata() == pytest.approx(last_points.to_numpy())


@pytest.mark.parametrize("score", [[2.0] * 4, [-1e30, 0, 1, np.inf], [1.5, 1.6, 1.7, 2.1]])
def test_score_densities_have_readable_axis_for_extreme_scores(score):
    scores = pd.DataFrame({"class": ["normal", "normal", "bell\a", "bell\a"], "score": score})
    figure = figures.score_densities(scores, threshold=2.0)

    assert 2 <= len(figure.axes[0].get_xticks()) <= 7
    assert "bell\N{REPLACEMENT CHARACTER}" in render_svg(figure)


def test_importance_ranks_dominant_parameter_first():
    grid = itertools.product(range(1, 9), [32, 64], ["minmax", "log"])
    best_epochs = pd.DataFrame(grid, columns=["latent", "width", "scaling"])
    best_epochs["value"] = np.random.default_rng(0).random(32) + 2 * (
        best_epochs["scaling"] == "log"
    )
    parameters = {"latent": Range(low=1, high=8), "width": [32, 64], "scaling": ["minmax", "log"]}
    space = Space(parameters=parameters)
    run = SimpleNamespace(
        best_epochs=best_epochs,
        varied_parameters=list(parameters),
        space=space,
        get_column=lambda: "value",
    )

    assert next(iter(compute_importance(run))) == "scaling"
