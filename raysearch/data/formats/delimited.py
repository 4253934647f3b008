"""The reader for delimited text: CSV, TSV and ARFF."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from raysearch.data.formats.base import Chunk, TableReader, to_plain_arrays
from raysearch.data.formats.cell_parsing import MISSING_VALUES
from raysearch.data.formats.dialect import Dialect, detect_decimal_mark
from raysearch.data.formats.line_stream import LineStream
from raysearch.data.formats.text import COMPRESSIONS, HEAD_CHARACTERS, read_blocks
from raysearch.data.inference.column_names import normalise_name
from raysearch.data.limits import check_limit
from raysearch.data.parallel import map_bounded
from raysearch.errors import InputError

_TOTAL_ROW = re.compile(r'(\n"?(?:grand )?(?:totals?|sum):?"?[,;\t|]).*\s*\Z', re.IGNORECASE)
_DECIMAL_SAMPLE_SIZE = 200  # distinct cells with a point or a comma, per column


class DelimitedReader(TableReader):
    def __init__(
        self, source: Path | LineStream, head: str, decimal: str | None, dialect: Dialect
    ) -> None:
        check_limit(source.name, dialect.width, "columns")
        super().__init__(source.name, dialect.columns, source)
        self._source, self._dialect, self._categorical = source, dialect, dialect.categorical
        self.has_header = dialect.header is not None
        if self.path and self.path.suffix.lower() not in COMPRESSIONS:
            self.row_estimate = self.path.stat().st_size * head.count("\n") // len(head)
        cells = self._sample_decimal_cells()
        self.decimal = decimal or detect_decimal_mark(cells, dialect.separator, self.name)

    def _read_raw(self, numeric: list[str], text: list[str], sample: bool) -> Iterator[Chunk]:
        if isinstance(self._source, LineStream):
            segments = self._iter_stream_segments(self._source, sample)
        else:
            size = {"size": HEAD_CHARACTERS} if sample else {}
            blocks = read_blocks(self._source, skip_lines=self._dialect.first_row, **size)
            segments = self._iter_segments(blocks)
        repairs = Counter({"title lines skipped": self._dialect.title_count})
        parse = partial(self._parse_segment, numeric, text)
        for chunk in (map if sample or self.stream else map_bounded)(parse, segments):
            yield Chunk(chunk.cells, chunk.repairs + repairs)
            repairs.clear()

    def _iter_stream_segments(
        self, stream: LineStream, sample: bool
    ) -> Iterator[tuple[Dialect, str]]:
        """Yield the segments without their malformed lines, or the header of a rotated file."""
        first_row = self._dialect.first_row
        header_lines = {"", *stream.head.split("\n", first_row)[:first_row]}
        for dialect, block in self._iter_segments(stream.read_blocks(first_row, sample)):
            if footer := self.profile.footer:
                block = re.sub(footer, lambda m: "\n" * m[0].count("\n"), block, flags=re.MULTILINE)
            rows = []
            for offset, line in enumerate(block.split("\n")):
                if line in header_lines:
                    continue
                if not (fault := dialect.find_line_fault(line)):
                    rows.append(line)
                elif line.strip() and line[0] != dialect.comment:
                    stream.reject_line(offset, fault)
            if rows:
                yield dialect, "\n".join([*rows, ""])

    def _iter_segments(self, blocks: Iterator[str]) -> Iterator[tuple[Dialect, str]]:
        """Yield each block with its dialect. No footer is split between two blocks."""
        has_footer = self.profile.footer and not self.stream  # A stream cannot wait for the rest.
        for block in blocks:
            while has_footer and "Summary" in block[-4096:] and (rest := next(blocks, "")):
                block += rest
            yield self._dialect, block

    def _sample_decimal_cells(self) -> Iterator[str]:
        for column in self.read_sample().values():
            decimals = column.filter(pc.match_substring_regex(column, r"^[^.,]*\d[.,]\d"))
            yield from decimals.unique()[:_DECIMAL_SAMPLE_SIZE].to_pylist()

    def _parse_segment(self, numeric: list[str], text: list[str], segment: tuple) -> Chunk:
        """Try typed Arrow, then Arrow as text, then `csv`: each is slower and more lenient."""
        (dialect, block), repairs = segment, Counter[str]()
        repairs["bytes that are not UTF-8, replaced"] = block.count("\N{REPLACEMENT CHARACTER}")
        block, repairs["comment lines skipped"] = dialect.strip_comments(block)
        if footer := self.profile.footer:
            block, repairs["summaries skipped"] = re.subn(footer, "", block, flags=re.MULTILINE)
        # A spreadsheet's last row, unless other rows start with the same word.
        total = _TOTAL_ROW.search(block, max(len(block) - (1 << 16), 0))
        if total and self.version > 1 and block.count(total[1]) == 1:
            block, repairs["total rows skipped"] = block[: total.start() + 1], 1
        # Later segments of a Zeek log may lack some fields, and may have new ones.
        types = dict.fromkeys(set(dialect.columns) - set(self.raw_columns), pa.string())
        types |= dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(text, pa.string())
        types = {name: types[name] for name in dialect.columns if name in types}
        for name in sorted({*numeric, *text} & {*self.raw_columns} - {*dialect.columns}):
            repairs[f"rows whose #fields line lacks {name!r}, read as missing"] = block.count("\n")
        text_types = dict.fromkeys(dialect.columns, pa.string())
        if numeric and types:
            with suppress(pa.ArrowInvalid):
                return Chunk(to_plain_arrays(self._read_csv(dialect, block, types)), repairs)
        try:
            table = self._read_csv(dialect, block, text_types)
        except pa.ArrowInvalid:
            table = self._read_ragged(dialect, block, repairs)
        table = self._drop_repeated_headers(dialect, table, repairs)
        return Chunk(to_plain_arrays(table.select(list(types or text_types))), repairs)

    def _read_csv(self, dialect: Dialect, block: str, types: dict[str, pa.DataType]) -> pa.Table:
        data = block.encode()
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=dialect.columns, use_threads=False, block_size=len(data) + 1
            ),
            arrow_csv.ParseOptions(delimiter=dialect.separator, quote_char=dialect.quote or False),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[*MISSING_VALUES, *dialect.missing],
                strings_can_be_null=bool(dialect.missing),
                decimal_point=self.decimal,
                check_utf8=False,
            ),
        )
        if '"' in block and len(table) < block.count("\n"):
            self._split_strictly(dialect, block)  # Arrow accepts an unclosed quote.
        return table

    def _split_strictly(self, dialect: Dialect, block: str) -> list[list[str]]:
        try:
            return dialect.split_lines(io.StringIO(block), strict=True)
        except csv.Error:
            raise InputError(
                f"{self.name} has a cell that opens a quote and does not close it. "
                "Close or remove the quote."
            ) from None

    def _read_ragged(self, dialect: Dialect, block: str, repairs: Counter[str]) -> pa.Table:
        width = dialect.width
        rows = [row for row in self._split_strictly(dialect, block) if any(row) or row[1:]]
        for row in rows:
            if any(row[width:]):
                raise InputError(
                    f"{self.name} has {width} columns, but the row that starts "
                    f"{dialect.separator.join(row)[:60]!r} has {len(row)} cells. "
                    "Put quotes around cells that hold the separator."
                )
            if len(row) < width:
                repairs["short rows, their last cells read as missing"] += 1
                row += [""] * (width - len(row))
        columns = [["" if r[i] in dialect.missing else r[i] for r in rows] for i in range(width)]
        return pa.table([pa.array(cells, pa.string()) for cells in columns], names=dialect.columns)

    def _drop_repeated_headers(
        self, dialect: Dialect, table: pa.Table, repairs: Counter
    ) -> pa.Table:
        """Drop the header rows that concatenated files contain."""
        header = [normalise_name(cell) for cell in dialect.header or ()]
        probe = table.column(dialect.width // 2)
        names = [c for c in probe.unique().to_pylist() if c and normalise_name(c) in header]
        is_header = np.zeros(len(table), bool)
        for index in np.flatnonzero(pc.is_in(probe, pa.array(names, pa.string()))):
            row = [normalise_name(c[index].as_py() or "").strip('"') for c in table.columns]
            is_header[index] = row == header
            if row != header and len(set(row) & set(header) - {""}) > len(header) / 2:
                raise InputError(
                    f"{self.name} repeats its header with other columns or in another order. "
                    "Pass its parts as separate files."
                )
        repairs["repeated header rows skipped"] += int(is_header.sum())
        return table.filter(~is_header) if is_header.any() else table
