"""Figures of a run's trials: learning curves, the heat map and parameter importance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from raysearch.formatting import format_column_name, format_value
from raysearch.reporting.figures import style
from raysearch.reporting.figures.counts import MAX_ANNOTATED_COLUMNS, draw_cells, finish_bar_chart
from raysearch.reporting.figures.style import BLUE, COLOUR_MAP, DARK_GREY, GREY, ORANGE

MAX_CURVES = 120
MAX_ROWS, MAX_COLUMNS = 12, 64


def learning_curves(
    trials: pd.DataFrame, column: str, winners: Sequence[int] = (), *, axes: Axes | None = None
) -> Figure:
    """Plot one line per trial against the epoch, with a cross where it was pruned.

    Args:
        trials: Rows of trials.parquet.
        column: The column to plot.
        winners: The numbers of the trials to highlight.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.learning_curves(result.trials, "val_auc")
    """
    axes, numbers = style.prepare_axes(axes), trials["trial"].unique()
    sample = np.random.default_rng(0).permutation(numbers)[:MAX_CURVES]
    trials = trials[trials["trial"].isin([*sample, *winners])]
    is_best, is_pruned = trials["trial"].isin(winners), trials["state"] == "pruned"
    alpha = 0.55 if len(sample) < MAX_CURVES else 0.25
    faint_style: Any = {"color": BLUE, "lw": 0.8, "alpha": alpha}
    legend: list[tuple[str, Any]] = []
    for name, rows, series_style in (
        ("pruned", trials[is_pruned], {"color": GREY, "lw": 0.7, "alpha": 0.8}),
        ("not pruned" if is_pruned.any() else "others", trials[~is_best & ~is_pruned], faint_style),
        ("best", trials[is_best & ~is_pruned], {"color": ORANGE, "lw": 1.2}),
    ):
        if rows.empty:
            continue
        points = rows[["epoch", column]].to_numpy(float)
        curves = [points[indices] for indices in rows.groupby("trial").indices.values()]
        handle: Any = axes.add_collection(LineCollection(curves, **series_style))
        last_points = np.array([curve[-1] for curve in curves]).T
        if name == "pruned":
            (handle,) = axes.plot(*last_points, "x", color=DARK_GREY, ms=4, mew=0.9)
        else:  # A trial that was evaluated once has no line.
            axes.plot(*last_points, "o", color=series_style["color"], ms=2.5, mew=0)
        legend.append((name, handle))
    axes.set_xlim(left=0)
    # Exclude the first epochs' low values from the y range, but keep each trial's last value.
    low = min(trials[column].quantile(0.03), trials.groupby("trial")[column].last().min())
    if margin := 0.05 * (trials[column].max() - low):
        axes.set_ylim(low - margin, trials[column].max() + margin)
    style.set_integer_x_axis(axes)
    return style.finish_figure(axes, "epoch", format_column_name(column), legend)


def heat_map(
    trials: pd.DataFrame,
    column: str,
    by: Sequence[str] = ("width",),
    *,
    octaves: bool = False,
    axes: Axes | None = None,
) -> Figure:
    """Plot a metric's mean by latent size and other parameters.

    Args:
        trials: Rows of trials.parquet. Only those marked `best` are used.
        column: The column to plot.
        by: The parameters on the y axis.
        octaves: Whether to bin the latent sizes as 1, 2-3, 4-7 and so on, if there are many.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.heat_map(result.trials, "val_mcc", by=["depth", "width"])
    """
    axes, trials = style.prepare_axes(axes), trials[trials["best"]]
    keys = [_bin_into_octaves(trials[name], MAX_ROWS) for name in by]
    sizes = _bin_into_octaves(trials["latent"], MAX_ANNOTATED_COLUMNS if octaves else MAX_COLUMNS)
    table = trials.groupby([*keys, sizes], observed=True)[column].mean().unstack()
    table = table[table.max(axis=1).rank(ascending=False, method="first") <= MAX_ROWS]
    values = table.to_numpy(float)
    # Clip the lowest tenth, or outliers would compress the colour range of the other cells.
    low, high = np.nanquantile(values, [0.1, 1])
    texts = [[f"{value:.3f}".removeprefix("0") for value in row] for row in values]
    draw_cells(axes, ((values - low) / (high - low or 1)).clip(0), texts)
    step = 1 + (table.shape[1] - 1) // 11
    axes.set_xticks(range(table.shape[1])[::step], map(str, table.columns[::step]))
    levels = ((f"≤ {low:.3f}", 0.0), (f"{(low + high) / 2:.3f}", 0.5), (f"{high:.3f}", 1.0))
    legend = [(name, Patch(color=COLOUR_MAP(shade))) for name, shade in levels]
    names = [", ".join(map(format_value, key)) for key in table.index.to_frame().itertuples(False)]
    x_label = f"latent size (colour: {format_column_name(column)})"
    height = min(max(0.5 * len(table), 1.2), style.HEIGHT)
    return style.finish_figure(axes, x_label, ", ".join(by), legend, y_ticks=names, height=height)


def _bin_into_octaves(values: pd.Series, max_count: int) -> pd.Series:
    """Bin integers as 1, 2-3, 4-7 and so on, if there are over `max_count` distinct values."""
    if values.nunique() <= max_count or values.dtype.kind != "i":
        return values
    edges = [2**power for power in range(int(values.max()).bit_length() + 1)]
    names = [f"{low}-{2 * low - 1}" if low > 1 else "1" for low in edges[:-1]]
    return pd.cut(values, edges, right=False, labels=names)


def parameter_importance(shares: Mapping[str, float], *, axes: Axes | None = None) -> Figure:
    """Plot the importance of each parameter.

    Args:
        shares: Importances by parameter name, which sum to 1.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.parameter_importance(optuna.importance.get_param_importances(result.study))
    """
    axes = style.prepare_axes(axes)
    axes.barh(range(len(shares)), list(shares.values()), 0.62, color=BLUE)
    names = [name.replace("_", " ") for name in shares]
    return finish_bar_chart(axes, names, [f"{s:.0%}" for s in shares.values()], "importance", 1)
