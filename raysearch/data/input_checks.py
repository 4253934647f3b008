"""Compare the rows to score with the training data: refuse unusable files, and warn of drift."""

from collections import Counter

import numpy as np

from raysearch.data.chunk_conversion import ParsedChunk
from raysearch.data.formats import TableReader
from raysearch.data.inference.column_types import MIN_TEXT_CELLS, has_units
from raysearch.data.preprocessing import Encoding
from raysearch.data.schema import Schema
from raysearch.data.table import subsample_evenly
from raysearch.errors import InputError, format_list

MIN_REFUSED_ROWS = 100
"""A smaller file may be empty or unparsable by chance, so it gets a warning only."""
_MIN_DRIFT_VALUES = 10
_DRIFT_SAMPLE_ROWS = 1000  # per chunk


class InputCheck:
    """The column statistics of one file, accumulated in constant memory."""

    def __init__(self, reader: TableReader, schema: Schema, encoding: Encoding | None) -> None:
        self._reader, self._encoding, self.row_count = reader, encoding, 0
        self.source_name = reader.name
        self._kinds = {feature.name: feature.kind for feature in schema.features}
        self._examples: dict[str, str] = {}
        # Counts of non-missing cells by column. Drift is measured on a sample.
        self._parsed, self._unparsed = Counter[str](), Counter[str]()
        self._sampled, self._novel = Counter[str](), Counter[str]()

    def add_chunk(self, chunk: ParsedChunk) -> None:
        table = chunk.table
        self.row_count += len(table)
        self._unparsed += chunk.unparsed
        self._examples |= chunk.examples
        counts = len(table) - np.isnan(table.numbers).sum(axis=0, dtype=np.int32)
        self._parsed.update(dict(zip(table.numeric, counts.tolist(), strict=True)))
        self._parsed.update({n: c.mask_values(bool).sum() for n, c in table.categories.items()})
        if self._encoding:
            rows = subsample_evenly(np.arange(len(table)), _DRIFT_SAMPLE_ROWS)
            for name, value_count, novel_count in self._encoding.count_novel_values(table, rows):
                self._sampled[name] += value_count
                self._novel[name] += novel_count

    def find_error(self) -> InputError | None:
        """Return the error for a large file with an unparsable column or mostly empty ones."""
        name, profile = self._reader.name, self._reader.profile
        if self.row_count < MIN_REFUSED_ROWS:
            return None
        if columns := [c for c in self._list_unparsable() if self._kinds[c] == "number"]:
            return InputError(
                f"{name} has text where the detector needs numbers, such as "
                f"{self._examples[columns[0]]!r}, in {_format_columns(columns)}. "
                "Write plain numbers, in the units of the training data."
            )
        required = {column for column in self._kinds if not profile.matches(column, "optional")}
        empty = [column for column in self._list_empty() if column in required]
        if len(empty) > len(required) / 2:
            return InputError(
                f"{name} has no values in {len(empty)} of the detector's {len(required)} columns: "
                f"{_format_columns(empty)}. Export these columns too, or train without them."
            )
        return None

    def list_warnings(self) -> list[str]:
        absent = [name for name in self._list_empty() if not self._reader.find_column(name)]
        sampled = [name for name, count in self._sampled.items() if count >= _MIN_DRIFT_VALUES]
        drifted = [name for name in sampled if self._novel[name] > self._sampled[name] / 2]
        numbers = [name for name in drifted if self._kinds[name] == "number"]
        categories = [name for name in drifted if self._kinds[name] != "number"]
        findings = {
            "Absent columns, read as missing values": absent,
            "Empty columns": [name for name in self._list_empty() if name not in absent],
            "Numeric columns with text in over 1% of the rows, read as missing values": [
                name for name, count in self._unparsed.items() if count > self.row_count / 100
            ],
            "Columns whose values are mostly outside the training range": numbers,
            "Columns whose values are mostly unseen categories": categories,
        }
        return [f"{text}: {_format_columns(names)}." for text, names in findings.items() if names]

    def _list_empty(self) -> list[str]:
        return [name for name in self._kinds if not self._parsed[name] + self._unparsed[name]]

    def _list_unparsable(self) -> list[str]:
        return [
            name
            for name, count in self._unparsed.items()
            if count > self._parsed[name]
            or (count >= MIN_TEXT_CELLS and has_units(self._examples[name], count, self.row_count))
        ]


def _format_columns(names: list[str]) -> str:
    return format_list(map(repr, names), limit=40)
