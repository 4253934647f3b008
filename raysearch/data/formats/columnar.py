"""Readers for typed columns: Parquet files, DataFrames, Arrow tables and arrays."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from raysearch.data.formats.base import Chunk, TableReader, flatten_structs, to_plain_arrays
from raysearch.data.formats.text import translate_read_errors
from raysearch.data.inference.column_names import deduplicate, generate_names
from raysearch.errors import InputError
from raysearch.options import format_column_label

_CHUNK_ROWS = 16384


class ParquetReader(TableReader):
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        # The file is reopened for each read, since a partitioned data set has thousands.
        self._open = lambda: parquet.ParquetFile(
            pa.OSFile(str(path)), pre_buffer=False, buffer_size=1 << 16
        )
        self._path = path
        with translate_read_errors(path), self._open() as file:
            self.row_estimate, schema = file.metadata.num_rows, file.schema_arrow
        # Each leaf field's name in the flattened table, and the top-level column that holds it.
        leaves = [(leaf, f.name) for f in schema for leaf in _flatten_schema(pa.schema([f])).names]
        super().__init__(path.name, deduplicate(leaf for leaf, _ in leaves), path)
        self._leaves = dict(zip(self.raw_columns, leaves, strict=True))
        pandas_columns = (schema.pandas_metadata or {}).get("columns", ())
        self._categorical = {c["name"] for c in pandas_columns if c["pandas_type"] == "categorical"}

    def _read_raw(self, numeric: list[str], text: list[str], sample: bool) -> Iterator[Chunk]:
        names = [name for name in (*numeric, *text) if name in self._leaves] or self.raw_columns
        leaves, parents = zip(*map(self._leaves.__getitem__, names), strict=True)
        with translate_read_errors(self._path), self._open() as file:
            for batch in file.iter_batches(_CHUNK_ROWS, columns=list(dict.fromkeys(parents))):
                table = flatten_structs(pa.table(batch)).select(leaves)
                yield Chunk(to_plain_arrays(table.rename_columns(names)))


def _flatten_schema(schema: pa.Schema) -> pa.Schema:
    return flatten_structs(pa.Table.from_batches([], schema)).schema


class InMemoryReader(TableReader):
    """Named one-dimensional columns of one length."""

    def __init__(self, name: str, cells: dict[str, Any], *, has_header: bool = True) -> None:
        super().__init__(name, list(cells))
        self._cells, self.has_header = cells, has_header
        self.row_estimate = max(map(len, cells.values()), default=0)
        self._categorical = {name for name, column in cells.items() if _is_categorical(column)}

    @classmethod
    def from_data(cls, features: Any, labels: Any = None) -> Self:
        """Read a table or a (rows, columns) array, optionally with a label for each row."""
        name, header, columns = _split_columns(features)
        has_header = header != list(range(len(header)))
        header = (
            list(map(format_column_label, header)) if has_header else generate_names(len(header))
        )
        cells = dict(zip(deduplicate(header), columns, strict=True))
        row_counts = sorted(set(map(len, columns)))
        if row_counts[1:]:
            raise InputError(
                f"The columns of {name} have the lengths {row_counts}, not one length."
            )
        if labels is not None:
            cells["label"] = np.ravel(labels)
            if row_counts and len(cells["label"]) != row_counts[0]:
                raise InputError(
                    f"{name} has {row_counts[0]:,} rows but {len(cells['label']):,} labels. "
                    "Pass one label for each row."
                )
        return cls(name, cells, has_header=has_header)

    def _read_raw(self, numeric: list[str], text: list[str], sample: bool) -> Iterator[Chunk]:
        names = [name for name in (*numeric, *text) if name in self._cells]
        for start in range(0, self.row_estimate, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield Chunk(
                to_plain_arrays(pa.table({n: _to_arrow(self._cells[n][rows]) for n in names}))
            )


def _split_columns(data: Any) -> tuple[str, list, list]:
    """Return (name, column labels, columns). Columns without names are labelled 0, 1, ..."""
    if hasattr(data, "iloc") and data.ndim == 2:
        return "the DataFrame", list(data.columns), [column.array for _, column in data.items()]
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):  # Arrow, Polars
        table = flatten_structs(pa.table(data))
        return "the table", table.column_names, table.columns
    if isinstance(data, Mapping):
        return "the table", list(data), [np.atleast_1d(column) for column in data.values()]
    if hasattr(data, "toarray"):
        raise InputError(f"Cannot read a sparse matrix of shape {data.shape}. Pass its toarray().")
    try:
        matrix = np.asarray(data)
    except ValueError:
        raise InputError("The rows differ in length. Give every row the same columns.") from None
    if names := matrix.dtype.names:
        return "the array", list(names), [matrix[name].ravel() for name in names]
    if matrix.ndim != 2:
        raise InputError(
            f"Cannot read a {type(data).__name__} of shape {matrix.shape} as data. "
            "Pass a path, a DataFrame, an Arrow table or a (rows, columns) array."
        )
    return "the array", list(range(matrix.shape[1])), list(matrix.T)


def _is_categorical(column: Any) -> bool:
    arrow_type = getattr(column, "type", None) or getattr(column.dtype, "pyarrow_dtype", None)
    return hasattr(column, "categories") or isinstance(arrow_type, pa.DictionaryType)


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.ChunkedArray):
        return values
    try:
        return pa.array(
            values.to_dense() if hasattr(values, "sp_index") else values, from_pandas=True
        )
    except (pa.ArrowException, OverflowError):  # a mix of types
        return pa.array(map(str, values), pa.string())
