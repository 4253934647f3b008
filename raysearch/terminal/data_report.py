"""A `DataReport` for the terminal."""

from itertools import groupby

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from raysearch.data.metadata import DataReport
from raysearch.errors import format_list
from raysearch.formatting import capitalise_first, format_data_name, replace_unprintable
from raysearch.reporting.summary_text import format_class_counts
from raysearch.terminal.summary import to_unwrapped_text

_ROLE_STYLES = {"label": "cyan", "left out": "yellow"}


def render_data_report(report: DataReport) -> RenderableType:
    """Return the output of `raysearch inspect`."""
    name = format_data_name(report.name, report.generated)
    heading = f"{name}: {report.rows:,} rows, {report.inputs:,} inputs"
    exporter, warnings = f" ({report.exporter})" if report.exporter else "", report.list_warnings()
    return Group(
        _to_text(heading, "bold"),
        _to_text(f"Read from {format_list(report.files, 20)}{exporter}"),
        *([_to_text(report.credit)] if report.credit else []),
        "",
        _build_column_table(report),
        "",
        _to_text(f"Split {report.split}"),
        _build_class_table(report),
        *([""] if warnings else []),
        *(to_unwrapped_text(capitalise_first(line), "yellow") for line in warnings),
    )


def _build_column_table(report: DataReport) -> Table:
    """Adjacent columns with the same role and reason share a row."""
    table = _create_table(Column("Columns", overflow="fold"), Column("Role", no_wrap=True))
    table.add_column("Inputs", justify="right")
    table.add_column("", overflow="fold")
    groups = groupby(report.columns, lambda c: (c.role, c.reason, c.role == "category" and c.name))
    for (role, reason, _), group in groups:
        columns = list(group)
        input_count = sum(column.inputs for column in columns)
        names = _to_text(", ".join(column.name for column in columns))
        table.add_row(
            names, role, str(input_count or ""), _to_text(reason), style=_ROLE_STYLES.get(role)
        )
    return table


def _build_class_table(report: DataReport) -> Table:
    columns = [Column(_to_text(split), justify="right") for split in report.class_counts]
    table = _create_table(Column("Class"), *columns)
    for row in format_class_counts(report.class_counts):
        table.add_row(_to_text(row.name), *row.cells, style=row.style)
    return table


def _create_table(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _to_text(text: str, style: str = "") -> Text:
    """Wrap text from the user's files, so that it is neither markup nor an escape sequence."""
    return Text(replace_unprintable(text), style)
