"""The figure of `compare`."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysearch.reporting.figures import style
from raysearch.storage.summary import Summary

LINEAR_REGRET = 0.01
"""If some regrets are far above this, the y axis is linear below it and logarithmic above."""
REGRET_TICKS = (-0.1, -0.01, 0, 0.005, 0.01, 0.03, 0.1, 0.3, 1)
UNCONNECTED_STYLE = {"color": style.DARK_GREY, "ls": "", "mfc": "none"}
"""For a strategy with one point in the figure."""


def regret_against_cost(summary: Mapping[str, Any], *, axes: Axes | None = None) -> Figure:
    """Plot each strategy's regret against its cost, with 95% intervals.

    Args:
        summary: The summary of a comparison.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.regret_against_cost(raysearch.compare("runs/scan").summary)
    """
    axes, table = style.prepare_axes(axes), pd.DataFrame(summary["strategies"])
    axes.axhline(0, color=style.BLACK, lw=0.8)
    unused_colours, markers = cycle([style.ORANGE, style.BLUE, *style.PALETTE[2:]]), cycle("sD^vP")
    colours: dict[str, str] = {}
    legend = []
    for name, rows in table.groupby("strategy", sort=False):
        rows = rows.sort_values("budget")
        sampler, _, pruner = str(name).partition(" + ")
        series_style: dict[str, Any]
        if (table["strategy"].str.partition(" + ")[0] == sampler).sum() > 1:
            colour = colours[sampler] = colours.get(sampler) or next(unused_colours)
            series_style = {"marker": "o", "color": colour, "ls": ":" if pruner else "-", "ms": 3}
        else:
            series_style = UNCONNECTED_STYLE | {"marker": next(markers)}
        cost = rows["epochs"] / summary["scan"]["epochs_per_trial"]
        bounds = np.transpose(rows["interval"].tolist())
        axes.vlines(cost, *bounds, color=series_style["color"], lw=0.8, alpha=0.3)
        legend.append((str(name), axes.plot(cost, rows["regret"], lw=1.3, **series_style)[0]))
    style.set_log_x_axis(axes, [2**power for power in range(14)], "{}")
    # A strategy with few replays has a long interval, which must not set the y range.
    low, high = min(table["regret"].min(), 0), max(table["regret"].max(), 0.001)
    axes.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    if high > 5 * LINEAR_REGRET:
        axes.set_yscale("symlog", linthresh=LINEAR_REGRET)
        axes.set_yticks(REGRET_TICKS, [f"{tick:g}" for tick in REGRET_TICKS])
        axes.set_ylim(min(1.2 * low, -0.3 * LINEAR_REGRET), 1.5 * high)
    y_label = f"{Summary.model_validate(summary).metric_name} lost"
    return style.finish_figure(axes, "cost, in complete trainings", y_label, legend, height=2.5)
