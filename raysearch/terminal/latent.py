"""The latent size, its ties and its curve, which lead the summary of `latent`."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from raysearch import formatting
from raysearch.reporting import latent_text
from raysearch.storage.summary import LatentResult, RunSummary

MAX_ROWS = 14
PLOT_WIDTH = 32


def render_latent(summary: RunSummary, latent: LatentResult) -> RenderableType:
    data_name = formatting.format_data_name(summary.data.name, summary.data.generated)
    heading = (
        f"\n{formatting.replace_unprintable(data_name)}: {latent_text.format_headline(latent)}"
    )
    facts = Table.grid(Column(style="bold"), Column(justify="right"), Column(), padding=(0, 2))
    for name, value, detail in latent_text.iter_facts(summary, latent):
        facts.add_row(formatting.capitalise_first(name), value, detail)
    headers = "size", "trainings", f"{summary.metric_name} ±2 SE"
    columns = [Column(header, justify="right") for header in headers]
    curve = Table(*columns, "", "", box=None, pad_edge=False, header_style="dim")
    for cells, style in _iter_curve_rows(latent):
        curve.add_row(*cells, style=style)
    remarks = map(Text, latent_text.iter_remarks(summary, latent))
    return Group(Text(heading, "bold"), Text(), facts, Text(), curve, Text(), *remarks)


def _iter_curve_rows(latent: LatentResult) -> Iterator[tuple[list[str], str]]:
    """Yield (cells, style) for about `MAX_ROWS` sizes, each with its interval drawn as a line."""
    curve = latent.structures[0].curve
    points = [*zip(*(curve[name] for name in ("sizes", "seeds", "mean", "std")), strict=True)]
    indices = {round(len(points) ** (step / (MAX_ROWS - 1))) - 1 for step in range(MAX_ROWS)}
    points = [
        point
        for index, point in enumerate(points)
        if index in indices or len(points) <= MAX_ROWS or point[0] in (latent.size, latent.smallest)
    ]
    low = min(mean - 2 * std for *_, mean, std in points)
    span = max(mean + 2 * std for *_, mean, std in points) - low or 1
    for size, trial_count, mean, std in points:
        start, middle, end = (round(PLOT_WIDTH * (mean + k * std - low) / span) for k in (-2, 0, 2))
        plot = " " * start + "─" * (middle - start) + "●" + "─" * (end - middle)
        mark = "recommended" if size == latent.size else "tie" * (size in latent.ties)
        cells = [str(size), str(trial_count or ""), f"{mean:.3f} ±{2 * std:.3f}", plot, mark]
        yield cells, "bold" if size == latent.size else "" if mark else "dim"
