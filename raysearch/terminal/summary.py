"""The summaries that commands print when they finish. Each is rendered from its JSON form."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from raysearch import formatting
from raysearch.reporting import (
    REPORT_FILE_NAME,
    comparison_text,
    latent_text,
    summary_text,
    verdicts,
)
from raysearch.storage.summary import ComparisonSummary, RunSummary
from raysearch.terminal.latent import render_latent


def print_trimmed(console: Console, renderable: RenderableType) -> None:
    """Print `renderable` without the spaces that pad its tables' lines."""
    for segments in Segment.split_lines(console.render(renderable)):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def render_run(content: Mapping[str, Any]) -> RenderableType:
    summary = RunSummary.model_validate(content)
    data_name = formatting.format_data_name(summary.data.name, summary.data.generated)
    title = "Best detector" if summary.other_families else f"Best {summary.model}"
    title = "No recommended detector" if summary.first_test.is_at_chance else title
    heading = Text(f"\n{title} for {formatting.replace_unprintable(data_name)}", "bold")
    metrics = _create_metrics_table()
    for row in summary_text.iter_metric_rows(summary):
        metrics.add_row(Text(row.name), *row.cells, style=row.style)
    columns = Column(style="bold", no_wrap=True), Column(overflow="fold")
    details = Table.grid(*columns, padding=(0, 2))
    for label, text in (rows := list(_iter_run_details(summary))):
        style = "yellow" if label == "Warning" else ""
        details.add_row(label, Text(formatting.replace_unprintable(text)), style=style)
    is_prefixed = summary.other_families or summary.first_test.is_at_chance
    configs = [
        Text(f"{model}: " * bool(is_prefixed) + summary_text.format_best_config(family))
        for model, family in summary.families.items()
    ]
    width = max(len(label) for label, _ in rows) + 2
    paths = (to_unwrapped_text(f"{label:{width}}{text}") for label, text in _iter_paths(summary))
    lead = [render_latent(summary, latent)] if (latent := summary.leading_latent) else []
    return Group(*lead, heading, *configs, Text(), metrics, Text(), details, *paths)


def to_unwrapped_text(line: str, style: str = "") -> Text:
    """Keep `line` whole, so that a path or a command in it can be copied."""
    return Text(formatting.replace_unprintable(line), style, no_wrap=True, overflow="ignore")


def render_comparison(content: Mapping[str, Any]) -> RenderableType:
    summary = ComparisonSummary.model_validate(content)
    data_name = formatting.replace_unprintable(summary.data.name)
    heading = formatting.format_data_name(data_name, summary.data.generated)
    heading += f": {summary.metric_name} lost against the full scan"
    header, rows = comparison_text.format_strategy_rows(summary)
    columns = [Column(name, justify="right") for name in header[1:]]
    table = Table(header[0], *columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(row.name, *row.cells, style=row.style)
    footer = f"\n{comparison_text.describe_columns(summary)}\n"
    footer += f"Output directory: {formatting.format_path(summary.directory)}"
    if (report_path := Path(summary.directory, REPORT_FILE_NAME)).exists():
        footer += f"\nReport: {formatting.format_path(report_path)}"
    return Group(Text(heading, "bold"), Text(), table, Text(footer))


def render_predictions(summary: Mapping[str, Any]) -> RenderableType:
    row_count, alert_count = summary["rows"], summary["alerts"]
    counts = f"{formatting.format_count(row_count, 'row')}, {alert_count:,} alert"
    lines = [f"{counts}{'s' * (alert_count != 1)} ({alert_count / (row_count or 1):.1%})"]
    if days := summary.get("days"):
        rate, duration = _format_daily_rate(summary), formatting.format_days(days)
        lines.append(f"Alerts per day: {rate}, from {duration} of traffic")
    if sources := summary.get("top_sources"):
        counts = ", ".join(f"{address} ({count:,})" for address, count in sources.items())
        lines.append(f"Sources with the most alerts: {counts}")
    lines += _list_input_findings(summary)
    if summary["generated"]:
        lines.append("The detector was trained on generated data.")
    if "metrics" not in summary:
        return Group(*map(to_unwrapped_text, lines))
    table, metrics = _create_metrics_table(), summary["metrics"]
    table.add_row("labelled rows", *formatting.format_metric_cells(metrics))
    counts = "   ".join(f"{name.upper()} {metrics[name]:,}" for name in ("tp", "fp", "fn", "tn"))
    return Group(*map(to_unwrapped_text, lines), table, Text(counts))


def render_calibration(summary: Mapping[str, Any]) -> RenderableType:
    headers = ["threshold", "FPR", *["alerts per day"] * ("alerts_per_day" in summary["after"])]
    columns = [Column(header, justify="right") for header in headers]
    table = Table("", *columns, box=None, pad_edge=False, header_style="dim")
    for name in ("before", "after"):
        rates = summary[name]
        cells = [f"{rates['threshold']:.4g}", _format_rate(rates["fpr"]), _format_daily_rate(rates)]
        table.add_row(name, *cells[: len(headers)], style="bold" * (name == "after"))
    others = summary["rows"] - summary["normal_rows"]
    heading = f"Calibrated on {summary['normal_rows']:,} normal rows"
    heading += f"; {others:,} without the normal label are left out" * bool(others)
    interval = " to ".join(map(_format_rate, summary["fpr_interval"]))
    directory = shlex.quote(formatting.format_path(summary["detector"]))
    lines = [f"On more of the same traffic, expect an FPR of {interval} (95% interval)."]
    lines += [*_list_input_findings(summary), f"Next: raysearch predict {directory} FILE"]
    return Group(Text(heading), table, *map(to_unwrapped_text, lines))


def _list_input_findings(summary: Mapping[str, Any]) -> list[str]:
    repairs = [f"{repair}: {count:,}" for repair, count in summary["repairs"].items()]
    return repairs + summary["warnings"]


def _format_rate(rate: float) -> str:
    return f"{rate:.2%}" if rate >= 0.001 else f"{100 * rate:.2g}%"


def _format_daily_rate(rates: Mapping[str, float]) -> str:
    rate = rates.get("alerts_per_day", 0)
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def _create_metrics_table() -> Table:
    columns = [Column(header, justify="right") for header in formatting.METRIC_HEADERS.values()]
    return Table("", *columns, box=None, pad_edge=False, header_style="dim")


def _iter_run_details(summary: RunSummary) -> Iterator[tuple[str, str]]:
    """Yield the (label, text) pairs that follow the table of metrics."""
    best, test = summary.best, summary.first_test
    yield from (("Warning", text) for text in verdicts.iter_warnings(summary))
    if summary.latent and not summary.leading_latent:
        yield "Latent size", latent_text.describe_latent(summary, summary.latent)
    if 1 < len(test.tpr_by_class) <= 12:
        yield "Detected", ", ".join(f"{n} {r['tpr']:.0%}" for n, r in test.tpr_by_class.items())
    yield from verdicts.iter_novelty_rates(test)
    if multiclass := test.multiclass:
        by_class = f"over {len(multiclass.confusion)} classes {multiclass.accuracy:.1%}"
        yield "Accuracy", f"binary {best.test['accuracy']:.1%}, {by_class}"
    yield "Validation", summary_text.describe_validation(summary)
    yield "Detector", verdicts.describe_detector(summary)
    if summary.best_baseline:
        yield "Baselines", verdicts.describe_baselines(summary, summary.best_baseline)
    yield "Cost", summary_text.describe_cost(summary.cost)
    if summary.cost.states.get("paused"):
        yield "Unfinished", summary_text.TIME_LIMIT_NOTICE


def _iter_paths(summary: RunSummary) -> Iterator[tuple[str, str]]:
    if (report_path := Path(summary.directory, REPORT_FILE_NAME)).exists():
        yield "Report", formatting.format_path(report_path)
    if not summary.first_test.is_at_chance:
        directory = shlex.quote(formatting.format_path(summary.directory))
        yield "Next", f"raysearch predict {directory} FILE"
