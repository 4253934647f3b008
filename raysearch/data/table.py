"""Parsed rows, before scaling."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raysearch.data.formats.cell_parsing import Categories

_CHUNK_CELLS = 1 << 18  # a megabyte, so that repeated passes stay in cache


class ColumnRanges(NamedTuple):
    """One element for each numeric column."""

    low: NDArray[np.float32]  # of the finite values; NaN if there are none
    high: NDArray[np.float32]
    any_infinite: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Table:
    numeric: tuple[str, ...]
    numbers: NDArray[np.float32]  # (rows, numeric columns); NaN where missing
    categories: Mapping[str, Categories]

    def __len__(self) -> int:
        return len(self.numbers)

    def take_rows(self, rows: NDArray) -> "Table":
        """Return a copy of these rows, whose vocabularies hold only their own categories."""
        categories = {}
        for name, column in self.categories.items():
            present, codes = np.unique_inverse(column.codes[rows])
            vocabulary = tuple(column.vocabulary[code] for code in present)
            categories[name] = Categories(codes.astype(np.int32), vocabulary)
        return Table(self.numeric, self.numbers[rows], categories)

    def hash_rows(self) -> NDArray[np.uint64]:
        """Return a 64-bit hash of each row's features."""
        width = len(self.numeric) + len(self.categories)
        keys = np.random.default_rng(0).integers(1 << 63, size=width, dtype=np.uint64) * 2 + 1
        hashes = np.empty(len(self), np.uint64)
        for rows in chunk_slices(len(self), width):
            # Adding zero turns -0.0 into 0.0.
            bits = (self.numbers[rows] + np.float32(0)).view(np.uint32)
            codes = [column.codes[rows].view(np.uint32) for column in self.categories.values()]
            mixed = np.column_stack([bits, *codes]) * keys
            mixed ^= mixed >> 32
            hashes[rows] = mixed @ keys
        return hashes

    def mask_rows(self, predicate: Callable[[NDArray], NDArray]) -> NDArray[np.bool_]:
        """Return whether `predicate` is true for all numbers of each row."""
        result = np.empty(len(self), bool)
        for chunk in chunk_slices(*self.numbers.shape):
            result[chunk] = predicate(self.numbers[chunk]).all(axis=1)
        return result

    def mask_empty_rows(self) -> NDArray[np.bool_]:
        empty = self.mask_rows(np.isnan)
        for name, column in self.categories.items():
            # A DataFrame read from concatenated files has their headers as rows.
            empty &= column.equals("") | column.equals(name.lower())
        return empty

    def compute_ranges(self, rows: NDArray) -> ColumnRanges:
        low, high = np.full((2, len(self.numeric)), np.nan, np.float32)
        infinite = np.zeros(len(self.numeric), bool)
        for chunk in chunk_slices(len(rows), len(self.numeric)):
            block = self.numbers[rows[chunk]]
            if (is_infinite := np.isinf(block)).any():
                block[is_infinite] = np.nan
                infinite |= is_infinite.any(axis=0)
            low = np.fmin(low, np.fmin.reduce(block))
            high = np.fmax(high, np.fmax.reduce(block))
        return ColumnRanges(low, high, infinite)

    def find_empty_columns(self, rows: NDArray) -> list[str]:
        """Return the columns that have no value in `rows`."""
        indices = np.flatnonzero(np.isnan(self.numbers[rows[:100]]).all(axis=0))
        names = [self.numeric[i] for i in indices if np.isnan(self.numbers[rows, i]).all()]
        return names + [n for n, c in self.categories.items() if not any(c.list_present(rows))]

    def filter_in_place(self, keep_mask: NDArray[np.bool_], names: Collection[str]) -> "Table":
        """Return these rows and columns. This overwrites `self`, whose memory it reuses."""
        rows, numeric = np.flatnonzero(keep_mask), [n for n in self.numeric if n in names]
        columns = np.array([name in names for name in self.numeric], bool)
        numbers = np.ndarray((len(rows), len(numeric)), np.float32, self.numbers)
        for chunk in chunk_slices(*numbers.shape):
            numbers[chunk] = self.numbers[rows[chunk]].compress(columns, axis=1)
        categories = {n: c.take(keep_mask) for n, c in self.categories.items() if n in names}
        return Table(tuple(numeric), numbers, categories)


def subsample_evenly(rows: NDArray, max_count: int) -> NDArray:
    """Return at most `max_count` evenly spaced `rows`."""
    return rows[:: 1 + max(len(rows) - 1, 0) // max_count]


def subsample_by_type(rows: NDArray, types: NDArray, max_count: int) -> NDArray:
    """Return about `max_count` of `rows`. Only the most frequent of `types` lose rows."""
    counts = np.unique_counts(types)
    sizes = np.sort(counts.counts)
    # Element i is the limit per type that applies if the i rarest types stay whole.
    limits = (max_count - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    samples = []
    for value, size in zip(*counts, strict=True):
        indices = np.linspace(0, size - 1, np.clip(limits.max(), 1, size)).round().astype(int)
        samples.append(rows[types == value][indices])
    return np.sort(np.concatenate(samples))


def chunk_slices(row_count: int, width: int) -> Iterator[slice]:
    """Return consecutive row slices of a (row_count, width) matrix that fit in cache."""
    step = max(1, _CHUNK_CELLS // max(1, width))
    return (slice(start, start + step) for start in range(0, row_count, step))


class TableBuilder:
    """Concatenates tables with the same columns, without a second copy of the numbers."""

    def __init__(self) -> None:
        self.row_count = 0
        self._numeric: tuple[str, ...] = ()
        self._numbers = bytearray()
        self._codes: dict[str, list[NDArray[np.int32]]] = {}
        self._vocabularies: dict[str, dict[str, int]] = {}

    def append(self, table: Table) -> None:
        self.row_count += len(table)
        self._numeric = table.numeric
        self._numbers += table.numbers.data
        for name, column in table.categories.items():
            vocabulary = self._vocabularies.setdefault(name, {})
            codes = [vocabulary.setdefault(value, len(vocabulary)) for value in column.vocabulary]
            self._codes.setdefault(name, []).append(np.array(codes, np.int32)[column.codes])

    def build(self) -> Table:
        numbers = np.ndarray((self.row_count, len(self._numeric)), np.float32, self._numbers)
        categories = {
            name: Categories(np.concatenate(codes), tuple(self._vocabularies[name]))
            for name, codes in self._codes.items()
        }
        return Table(self._numeric, numbers, categories)
