"""The input columns that identify a flow: identifiers, addresses, ports and times."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raysearch.data.chunk_conversion import resolve_service_names
from raysearch.data.formats import TableReader
from raysearch.data.formats.cell_parsing import is_text, to_numbers
from raysearch.data.inference.column_names import find_column, require_column
from raysearch.data.inference.column_types import ColumnSample
from raysearch.data.profiles import matches_pattern
from raysearch.data.schema import Schema

_ROLE_OF_REASON = {"an identifier": "identifier", "a row index": "identifier"}
_ROLE_OF_REASON |= {"an address": "address", "a time": "time"}
_SOURCE_ADDRESS = r"(?!.*(mac|oui|eth|l2))(.*(src|source|orig|client).*|s(a|addr|ip))"
_SAMPLE_ROWS = 200
_MAX_EPOCH_SECONDS = 1e11  # a larger time counts milliseconds or a smaller unit


class ContextColumn(NamedTuple):
    name: str
    role: str  # identifier, address, port or time
    data_type: pa.DataType  # the same for every batch, although a reader's may vary

    def convert_cells(self, cells: pa.Array, decimal: str) -> pa.Array:
        """Cast to `data_type`. In a numeric column, other text becomes null."""
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cells.cast(self.data_type)
        if self.role == "port" and is_text(cells):
            cells = resolve_service_names(cells)
        values = to_numbers(cells, decimal).values
        return pa.array(values, mask=~np.isfinite(values)).cast(self.data_type, safe=False)


def find_context_columns(
    readers: Sequence[TableReader], schema: Schema, time_column: str | None
) -> list[ContextColumn]:
    """Return those of all `readers` in input order, except that `time_column` comes first."""
    columns: dict[str, ContextColumn] = {}
    seen: list[str] = []
    first = readers[0]
    time_column = time_column and require_column(time_column, first.columns, first.name)
    for reader in readers:
        # A JSON field may first occur after the rows that gave `reader.columns`.
        absent = [n for n in schema.columns if reader.omits_missing and not reader.find_column(n)]
        names = [n for n in (*reader.columns, *absent) if not find_column(n, seen)]
        seen += names
        roles = {name: _find_role_by_name(name, reader) for name in names}
        roles |= {time_column: "time"} if time_column in roles else {}
        used = *(f.name for f in schema.features), schema.labelling.column or ""
        known = {*map(reader.find_column, used), *absent}
        names = [name for name in names if roles[name] or name not in known]
        sample = reader.read_sample() if names else {}
        for name in names:
            cells = sample.get(name, pa.array([], pa.string()))[:_SAMPLE_ROWS]
            column = ColumnSample.from_cells(name, cells, reader)
            if role := roles[name] or _get_role(column.find_exclusion_reason()):
                columns[name] = ContextColumn(name, role, _infer_type(role, cells, column))
    return sorted(columns.values(), key=lambda column: column.name != time_column)


def find_source_address(columns: Sequence[ContextColumn]) -> ContextColumn | None:
    """Return the column of the sender's IP address, or else the first address."""
    addresses = [column for column in columns if column.role == "address"]
    return min(addresses, key=lambda c: not matches_pattern(c.name, _SOURCE_ADDRESS), default=None)


def _find_role_by_name(name: str, reader: TableReader) -> str | None:
    if reader.profile.matches(name, "ports"):
        return "port"
    return _get_role(reader.profile.find_exclusion_reason(name))


def _get_role(exclusion_reason: str | None) -> str | None:
    return _ROLE_OF_REASON.get((exclusion_reason or "").partition(":")[0])


def _infer_type(role: str, cells: pa.Array, sample: ColumnSample) -> pa.DataType:
    """Typed input keeps its type. In text, ports and epoch times are numbers."""
    if not is_text(cells) and not (role == "time" and sample.reader.omits_missing):
        return cells.type
    is_integer = not np.any(sample.numbers != sample.numbers.round())
    if role == "port":
        return pa.int64() if is_integer else pa.float64()  # nfdump writes ICMP's type.code
    if role != "time" or sample.is_clock or not len(sample.numbers):
        return pa.string()
    return pa.int64() if is_integer and sample.numbers.max() > _MAX_EPOCH_SECONDS else pa.float64()
