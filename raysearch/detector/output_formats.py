"""Serialize predictions as CSV, TSV, JSON Lines or Parquet."""

import bz2
import gzip
import json
import lzma
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raysearch.atomic_write import open_output
from raysearch.errors import InputError
from raysearch.formatting import escape_spreadsheet_cell
from raysearch.options import OutputFormat

SEPARATORS = {"csv": ",", "tsv": "\t"}
_FORMATS: dict[str, OutputFormat] = {"": "csv", ".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl"}
_FORMATS |= {".ndjson": "jsonl", ".parquet": "parquet", ".pq": "parquet"}
_COMPRESSORS: dict[str, Callable] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}
_ROW_GROUP_ROWS, _ROW_GROUP_TABLES = 1 << 16, 1000
_NUMBER = r"^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$"


def resolve_format(path: Path | None, requested: OutputFormat | None) -> OutputFormat:
    """Return `requested`, or else the format that the extension of `path` names."""
    if not path:
        return requested or "csv"
    is_compressed = path.suffix.lower() in _COMPRESSORS
    name = requested or _FORMATS.get(
        (path.with_suffix("") if is_compressed else path).suffix.lower()
    )
    if not name or (is_compressed and name == "parquet"):
        raise InputError(
            f"--out is {path.name!r}, but it must end in .csv, .tsv or .jsonl (optionally with "
            f"{', '.join(_COMPRESSORS)}), .parquet or .pq. For another extension, pass --format."
        )
    return name


@contextmanager
def open_predictions_file(path: Path, in_place: bool) -> Iterator[BinaryIO]:
    """Open `path` for writing, with the compression that its extension names."""
    with ExitStack() as stack:
        file = stack.enter_context(open_output(path, in_place))
        compress = _COMPRESSORS.get(path.suffix.lower())
        yield stack.enter_context(compress(file)) if compress else file


def serialize_text(table: pa.Table, format_name: OutputFormat, with_header: bool) -> pa.Buffer:
    if format_name == "jsonl":
        return _serialize_json_lines(table)
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(
        include_header=with_header, batch_size=1 << 14, delimiter=SEPARATORS[format_name]
    )
    pyarrow.csv.write_csv(table, sink, options)
    return sink.getvalue()


def write_parquet(file: BinaryIO, tables: Iterable[pa.Table]) -> None:
    """Join small `tables` into row groups, because the writer keeps each group's metadata."""
    from pyarrow import parquet

    pending = [next(tables := iter(tables))]
    with parquet.ParquetWriter(file, pending[0].schema) as writer:
        try:
            for table in tables:
                if sum(map(len, pending)) >= _ROW_GROUP_ROWS or pending[_ROW_GROUP_TABLES:]:
                    row_group, pending = pa.concat_tables(pending), []
                    writer.write_table(row_group)
                pending += [table] * (len(table) > 0 or not pending)
        finally:  # Ctrl-C is the usual end of a stream.
            if pending:
                writer.write_table(pa.concat_tables(pending))


def escape_for_spreadsheet(cells: pa.Array) -> pa.Array:
    """Apply `escape_spreadsheet_cell` to the cells that need it, except to numbers."""
    is_unsafe = pc.match_substring_regex(cells, r"^ *[=+\-@]|[^ -~]")
    if pc.any(is_unsafe).as_py():
        is_unsafe = pc.and_not(is_unsafe, pc.match_substring_regex(cells, _NUMBER))
    return _replace_cells(cells, is_unsafe, escape_spreadsheet_cell)


def _replace_cells(cells: pa.Array, mask: pa.Array, function: Callable[[str], str]) -> pa.Array:
    """Apply `function` where `mask` is true, once for each distinct text."""
    if not pc.any(mask).as_py():
        return cells
    selected = cells.filter(mask := mask.fill_null(False)).dictionary_encode()
    texts = pa.array(map(function, selected.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(cells, mask, texts.take(selected.indices))


def _serialize_json_lines(table: pa.Table) -> pa.Buffer:
    """The output is ASCII. A value that JSON lacks, such as NaN, is null."""
    if not len(table):
        return pa.py_buffer(b"")
    parts: list[str | pa.Array] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.combine_chunks()
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_finite(cells), cells, None)
        texts = cells.cast(pa.string())
        if pa.types.is_string(cells.type):
            needs_escape = pc.match_substring_regex(texts, r'["\\]|[^ -~]')
            texts = _replace_cells(texts, needs_escape, lambda text: json.dumps(text)[1:-1])
            texts = pc.binary_join_element_wise('"', texts, '"', "")
        parts += [f"{',' if parts else '{'}{json.dumps(name)}:", texts.fill_null("null")]
    _, offsets, data = pc.binary_join_element_wise(*parts, "}\n", "").buffers()
    return data[: np.frombuffer(offsets, np.int32)[len(table)]]
