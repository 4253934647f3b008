"""The base class of every format's reader."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from raysearch.data.formats.cell_parsing import is_text
from raysearch.data.formats.line_stream import LineStream
from raysearch.data.inference.column_names import find_column
from raysearch.data.limits import MAX_COLUMNS
from raysearch.data.profiles import detect_profile

SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. Each column is numeric, boolean, a duration or plain text."""

    cells: dict[str, pa.Array]
    repairs: Counter[str] = field(default_factory=Counter)


class TableReader(ABC):
    """One file, or one table in memory.

    A subclass parses `raw_columns`. This class maps them to `columns`: it renames them, splits
    joined ones, adds the partition keys, and adds the fields that first occur in later rows.
    """

    has_header = True
    decimal = "."
    row_estimate = 0  # 0 if unknown before the whole file is read
    omits_missing = False  # a field without values is absent, as in JSON
    skips_events = False  # whether the flow events are selected from the lines
    file_label = ""  # the rows' label if they have no label column
    version = 2  # the `Schema.version` whose notations the values are parsed in

    def __init__(
        self, name: str, raw_columns: list[str], source: Path | LineStream | None = None
    ) -> None:
        self.name, self.raw_columns = name, raw_columns
        self.path = source if isinstance(source, Path) else None
        self.stream = source if isinstance(source, LineStream) else None
        self.profile = detect_profile(raw_columns)
        self.partition: Mapping[str, str] = {}
        self._categorical: Collection[str] = ()
        self._late_samples: dict[str, pa.Array] = {}
        self.rename({})

    @abstractmethod
    def _read_raw(self, numeric: list[str], text: list[str], sample: bool) -> Iterator[Chunk]:
        """Yield these raw columns where they are present, and any that `raw_columns` lacks."""

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Set `columns`. `new_names` replaces that of any earlier call."""
        self._new_names = new_names
        self._sources: dict[str, tuple[str, int | None]] = {}
        for raw in (*self.raw_columns, *self._late_samples, *self.partition):
            parts = _split_joined_name(raw)
            for index, part in enumerate(parts):
                self._sources.setdefault(
                    new_names.get(part, part), (raw, index if parts[1:] else None)
                )
        self.columns = list(self._sources)

    def find_column(self, name: str) -> str | None:
        """Also find a joined column, which a version 1 schema may have as a feature."""
        is_joined = name in self.raw_columns and _split_joined_name(name)[1:]
        return name if is_joined else find_column(name, self.columns)

    def is_categorical(self, column: str) -> bool:
        """Return whether the file declares `column` categorical."""
        return self._sources[column][0] in self._categorical

    def read_sample(self) -> dict[str, pa.Array]:
        """Return the first rows of every column. A file without rows has no columns."""
        chunk = next(filter(_count_rows, self._read_raw([], self.raw_columns, True)), None)
        if chunk is None:
            return {}
        cells = chunk.cells | self._late_samples
        return {name: self._extract(name, cells)[:SAMPLE_ROWS] for name in self.columns}

    def read_chunks(self, numeric: Sequence[str], text: Sequence[str]) -> Iterator[Chunk]:
        """Yield all rows of these columns, null where absent. `numeric` ones may still be text."""
        is_plain = {n: self._get_source(n)[1] is None and not self._is_list(n) for n in numeric}
        raw_text = [self._get_source(n)[0] for n in (*text, *numeric) if not is_plain.get(n)]
        raw_numeric = [self._get_source(name)[0] for name in numeric if is_plain[name]]
        known = set(self.raw_columns)
        for chunk in self._read_raw(raw_numeric, list(dict.fromkeys(raw_text)), False):
            late = [n for n in chunk.cells if n not in known and n not in self._late_samples]
            if late and len(self.columns) <= MAX_COLUMNS:
                self._late_samples |= {n: chunk.cells[n].drop_null()[:SAMPLE_ROWS] for n in late}
                self.rename(self._new_names)
            yield Chunk(
                {n: self._extract(n, chunk.cells) for n in (*numeric, *text)}, chunk.repairs
            )

    def _get_source(self, column: str) -> tuple[str, int | None]:
        """Return the raw column, and the index of the part if that is a joined column."""
        return self._sources.get(column, (column, None))

    def _is_list(self, column: str) -> bool:
        raw = self._get_source(column)[0]
        return self.version > 1 and self.profile.matches(raw, "multi_valued")

    def _extract(self, column: str, raw_cells: Mapping[str, pa.Array]) -> pa.Array:
        raw, index = self._get_source(column)
        if raw not in raw_cells:
            row_count = len(next(iter(raw_cells.values())))
            return pa.repeat(pa.scalar(self.partition.get(raw), pa.string()), row_count)
        cells = raw_cells[raw]
        if index is not None:
            value = r".*\S" if index == len(_split_joined_name(raw)) - 1 else r"\S+"
            pattern = rf"^\s*(?:\S+\s+){{{index}}}(?P<value>{value})"
            texts = pc.utf8_normalize(cells.cast(pa.string()), "NFKC")
            return pc.struct_field(pc.extract_regex(texts, pattern), "value")
        if is_text(cells) and self._is_list(column):
            return pc.replace_substring_regex(cells, ",.*", "")
        return cells


def _split_joined_name(name: str) -> list[str]:
    """IoT-23 appends its two label columns to the last column, separated by spaces."""
    is_joined = re.search(r"\s{3}label\b|\slabel\s+detailed", name, re.IGNORECASE)
    return name.split() if is_joined else [name]


def _count_rows(chunk: Chunk) -> int:
    return max(map(len, chunk.cells.values()), default=0)


def flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column, at any depth, by a column 'parent.child' for each field."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def to_plain_arrays(table: pa.Table) -> dict[str, pa.Array]:
    """Cast the columns of any Arrow table to the types that a `Chunk` holds."""
    # `combine_chunks` copies even a single chunk.
    arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
    return dict(zip(table.column_names, map(_to_plain_array, arrays), strict=True))


def _to_plain_array(cells: pa.Array) -> pa.Array:
    if (data_type := cells.type) in (pa.float64(), pa.string()):
        return cells
    if pa.types.is_dictionary(data_type):
        return _to_plain_array(cells.dictionary).take(cells.indices)
    if any(f(data_type) for f in (pa.types.is_integer, pa.types.is_boolean, pa.types.is_duration)):
        return cells
    if pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        return cells.cast(pa.float64())
    try:
        if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
            return pc.binary_join(cells.cast(pa.list_(pa.string())), ",")  # as Zeek writes sets
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # nested lists, maps, raw bytes
        texts = [None if cell is None else str(cell) for cell in cells.to_pylist()]
        return pa.array(texts, pa.string())
