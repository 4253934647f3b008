"""Figures of counts and rates by class, from parts of a summary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from numpy.typing import NDArray

from raysearch.metrics.intervals import compute_wilson_interval
from raysearch.reporting.figures import style
from raysearch.reporting.figures.style import BLACK, BLUE, COLOUR_MAP, LIGHT_GREY, ORANGE, Legend

MAX_BARS = 16
MAX_ANNOTATED_COLUMNS = 8
"""A grid of more columns has no room for values at the usual font size."""
MIN_CELL_WIDTH, DENSE_FONT_SIZE = 0.23, 6.5
ROTATED_LABEL_STYLE: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


def detection_rates(
    rates: Mapping[str, Mapping[str, float]], *, axes: Axes | None = None
) -> Figure:
    """Plot the detection rates of the most frequent attacks, with 95% intervals.

    Args:
        rates: `tpr_by_class` or `tpr_by_type` of a test set in the summary.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.detection_rates(result.summary["tests"]["test"]["tpr_by_type"])
    """
    axes = style.prepare_axes(axes)
    most_frequent = sorted(rates, key=lambda name: -rates[name]["rows"])[:MAX_BARS]
    names = sorted(most_frequent, key=lambda name: -rates[name]["tpr"])
    pairs = [(rates[name]["tpr"], rates[name]["rows"]) for name in names]
    bounds = np.transpose([compute_wilson_interval(*pair) for pair in pairs])
    axes.barh(range(len(names)), [rate for rate, _ in pairs], 0.62, color=BLUE, alpha=0.8)
    axes.hlines(range(len(names)), *bounds, color=BLACK, lw=1)
    labels = [f"{rate:.0%} of {row_count:,}" for rate, row_count in pairs]
    return finish_bar_chart(axes, names, labels, "detected", 1)


def generated_rows(table: Mapping[str, Mapping[str, int]], *, axes: Axes | None = None) -> Figure:
    """Plot the original and the generated training rows of each class.

    Args:
        table: `best.notes.generated` in a classifier's summary.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.generated_rows(result.summary["best"]["notes"]["generated"])
    """
    axes, positions = style.prepare_axes(axes), range(len(table))
    original, generated = (
        [row[kind] for row in table.values()] for kind in ("original", "generated")
    )
    legend = [
        ("original", axes.barh(positions, original, 0.62, color=BLUE)[0]),
        ("generated", axes.barh(positions, generated, 0.62, left=original, color=ORANGE)[0]),
    ]
    labels = [f"+{count:,}" for count in generated]
    return finish_bar_chart(axes, list(table), labels, "training rows", legend=legend)


def confusion_matrix(
    counts: Sequence[Sequence[int]], classes: Sequence[str], *, axes: Axes | None = None
) -> Figure:
    """Plot a confusion matrix. A cell is shaded by its fraction of its row.

    Args:
        counts: One row per true class, and one column per predicted class.
        classes: The class names. The last ones may have a column but no row.
        axes: The axes to draw into. Default: those of a new figure.

    Returns:
        The figure.

    Example:
        >>> figures.confusion_matrix([[90, 10], [5, 95]], ["normal", "attack"])
    """
    axes, table = style.prepare_axes(axes), np.array(counts)
    fractions = table / table.sum(1, keepdims=True).clip(1)
    label_width = style.estimate_text_width(classes)
    width = max(style.WIDTH, 0.6 + label_width + MIN_CELL_WIDTH * len(classes))
    is_dense = len(classes) > MAX_ANNOTATED_COLUMNS
    format_count = _abbreviate_count if is_dense else "{:,.0f}".format
    draw_cells(axes, fractions, [[*map(format_count, row)] for row in table], is_dense)
    is_rotated = label_width * len(classes) > width - 0.6 - label_width
    label_style = ROTATED_LABEL_STYLE if is_rotated else {}
    axes.set_xticks(
        range(len(classes)), map(style.escape_label, classes), color=BLACK, **label_style
    )
    height = max(style.HEIGHT, style.LINE_HEIGHT * len(classes))
    bottom = 0.48 + 0.6 * label_width * is_rotated
    return style.finish_figure(
        axes,
        "predicted",
        "true",
        y_ticks=classes[: len(table)],
        width=width,
        height=height,
        bottom=bottom,
    )


def _abbreviate_count(count: int) -> str:
    """Return at most 4 characters, such as '1.2k' or '35k'. An empty cell gets none."""
    rounded = count if count < 1000 else float(f"{count:.2g}")
    return EngFormatter(sep="")(rounded) if count else ""


def finish_bar_chart(
    axes: Axes,
    names: Sequence[str],
    values: Sequence[str],
    x_label: str,
    x_max: float | None = None,
    legend: Legend = (),
) -> Figure:
    """Finish a chart of horizontal bars, with `values` as labels on its right side."""
    for position, value in enumerate(values):
        style.add_text(axes, 1.03, position, value, transform=axes.get_yaxis_transform())
    axes.set_xlim(0, x_max)
    axes.locator_params(axis="x", nbins=2 if x_max else 4)
    axes.xaxis.set_major_formatter(PercentFormatter(x_max) if x_max else EngFormatter(sep=""))
    axes.grid(axis="x", color=LIGHT_GREY, linewidth=0.8)
    height = max(min(0.4 * len(names), style.HEIGHT), style.LINE_HEIGHT * len(names))
    right = 0.15 + style.estimate_text_width(values)
    return style.finish_figure(axes, x_label, "", legend, y_ticks=names, height=height, right=right)


def draw_cells(
    axes: Axes, shades: NDArray, texts: Sequence[Sequence[str]], is_dense: bool = False
) -> None:
    """Draw a grid of cells, shaded from 0 to 1. A NaN cell is left empty.

    `is_dense` selects a small font for `texts`, which is used however many columns there are.
    """
    y, x = (np.arange(length + 1) - 0.5 for length in shades.shape)
    axes.pcolormesh(
        x, y, shades, cmap=COLOUR_MAP, vmin=0, vmax=1, edgecolors="white", linewidth=0.6
    )
    axes.spines["bottom"].set_visible(False)
    font: dict[str, Any] = {"size": DENSE_FONT_SIZE} if is_dense else {}
    if is_dense or shades.shape[1] <= MAX_ANNOTATED_COLUMNS:
        for row, column in np.argwhere(~np.isnan(shades) & (np.array(texts) != "")):
            colour = "white" if shades[row, column] > 0.62 else BLACK
            style.add_text(axes, column, row, texts[row][column], colour, ha="center", **font)
