"""Parse a reader's chunks into tables. Training and scoring share this code."""

import shlex
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.data.formats import Chunk, TableReader
from raysearch.data.formats.cell_parsing import Categories, parse_number, to_categories, to_numbers
from raysearch.data.schema import PORT_RANGES, Feature
from raysearch.data.table import Table
from raysearch.errors import InputError, find_closest, format_list


@dataclass(frozen=True)
class ParsedChunk:
    """Consecutive rows of one reader."""

    table: Table
    cells: dict[str, pa.Array]  # the features and the extra columns, unparsed
    repairs: Counter[str]
    unparsed: Counter[str]  # numeric column -> count of cells that are not numbers
    examples: dict[str, str]  # numeric column -> one of those cells


def parse_chunks(
    reader: TableReader, features: Sequence[Feature], extras: Sequence[str]
) -> Iterator[ParsedChunk]:
    """Yield `features` as tables, and `extras` unparsed. An absent extra is all missing."""
    if not reader.columns:
        return
    columns = _match_columns(reader, [feature.name for feature in features])
    columns |= {name: reader.find_column(name) or name for name in extras}
    text = [
        columns[name] for name in (*(f.name for f in features if f.kind == "category"), *extras)
    ]
    numeric = [column for column in dict.fromkeys(columns.values()) if column not in text]
    for chunk in reader.read_chunks(numeric, text):
        cells = {name: chunk.cells[column] for name, column in columns.items()}
        yield _parse_chunk(reader, Chunk(cells, chunk.repairs), features)


def build_no_rows_error(source_name: str) -> InputError:
    return InputError(f"{source_name} has no rows. Pass data with a row for each flow.")


def _match_columns(reader: TableReader, names: Sequence[str]) -> dict[str, str]:
    """Map `names` to the reader's columns. Optional columns and a few JSON fields may be absent."""
    columns = {name: reader.find_column(name) for name in names}
    required = [name for name in names if not reader.profile.matches(name, "optional")]
    missing = [name for name in required if not columns[name]]
    if len(missing) > (len(required) / 2 if reader.omits_missing else 0):
        unused = [column for column in reader.columns if column not in columns.values()]
        closest = find_closest(missing[0], unused)
        rename = shlex.quote(f"{closest}={missing[0]}") if closest else "OLD=NEW"
        raise InputError(
            f"{reader.name} has no column {format_list(map(repr, missing))}. "
            + (f"Did you mean {closest!r}? " if closest else "")
            + f"Pass --rename {rename}, or train with --drop {shlex.quote(missing[0])}"
        )
    return {name: column or name for name, column in columns.items()}


def _parse_chunk(reader: TableReader, chunk: Chunk, features: Sequence[Feature]) -> ParsedChunk:
    repairs, unparsed, examples = chunk.repairs, Counter[str](), {}

    def parse_numbers(feature: Feature) -> NDArray[np.float64]:
        name, cells = feature.name, chunk.cells[feature.name]
        numbers = to_numbers(cells, reader.decimal, reader.version)
        if numbers.unparsed and feature.kind == "port" and reader.version > 1:
            numbers = to_numbers(resolve_service_names(cells), reader.decimal)
        repairs[f"hexadecimal or true/false cells of {name!r} read as numbers"] += numbers.converted
        repairs[f"cells of {name!r} like '12.5 M' or '00:00:04' read as numbers"] += numbers.scaled
        if numbers.unparsed:
            if not reader.stream:  # One line must not end a stream. `InputCheck` warns of many.
                check_decimal_mark(reader, name, numbers.example)
            unparsed[name], examples[name] = numbers.unparsed, numbers.example
            repairs[f"cells of {name!r} that are not numbers, read as missing"] += numbers.unparsed
        return numbers.values

    numeric = [feature for feature in features if feature.kind == "number"]
    by_column = np.empty((len(numeric), len(chunk.cells[features[0].name])), np.float32)
    with np.errstate(over="ignore"):
        for index, feature in enumerate(numeric):
            by_column[index] = parse_numbers(feature)
    categories = {
        feature.name: _bin_ports(parse_numbers(feature))
        if feature.kind == "port"
        else _parse_categories(chunk.cells[feature.name], feature)
        for feature in features
        if feature.kind != "number"
    }
    table = Table(tuple(f.name for f in numeric), np.ascontiguousarray(by_column.T), categories)
    return ParsedChunk(table, chunk.cells, +repairs, unparsed, examples)


def _parse_categories(cells: pa.Array, feature: Feature) -> Categories:
    column = to_categories(cells)
    return column if feature.case_sensitive else column.rename(map(str.lower, column.vocabulary))


def resolve_service_names(cells: pa.Array) -> pa.Array:
    """Replace 'domain' by '53'. Argus writes the names in the services database by default."""

    def get_port(cell: str) -> str:
        try:
            return cell if cell.isdigit() else str(socket.getservbyname(cell.strip()))
        except (OSError, ValueError):
            return cell

    encoded = cells.dictionary_encode()
    ports = pa.array(map(get_port, encoded.dictionary.to_pylist()), pa.string())
    return ports.take(encoded.indices)


def _bin_ports(ports: NDArray[np.float64]) -> Categories:
    # NaN sorts last, so it gets code 0 (missing), like the numbers outside the port range.
    codes = np.digitize(ports, [*PORT_RANGES.values(), 1 << 16]) % (len(PORT_RANGES) + 1)
    return Categories(codes.astype(np.int32), ("", *PORT_RANGES))


def check_decimal_mark(reader: TableReader, column: str, cell: str) -> None:
    other = "," if reader.decimal == "." else "."
    if parse_number(cell, other) is not None:
        raise InputError(
            f"{reader.name} is read with {reader.decimal!r} as its decimal mark, but column "
            f"{column!r} holds {cell!r}. Write one number in each cell, with one decimal mark "
            f"throughout. If the mark is {other!r}, pass --decimal {other}"
        )
