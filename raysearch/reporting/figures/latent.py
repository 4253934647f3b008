"""Figures of a metric against latent size."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysearch.formatting import format_column_name, format_parameters
from raysearch.reporting.figures import style
from raysearch.reporting.figures.style import BLUE, GREY, ORANGE, PALETTE, Legend

MAX_LINEAR_SIZE = 64


def against_latent(
    trials: pd.DataFrame,
    column: str,
    by: Sequence[str] = (),
    *,
    best: int | None = None,
    ties: Sequence[int] = (),
    axes: Axes | None = None,
) -> Figure:
    """Plot a metric's mean over seeds against latent size, with one standard deviation.

    Args:
        trials: Rows of trials.parquet. Only those marked `best` are used.
        column: The column to plot.
        by: Parameters. Each combination of their values gets a line.
        best: A latent size to mark as the best.
        ties: Latent sizes to mark as tied with it.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.against_latent(result.trials, "val_mcc", by=["width"])
    """
    axes, trials = style.prepare_axes(axes), trials[trials["best"]]
    lines = {"mean over seeds": trials}
    if by:
        groups = trials.groupby(list(by))
        lines = {format_parameters(dict(zip(by, key, strict=True))): rows for key, rows in groups}
    legend = [
        (name, _plot_mean_and_std(axes, rows["latent"], rows[column], colour))
        for (name, rows), colour in zip(lines.items(), cycle(PALETTE))
    ]
    _set_size_axis(axes, trials["latent"])
    legend += _mark_best_size(axes, best, ties)
    return style.finish_figure(axes, "latent size", format_column_name(column), legend)


def detection_against_latent(trials: pd.DataFrame, *, axes: Axes | None = None) -> Figure:
    """Plot each attack class's test detection rate against latent size.

    Args:
        trials: Rows of a scan's trials.parquet, for one structure.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.detection_against_latent(result.trials.query("width == 32"))
    """
    axes, trials = style.prepare_axes(axes), trials[trials["best"]]
    rates = trials.filter(regex="^test_tpr_")
    lowest_columns = rates.mean().nsmallest(len(PALETTE)).index
    legend = []
    for name, colour in zip(rates.columns.intersection(lowest_columns), PALETTE, strict=False):
        line = _plot_mean_and_std(axes, trials["latent"], rates[name], colour)
        legend.append((name.removeprefix("test_tpr_"), line))
    _set_size_axis(axes, trials["latent"])
    style.set_percent_y_axis(axes)
    return style.finish_figure(axes, "latent size", "test detection rate", legend)


def latent_estimate(
    answer: Mapping[str, Any], trials: pd.DataFrame, column: str, *, axes: Axes | None = None
) -> Figure:
    """Plot the fitted curve of a metric against latent size, over its trials.

    Args:
        answer: One of `latent.structures` in the summary.
        trials: Rows of trials.parquet. Only those marked `best` are used.
        column: The column to plot.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.latent_estimate(structure, result.trials, "val_mcc")
    """
    axes, trials = style.prepare_axes(axes), trials[trials["best"]]
    sizes, mean, std = (np.array(answer["curve"][name]) for name in ("sizes", "mean", "std"))
    band = axes.fill_between(sizes, mean - 2 * std, mean + 2 * std, color=BLUE, alpha=0.16, lw=0)
    (line,) = axes.plot(sizes, mean, color=BLUE, lw=1.6)
    (points,) = axes.plot(trials["latent"], trials[column], "o", color=style.BLACK, ms=3, mew=0)
    _set_size_axis(axes, pd.Series(sizes))
    legend_items = _mark_best_size(axes, answer["size"], answer["ties"])
    legend: Legend = [("estimate", (band, line)), ("trial", points), *legend_items]
    return style.finish_figure(axes, "latent size", format_column_name(column), legend)


def trials_against_latent(
    trials: pd.DataFrame, column: str, winners: Sequence[int] = (), *, axes: Axes | None = None
) -> Figure:
    """Plot one point per trial against latent size, for runs that vary other parameters too.

    Args:
        trials: Rows of trials.parquet. Only those marked `best` are used.
        column: The column to plot.
        winners: The numbers of the trials to highlight.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.trials_against_latent(result.trials, "val_mcc")
    """
    axes, trials = style.prepare_axes(axes), trials[trials["best"]]
    is_best, is_complete = trials["trial"].isin(winners), trials["state"] == "complete"
    legend = []
    for name, rows, colour in (
        ("stopped early", trials[~is_best & ~is_complete], GREY),
        ("complete", trials[~is_best & is_complete], BLUE),
        ("best", trials[is_best], ORANGE),
    ):
        if len(rows):
            points = axes.plot(
                rows["latent"], rows[column], "o", color=colour, ms=5, mec="w", mew=0.5
            )
            legend.append((name, points[0]))
    _set_size_axis(axes, trials["latent"], max_linear_size=16)
    return style.finish_figure(axes, "latent size", format_column_name(column), legend)


def _plot_mean_and_std(axes: Axes, sizes: pd.Series, values: pd.Series, colour: str) -> Any:
    by_size = values.groupby(sizes)
    mean, std = by_size.mean(), by_size.std()
    axes.fill_between(mean.index, mean - std, mean + std, color=colour, alpha=0.16, lw=0)
    return axes.plot(mean.index, mean, "o-", color=colour, lw=1.4, ms=3, mew=0)[0]


def _set_size_axis(axes: Axes, sizes: pd.Series, max_linear_size: int = MAX_LINEAR_SIZE) -> None:
    if sizes.max() > min(max_linear_size, 2 * sizes.nunique()):
        style.set_log_x_axis(axes, [2**power for power in range(14)], "{}")
    else:
        style.set_integer_x_axis(axes)


def _mark_best_size(axes: Axes, best: int | None, ties: Sequence[int]) -> list[tuple[str, Any]]:
    legend_items: list[tuple[str, Any]] = []
    if best is not None:
        line = axes.axvline(best, color=style.BLACK, lw=0.9, ls=(0, (3, 2)))
        legend_items.append((f"best: {best}", line))
    if len(ties) > 1:
        low, high = axes.get_ylim()
        axes.set_ylim(low - 0.06 * (high - low), high)
        heights, transform = [0.025] * len(ties), axes.get_xaxis_transform()
        (marks,) = axes.plot(ties, heights, "^", color=ORANGE, ms=5, mew=0, transform=transform)
        legend_items.append(("ties", marks))
    return legend_items
