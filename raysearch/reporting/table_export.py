"""Save the report's tables as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from raysearch.formatting import escape_spreadsheet_cell, replace_unprintable
from raysearch.reporting.tables import ReportTable

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX_ESCAPES |= {"[": "{[}", "*": "{*}"}  # After a row's end, these would be its arguments.
_NUMBERS = re.compile(r"(?:[-+]?[\d.,]+%?| ±| to | \(|\))+")


def serialize_tables(sections: Mapping[str, Sequence[ReportTable]]) -> dict[str, str]:
    """Return the content of each file by its name, such as 'detection_metrics.csv'."""
    files: dict[str, str] = {}
    for section, tables in sections.items():
        for table in tables:
            stem = "_".join(re.findall("[a-z]+", f"{section} {table.title}".lower()))
            files |= {f"{stem}.csv": _serialize_csv(table), f"{stem}.tex": _serialize_latex(table)}
    return files


def _list_rows(table: ReportTable) -> list[list[str]]:
    """Return the header and the rows, without the empty columns."""
    rows = [(table.header[0], table.header[1:]), *((row.name, row.cells) for row in table.rows)]
    return [[name, *(cells[i] for i in table.nonempty_indices)] for name, cells in rows]


def _serialize_csv(table: ReportTable) -> str:
    """Counts lose their thousands separators, so that they are read as numbers."""

    def format_cell(cell: str) -> str:
        return cell.replace(",", "") if _NUMBERS.fullmatch(cell) else escape_spreadsheet_cell(cell)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [format_cell(cell.strip()) for cell in row] for row in _list_rows(table)
    )
    return text.getvalue()


def _serialize_latex(table: ReportTable) -> str:
    """Return a `tabular` that needs the booktabs package."""

    def format_row(row: Sequence[str], style: str = "") -> str:
        cells = [replace_unprintable(cell).translate(str.maketrans(_LATEX_ESCAPES)) for cell in row]
        cells = [re.sub(r"(?<![^ (])-(?=\d)", "$-$", re.sub("^  ", r"\\quad ", c)) for c in cells]
        return (
            " & ".join(rf"\textbf{{{c}}}" if c and style == "bold" else c for c in cells) + r" \\"
        )

    header, *rows = _list_rows(table)
    alignment = "l" + ("r" if table.numeric else "l") * (len(header) - 1)
    lines = [f"% {replace_unprintable(f'{table.title}. {table.caption}').strip()}"]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", format_row(header), r"\midrule"]
    lines += map(format_row, rows, (row.style for row in table.rows), strict=True)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
