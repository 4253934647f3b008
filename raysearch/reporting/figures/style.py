"""The style that all figures share, and their export to SVG and PNG.

Margins are computed from the label lengths: a layout engine would draw everything twice.
"""

import io
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from raysearch.atomic_write import open_output
from raysearch.formatting import replace_unprintable

BLACK, DARK_GREY, GREY, LIGHT_GREY = "#1b2430", "#5b6675", "#a9b2be", "#e6e9ee"
BLUE, ORANGE = "#1f63b5", "#d9640f"
PALETTE = (BLUE, ORANGE, "#12876f", "#9a4fb0", "#b8960c", "#48a9dc", "#c2395b", DARK_GREY)
COLOUR_MAP = LinearSegmentedColormap.from_list("shades", ["#edf3fb", "#7fabdd", "#123f78"])

# In inches. At this width a figure is legible on a phone, and fits a paper's column.
WIDTH, HEIGHT, LINE_HEIGHT, CHARACTER_WIDTH = 4.4, 2.2, 0.19, 0.072
FONT_SIZE = 9
MAX_LABEL_LENGTH = 22
FILE_EXTENSIONS = ("svg", "png")

Legend = Sequence[tuple[str, Artist | tuple[Artist, ...]]]


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_svg_(self) -> str:
        return render_svg(self)


def prepare_axes(axes: Axes | None) -> Axes:
    """Apply the shared style to `axes`, or to the axes of a new figure."""
    axes = axes or NotebookFigure(facecolor="white").add_axes((0, 0, 1, 1))
    axes.tick_params(length=0, pad=4, labelsize=FONT_SIZE, labelcolor=DARK_GREY)
    axes.locator_params(nbins=5)
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    return axes


def finish_figure(
    axes: Axes,
    x_label: str = "",
    y_label: str = "",
    legend: Legend = (),
    *,
    y_ticks: Sequence[str] = (),
    width: float = WIDTH,
    height: float = HEIGHT,
    right: float = 0.2,
    bottom: float = 0.48,
) -> Figure:
    """Add the labels and the legend, and size the figure. Lengths are in inches.

    `y_ticks` labels y = 0, 1, ... from the top. Without it, the y axis is numeric.
    """
    left = 0.45
    if y_ticks:
        axes.set_yticks(range(len(y_ticks)), [*map(escape_label, y_ticks)], color=BLACK)
        axes.set_ylim(len(y_ticks) - 0.5, -0.5)
        left = 0.15 + estimate_text_width(y_ticks)
    else:
        axes.grid(axis="y", color=LIGHT_GREY, linewidth=0.8)
    left += 0.22 if y_label else 0
    axes.set_xlabel(x_label, size=FONT_SIZE, color=DARK_GREY)
    axes.set_ylabel(y_label, size=FONT_SIZE, color=DARK_GREY)
    figure = cast(Figure, axes.figure)
    is_standalone = isinstance(figure, NotebookFigure)
    line_count = _add_legend(axes, legend, is_standalone) if legend else 0
    if is_standalone:
        total_height = bottom + height + 0.14 + line_count * LINE_HEIGHT
        axes_width = width - left - right
        figure.set_size_inches(width, total_height)
        axes.set_position(
            (left / width, bottom / total_height, axes_width / width, height / total_height)
        )
        axes.xaxis.set_label_coords(0.5, (0.2 - bottom) / height)
        axes.yaxis.set_label_coords((0.17 - left) / axes_width, 0.5)
    return figure


def _add_legend(axes: Axes, legend: Legend, is_standalone: bool) -> int:
    """Add the legend above the axes, and return its number of lines."""
    names = [name for name, _ in legend]
    widths = np.array([0.9 * estimate_text_width([name]) + 0.36 for name in names])
    max_width = WIDTH if is_standalone else axes.bbox.width / axes.figure.dpi
    column_count = len(names)
    while column_count > 1 and sum(map(max, np.array_split(widths, column_count))) > max_width:
        column_count -= 1
    legend_artist = axes.legend(
        [handle for _, handle in legend],
        ["-"] * len(names),  # Matplotlib would drop a name that starts with an underscore.
        loc="upper left" if is_standalone else "lower left",
        bbox_to_anchor=(0, 1),
        bbox_transform=axes.figure.transFigure if is_standalone else axes.transAxes,
        ncols=column_count,
        frameon=False,
        fontsize=FONT_SIZE - 0.5,
        labelcolor=BLACK,
        borderaxespad=0,
        borderpad=0.2,
        handlelength=1.4,
        handletextpad=0.5,
        columnspacing=1,
    )
    for text, name in zip(legend_artist.get_texts(), names, strict=True):
        text.set_text(escape_label(name))
    return math.ceil(len(names) / column_count)


def escape_label(name: str) -> str:
    """Shorten a name from the user's data, and escape it so that it is not parsed as mathtext."""
    if len(name) > MAX_LABEL_LENGTH:
        name = f"{name[: MAX_LABEL_LENGTH - 8]}…{name[-7:]}"
    return replace_unprintable(name).replace("$", r"\$")


def estimate_text_width(names: Sequence[str]) -> float:
    return CHARACTER_WIDTH * min(max(map(len, names)), MAX_LABEL_LENGTH)


def add_text(
    axes: Axes, x: float, y: float, text: str, colour: str = DARK_GREY, **style: Any
) -> None:
    style.setdefault("size", FONT_SIZE - 0.5)
    axes.text(x, y, text, color=colour, va="center", **style)


def set_log_x_axis(axes: Axes, ticks: Sequence[float], tick_format: str) -> None:
    """Make the x axis logarithmic, with those of `ticks` that are within its limits."""
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    low, high = axes.get_xlim()
    visible_ticks = [tick for tick in ticks if low <= tick <= high]
    scale = 100 if tick_format.endswith("%") else 1
    axes.set_xticks(visible_ticks, [tick_format.format(scale * tick) for tick in visible_ticks])


def set_integer_x_axis(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))


def set_percent_y_axis(axes: Axes) -> None:
    axes.set_ylim(-0.02, 1.03)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def mark_generated(figure: Figure) -> None:
    figure.text(0.995, 0.01, "generated data", size=7, color=DARK_GREY, ha="right", va="bottom")


def render_svg(figure: Figure) -> str:
    """Return the figure as an inline `<svg>` element."""
    text = io.StringIO()
    _write_figure(figure, text, "svg")
    element = text.getvalue()[text.getvalue().index("<svg") :]
    # Every figure numbers its groups from 1, and a page's ids must be unique.
    return re.sub(r'<g id="[^"]*"', "<g", element)


def save(figure: Figure, stem: str | Path) -> None:
    """Save a figure as SVG, and as PNG at 300 dots per inch.

    Args:
        figure: A matplotlib figure.
        stem: The path without an extension. Missing directories are created.

    Example:
        >>> figures.save(result.figures["roc"], "figures/roc")
    """
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    for extension in FILE_EXTENSIONS:
        with open_output(Path(f"{stem}.{extension}")) as file:
            _write_figure(figure, file, extension)


def _write_figure(figure: Figure, target: IO, extension: str) -> None:
    """Keep SVG text as text, and omit the metadata that would make the bytes vary."""
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "raysearch"}
    style["font.sans-serif"] = ["DejaVu Sans"]
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type") if extension == "svg" else ())
    with mpl.rc_context(style), warnings.catch_warnings():
        if extension == "svg":  # The viewer draws the text, with its installed fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(target, format=extension, dpi=300, metadata=metadata)
