"""The report's tables, with their cells formatted as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from raysearch import formatting
from raysearch.data import DataReport
from raysearch.formatting import METRIC_HEADERS, METRIC_NAMES, format_metric, format_metric_cells
from raysearch.reporting import comparison_text, summary_text
from raysearch.reporting.run_view import RunView
from raysearch.reporting.summary_text import TableRow
from raysearch.reporting.verdicts import describe_detector, format_difference_interval
from raysearch.storage.summary import (
    ComparisonSummary,
    ConfigStats,
    DetectionRate,
    FamilyResult,
    RunSummary,
)


class ReportTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[TableRow]
    caption: str = ""
    collapsed: bool = False
    numeric: bool = True
    wide: bool = False

    @property
    def nonempty_indices(self) -> list[int]:
        """The indices into `TableRow.cells` of the columns that have at least one value."""
        return [i for i in range(len(self.header) - 1) if any(row.cells[i] for row in self.rows)]


def build_run_tables(run: RunView) -> dict[str, list[ReportTable]]:
    """Return the tables of each section of the page."""
    tables = {"data": list(_iter_data_tables(run.metadata.data.report))}
    if run.summary:
        tables["detection"] = list(_iter_detection_tables(run.summary))
        for name, view in zip(("trials", "classifier"), (run, *run.other_families), strict=False):
            tables[name] = list(_iter_config_tables(view, view.family)) if view.family else []
    return tables


def build_strategies_table(summary: ComparisonSummary) -> ReportTable:
    header, rows = comparison_text.format_strategy_rows(summary)
    caption = comparison_text.describe_columns(summary)
    return ReportTable("Every strategy and budget", header, rows, caption)


def _iter_detection_tables(summary: RunSummary) -> Iterator[ReportTable]:
    test, rows = summary.first_test, list(summary_text.iter_metric_rows(summary))
    caption = f"Validation: {summary_text.describe_validation(summary)}. "
    caption += f"Detector: {describe_detector(summary)}"
    yield ReportTable("Metrics", ["", *METRIC_HEADERS.values()], rows, caption)
    if members := summary.best.members:
        rows = [TableRow(m.description, [m.branch, f"{m.gain:+.3f}"]) for m in members]
        caption = f"A gain is what the member adds to the {summary.metric_name} of those above it."
        yield ReportTable("Members of the detector", ["member", "branch", "gain"], rows, caption)
    if summary.baselines:
        yield _build_baselines_table(summary)
    if test.multiclass:
        rows = _format_group_rows(test.multiclass.by_class, "recall", "precision", "f1")
        header = ["class", "test rows", "recall", "precision", "F1"]
        yield ReportTable("Classification", header, rows)
        classes, confusion = test.multiclass.classes, test.multiclass.confusion
        rows = [
            TableRow(name, [f"{n:,}" for n in row])
            for name, row in zip(classes, confusion, strict=False)
        ]
        header, caption = ["true class", *classes], "Test rows. Each column is a predicted class."
        yield ReportTable("Confusion matrix counts", header, rows, caption, collapsed=True)
    if len(test.tpr_by_type) > 1:
        unseen = test.unseen.types if test.unseen else ()
        rows = [
            row._replace(cells=[*row.cells, "yes" * (row.name in unseen)])
            for row in _format_group_rows(test.tpr_by_type, "tpr")
        ]
        header = ["type", "test rows", "detected", "unseen"]
        yield ReportTable("Every attack type", header, rows, collapsed=True)


def _format_group_rows(groups: Mapping[str, Mapping], *metrics: str) -> list[TableRow]:
    """Return one row per class or attack type: its row count, then `metrics`."""
    return [
        TableRow(name, [f"{group['rows']:,}", *(format_metric(n, group[n]) for n in metrics)])
        for name, group in groups.items()
    ]


def _build_baselines_table(summary: RunSummary) -> ReportTable:
    test, metric = summary.first_test, summary.binary_objective

    def format_unseen(rate: DetectionRate | None) -> str:
        return format_metric("tpr", rate.tpr) if rate and test.known else ""

    cells = [*format_metric_cells(test.metrics), format_unseen(test.unseen), ""]
    rows = [TableRow("this detector", cells, "bold")]
    for name, baseline in summary.baselines.items():
        difference = baseline.differences.get(metric)
        interval = format_difference_interval(difference.interval) if difference else ""
        cells = [*format_metric_cells(baseline.test), format_unseen(baseline.unseen), interval]
        rows.append(TableRow(name, cells))
    caption = "Each has its threshold set on validation rows, as the detector has."
    if any(baseline.differences for baseline in summary.baselines.values()):
        caption += f" The lead is the detector's {METRIC_NAMES[metric]} minus the baseline's on "
        caption += "the same rows, as a 95% interval."
    header = ["on test rows", *METRIC_HEADERS.values(), "unseen types", "lead"]
    return ReportTable("Baselines", header, rows, caption, wide=True)


def _iter_config_tables(run: RunView, family: FamilyResult) -> Iterator[ReportTable]:
    varied = run.varied_parameters

    def format_row(stats: ConfigStats, style: str = "") -> TableRow:
        name = formatting.format_parameters({name: stats.config[name] for name in varied})
        return TableRow(name, [summary_text.format_seed_stats(family.objective, stats)], style)

    if family.runners_up:
        rows = [format_row(family.best, "bold"), *map(format_row, family.runners_up)]
        header = ["configuration", formatting.format_column_name(run.get_column())]
        caption = "Mean and standard deviation over seeds. The first is the selected one."
        yield ReportTable("Finalists", header, rows, caption)
    rows = [
        TableRow(name, [f"{v:.4g}" if isinstance(v, float) else str(v)], "bold" * (name in varied))
        for name, v in family.best.config.items()
    ]
    header, caption = ["parameter", "value"], "The run tuned those in bold."
    yield ReportTable("The full selected configuration", header, rows, caption, collapsed=True)


def _iter_data_tables(report: DataReport) -> Iterator[ReportTable]:
    rows = summary_text.format_class_counts(report.class_counts)
    header = ["class", *report.class_counts]
    yield ReportTable("Rows by class", header, rows, f"Split {report.split}.")
    rows = [
        TableRow(c.name, [c.role, str(c.inputs or ""), c.reason], "dim" * (c.role == "left out"))
        for c in report.columns
    ]
    header = ["column", "role", "inputs", "remarks"]
    yield ReportTable(f"All {len(rows):,} columns", header, rows, collapsed=True, numeric=False)
