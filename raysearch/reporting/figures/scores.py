"""Figures of a detector's test scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysearch.data import NORMAL
from raysearch.reporting.figures import style
from raysearch.reporting.figures.style import BLACK, BLUE, DARK_GREY, ORANGE

MAX_CLASSES = 10
BIN_COUNT = 70
ROC_POINT_COUNT = 300


def roc(
    scores: pd.DataFrame,
    points: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    axes: Axes | None = None,
) -> Figure:
    """Plot the ROC curve, with the false positive rate on a log scale.

    Args:
        scores: The content of scores.parquet: a `class` and a `score` per row.
        points: Named operating points, each with `fpr` and `tpr`. The first is highlighted.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.roc(scores, {"detector": result.summary["best"]["test"]})
    """
    axes = style.prepare_axes(axes)
    min_fpr = _draw_roc_curve(axes, scores, BLUE)
    legend: list[tuple[str, Any]] = []
    for (name, point), marker in zip((points or {}).items(), "osD^vP", strict=False):
        colour, fill, size = (DARK_GREY, "none", 5) if legend else (ORANGE, ORANGE, 7)
        position = max(point["fpr"], min_fpr), point["tpr"]
        legend.append((name, axes.plot(*position, marker, color=colour, mfc=fill, ms=size)[0]))
    return _finish_roc(axes, legend)


def roc_by_run(
    runs: Mapping[str, tuple[pd.DataFrame, Mapping[str, Any]]], *, axes: Axes | None = None
) -> Figure:
    """Plot the ROC curves of up to 8 runs, each with its operating point.

    Args:
        runs: By name, the content of scores.parquet, and metrics with `fpr` and `tpr`.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.roc_by_run({"ae": (scores, result.summary["best"]["test"])})
    """
    axes, legend = style.prepare_axes(axes), []
    for (name, (scores, point)), colour in zip(runs.items(), style.PALETTE, strict=False):
        fpr = max(point["fpr"], _draw_roc_curve(axes, scores, colour))
        legend.append((name, axes.plot(fpr, point["tpr"], "o-", color=colour, ms=5)[0]))
    return _finish_roc(axes, legend)


def _draw_roc_curve(axes: Axes, scores: pd.DataFrame, colour: str) -> float:
    """Return the lowest false positive rate of the curve."""
    is_normal = scores["class"] == NORMAL
    normal, attack = (np.sort(scores["score"][rows]) for rows in (is_normal, ~is_normal))
    fp_counts = np.unique(np.geomspace(1, len(normal), ROC_POINT_COUNT).round().astype(int))
    # The lowest thresholds that give at most `fp_counts` false positives.
    thresholds = np.insert(normal, 0, -np.inf)[len(normal) - fp_counts]
    tpr = 1 - attack.searchsorted(thresholds, "right") / len(attack)
    axes.step(fp_counts / len(normal), tpr, where="post", color=colour, lw=1.6)
    return 1 / len(normal)


def _finish_roc(axes: Axes, legend: style.Legend) -> Figure:
    style.set_log_x_axis(axes, [10.0**-power for power in range(6)], "{:g}%")
    style.set_percent_y_axis(axes)
    return style.finish_figure(axes, "false positive rate", "detection rate", legend)


def score_densities(scores: pd.DataFrame, threshold: float, *, axes: Axes | None = None) -> Figure:
    """Plot a histogram of scores per class, scaled to its peak. The end bins hold the outliers.

    Args:
        scores: The content of scores.parquet: a `class` and a `score` per row.
        threshold: The score to mark.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.score_densities(scores, result.detector.threshold)
    """
    axes = style.prepare_axes(axes)
    # Attacks score orders of magnitude above normal rows, and scores can be negative.
    positions, threshold_x = np.arcsinh(scores["score"].astype(float)), np.arcsinh(threshold)
    by_class = positions[np.isfinite(positions)].groupby(scores["class"], observed=True)
    low = min(by_class.quantile(0.01).min(), threshold_x)
    high = max(by_class.quantile(0.98).max(), threshold_x)
    margin = 0.04 * (high - low) or 1
    low, high = low - margin, high + margin
    edges, counts = np.linspace(low, high, BIN_COUNT + 1), scores["class"].value_counts()
    names = sorted(counts[counts > 0].index, key=lambda name: name != NORMAL)[:MAX_CLASSES]
    for row, name in enumerate(names):
        heights = np.histogram(positions[scores["class"] == name].clip(low, high), edges)[0]
        baseline, colour = row + 0.42, BLUE if name == NORMAL else ORANGE
        tops = baseline - 0.84 * heights / (heights.max() or 1)
        axes.stairs(tops, edges, baseline=baseline, fill=True, color=colour, alpha=0.85, lw=0)
    axes.hlines(np.arange(len(names)) + 0.42, low, high, color=style.GREY, lw=0.5)
    threshold_line = axes.axvline(threshold_x, color=BLACK, lw=0.9, ls=(0, (3, 2)))
    ticks = _choose_score_ticks(low, high)
    axes.set_xticks(np.arcsinh(ticks), [f"{t:g}".replace("+0", "").replace("+", "") for t in ticks])
    axes.set_xlim(low, high)
    axes.spines["bottom"].set_visible(False)
    height = max(min(0.9 * len(names), style.HEIGHT), 0.3 * len(names))
    legend = [(f"threshold: {threshold:.3g}", threshold_line)]
    return style.finish_figure(
        axes, "score (arcsinh scale)", "", legend, y_ticks=names, height=height
    )


def _choose_score_ticks(low: float, high: float) -> list[float]:
    """Return round scores between two arcsinh positions, spaced so that their labels fit."""
    magnitudes = [step * 10.0**power for step in (1, 3) for power in range(39)]
    ticks: list[float] = []
    fallbacks = [float(f"{score:.2g}") for score in np.sinh(np.linspace(low, high, 6))]
    for score in (0, *(sign * size for size in magnitudes for sign in (1, -1)), *fallbacks):
        position = np.arcsinh(score)
        if low <= position <= high and (abs(np.arcsinh(ticks) - position) > (high - low) / 6).all():
            ticks.append(score)
    return sorted(ticks)
