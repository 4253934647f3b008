"""Detect a text file's separator, header and decimal mark from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from raysearch.data.formats.cell_parsing import parse_number
from raysearch.data.formats.kdd import detect_kdd_header
from raysearch.data.inference.column_names import deduplicate, generate_names
from raysearch.data.limits import MAX_LINE_LENGTH
from raysearch.errors import InputError
from raysearch.formatting import format_count

_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_DECISIVE_LEAD = 2000  # cells, after which the vote on the decimal mark ends
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.I)


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str] | None = None
    width: int = 0
    first_row: int = 0  # the number of lines above the data
    title_count: int = 0  # the non-empty lines above the header
    quote: str | None = '"'
    comment: str | None = None  # starts each line that is not a row
    categorical: Collection[str] = ()  # the columns that the file declares categorical
    missing: Collection[str] = ()  # the file's own markers of a missing value

    @cached_property
    def columns(self) -> list[str]:
        return deduplicate(self.header or generate_names(self.width))

    def split_lines(self, lines: Iterable[str], *, strict: bool = False) -> list[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))
        rows = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        return [[cell.strip() for cell in row] for row in rows]

    def find_line_fault(self, line: str) -> str | None:
        """Return why `line` is not one whole row, or None."""
        if len(line) > MAX_LINE_LENGTH:
            return f"it has over {MAX_LINE_LENGTH:,} characters"
        if line.count(self.separator) == self.width - 1 and (self.quote or "\n") not in line:
            return None
        try:
            (row,) = self.split_lines([line], strict=True)
        except csv.Error:
            return "a quoted cell is not closed"
        if len(row) < self.width or any(row[self.width :]):
            return f"it has {format_count(len(row), 'cell')}, but a row has {self.width}"
        return None

    def strip_comments(self, block: str) -> tuple[str, int]:
        """Return `block` without its comment lines, and their count."""
        if not self.comment or self.comment not in block:
            return block, 0
        # A data row may also start with the comment character, but it has every cell.
        separator = re.escape(self.separator)
        row = rf"([^{separator}\n]*{separator}){{{self.width - 1}}}"
        text, count = re.subn(rf"\n{self.comment}(?!{row}).*", "", "\n" + block)
        return text[1:], count


def detect_dialect(head: str, name: str) -> Dialect:
    lines = head.split("\n")
    try:
        return _detect_arff(lines, name) or _detect_csv(lines, name)
    except csv.Error as error:
        raise InputError(f"{name} is not a table: {error}. Save it as CSV.") from None


def detect_decimal_mark(cells: Iterable[str], separator: str, name: str) -> str:
    """Return the decimal mark with which the most `cells` parse as numbers."""
    votes: Counter[str] = Counter()
    ambiguous = None
    for cell in cells:
        point, comma = parse_number(cell, "."), parse_number(cell, ",")
        if (point is None) != (comma is None):
            votes["." if comma is None else ","] += 1
            if abs(votes["."] - votes[","]) == _DECISIVE_LEAD:
                break
        elif point is not None and ("," in cell or ("." in cell and separator == ";")):
            ambiguous = cell
    if ambiguous and not votes:
        raise InputError(
            f"In {name}, {ambiguous!r} could have decimals or thousands. "
            "Pass the decimal mark: --decimal . or --decimal ,"
        )
    return max(".,", key=votes.__getitem__)


def _detect_arff(lines: list[str], name: str) -> Dialect | None:
    types = {}
    for number, line in enumerate(lines):
        if match := re.match(r"""\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)(.*)""", line, re.I):
            types[match[1].strip("'\"")] = re.sub(r"""[\s'"]""", "", match[2])
        elif types and line.strip().lower() == "@data":
            rows = [row.strip() for row in lines[number + 1 :] if row.strip()[:1] not in "%"]
            if rows and rows[0].startswith("{"):
                raise InputError(f"{name} is a sparse ARFF file. Save it with dense rows.")
            # A nominal attribute with the values 0 and 1 needs one input, like a number.
            nominal = {n for n, kind in types.items() if kind[:1] == "{" and kind != "{0,1}"}
            quote = '"' if any(re.search(r'(^|,)\s*"', row) for row in rows[:1000]) else "'"
            header = list(types)
            return Dialect(",", header, len(header), number + 1, 0, quote, "%", nominal)
    return None


def _detect_csv(lines: list[str], name: str) -> Dialect:
    separator, width = _detect_separator(lines := lines[:_SAMPLE_LINES], name)
    rows = [Dialect(separator).split_lines([line])[0] for line in lines]
    # Titles fill a cell or two, even where a spreadsheet has padded them to the full width.
    cell_counts = [sum(map(bool, row)) for row in rows]
    number_counts = list(map(_count_numbers, rows))
    full = [n for n, count in enumerate(cell_counts) if count > width / 2]
    data = next((n for n in full if number_counts[n] >= width / 4), len(rows))
    candidates = [n for n in full if n < data]
    if not candidates:
        first = data if full else 0
        known = detect_kdd_header(rows[first:])
        width = len(known) if known else width
        return Dialect(separator, known, width, first, sum(map(any, rows[:first])))

    index = min(candidates, key=lambda n: (number_counts[n], cell_counts[n] < width - 1))
    header = rows[index]
    header[0] = header[0].lstrip("# ") or header[0]
    if len(header) < width and any(any(row[len(header) :]) for row in rows[data:]):
        raise InputError(
            f"{name} has {len(header)} names in its header but {width} cells in its rows. "
            "Name every column, and put quotes around cells that hold the separator."
        )
    title_count = sum(map(any, rows[:index]))
    return Dialect(separator, header, len(header), index + 1, title_count, comment="#")


def _detect_separator(lines: list[str], name: str) -> tuple[str, int]:
    """Return (separator, width) for the separator that gives the most lines one width."""
    best = (0, ",", 1)
    for separator in _SEPARATORS:
        widths = Counter(len(row) for row in Dialect(separator).split_lines(lines) if len(row) > 1)
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        if widths[width] > best[0]:
            best = (widths[width], separator, width)
    if not best[0]:
        raise InputError(f"{name} has no columns. Separate them with ',', ';', '|' or tabs.")
    return best[1:]


def _count_numbers(row: list[str]) -> int:
    if row[:-1] == [str(n) for n in range(max(2, len(row) - 1))]:
        return 0  # pandas' header for columns without names
    return sum(1 for _ in filter(_NUMBER.fullmatch, row))
