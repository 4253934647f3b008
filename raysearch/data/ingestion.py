"""Read every row of a source into memory."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.data.chunk_conversion import build_no_rows_error, parse_chunks
from raysearch.data.formats.cell_parsing import Categories, to_categories
from raysearch.data.formats.text import count_lines
from raysearch.data.inference.column_names import normalise_name, require_column
from raysearch.data.inference.column_types import MIN_TEXT_CELLS, build_unit_error, has_units
from raysearch.data.inference.labels import has_normal_word
from raysearch.data.limits import LIMITS, MAX_TYPES, check_limit
from raysearch.data.schema import ColumnRoles, Feature
from raysearch.data.sources import Source
from raysearch.data.table import Table, TableBuilder

_UNCOUNTED_CELLS = 50_000_000  # with more in memory, the lines of compressed files are counted


@dataclass(frozen=True)
class RawData:
    roles: ColumnRoles
    table: Table
    labels: dict[str, Categories]  # `roles.labels` and `roles.label_details`
    split_by: pa.Array | None  # the time or group column
    row_file: NDArray[np.int32]  # the index of each row's reader in `Source.all_readers`
    file_set: NDArray[np.int8]  # for each reader: 0 if its rows are split, n for the nth test set
    repairs: Counter[str]

    @cached_property
    def row_set(self) -> NDArray[np.int8]:
        """Each row's `file_set`. The rows to be split come before the rows of test files."""
        return self.file_set[self.row_file]

    @cached_property
    def row_hashes(self) -> NDArray[np.uint64]:
        return self.table.hash_rows()

    def select(self, keep_mask: NDArray[np.bool_], roles: ColumnRoles) -> Self:
        """Keep these rows and the features of `roles`. This overwrites `self.table`."""
        return replace(
            self,
            roles=roles,
            table=self.table.filter_in_place(keep_mask, {f.name for f in roles.features}),
            labels={name: column.take(keep_mask) for name, column in self.labels.items()},
            split_by=None if self.split_by is None else self.split_by.filter(keep_mask),
            row_file=self.row_file[keep_mask],
        )


def read_source(source: Source, roles: ColumnRoles, split_by: str | None) -> RawData:
    """Read all rows, a second time if they contradict the `roles` inferred from the first rows."""
    readers, width = source.all_readers, len(roles.features)
    check_limit(source.name, width * sum(reader.row_estimate for reader in readers), "cells")
    file_set = [
        n for n, files in enumerate([source.readers, *source.tests.values()]) for _ in files
    ]
    label_names, is_counted = [*roles.labels, *roles.label_details], False
    features, labels, split_cells, row_counts = TableBuilder(), TableBuilder(), [], []
    repairs, unparsed, examples = Counter[str](), Counter[str](), dict[str, str]()
    extras = [*label_names, *filter(None, [split_by])]
    for set_index, reader in zip(file_set, readers, strict=True):
        start = features.row_count
        if split_by and not set_index and reader.columns:
            require_column(split_by, reader.columns, reader.name)
        for chunk in parse_chunks(reader, roles.features, extras):
            features.append(chunk.table)
            columns = {name: to_categories(chunk.cells[name]) for name in label_names}
            labels.append(Table((), chunk.table.numbers[:, :0], columns))
            split_cells += [chunk.cells[split_by].cast(pa.string())] if split_by else []
            repairs += chunk.repairs
            unparsed += chunk.unparsed
            examples |= chunk.examples
            check_limit(source.name, width * features.row_count, "cells")
            if not is_counted and (is_counted := width * features.row_count > _UNCOUNTED_CELLS):
                _check_line_count(source, width)
        row_counts.append(features.row_count - start)
    repairs["files without rows skipped"] = row_counts.count(0)
    set_sizes = np.bincount(file_set, row_counts)
    if not set_sizes.all():
        raise build_no_rows_error(readers[file_set.index(int(set_sizes.argmin()))].name)

    pa.default_memory_pool().release_unused()
    table, label_columns = features.build(), dict(labels.build().categories)
    if not roles.labelling:
        text_columns = _find_text_columns(source.name, roles, table, unparsed, examples)
        revised = _revise_roles(roles, text_columns, {**table.categories, **label_columns})
        if revised != roles:
            del table, features
            return read_source(source, revised, split_by)
    return RawData(
        roles=roles,
        table=table,
        labels=label_columns,
        split_by=pa.concat_arrays(split_cells) if split_by else None,
        row_file=np.repeat(np.arange(len(readers), dtype=np.int32), row_counts),
        file_set=np.array(file_set, np.int8),
        repairs=repairs,
    )


def _check_line_count(source: Source, width: int) -> None:
    """Refuse oversized compressed files by counting lines, which is fast and needs no memory."""
    row_count, max_count = 0, LIMITS["cells"][0] / width
    for reader in source.all_readers:
        if reader.path and not reader.row_estimate and not reader.profile.event_column:
            row_count += count_lines(reader.path, max_count - row_count)
        check_limit(source.name, width * (row_count := row_count + reader.row_estimate), "cells")


def _find_text_columns(
    source_name: str, roles: ColumnRoles, table: Table, unparsed: Counter, examples: dict[str, str]
) -> set[str]:
    """Return the numeric columns that turned out to hold text. Refuse numbers with units."""
    text_columns = set()
    for name in (name for name in table.numeric if unparsed[name]):
        values, count = table.numbers[:, table.numeric.index(name)], unparsed[name]
        is_header = normalise_name(examples[name]) == normalise_name(name)
        is_frequent = count >= MIN_TEXT_CELLS and not is_header
        if is_frequent and (name in roles.kept or "flag" in name.lower()):  # such as '1b'
            text_columns.add(name)
        elif is_frequent and has_units(examples[name], count, len(values)):
            raise build_unit_error(source_name, name, examples[name])
        # Some exporters write 0 or -1 for a missing text value.
        elif count > np.sum(~np.isnan(values) & ~(is_frequent & np.isin(values, (0, -1)))):
            text_columns.add(name)
    return text_columns


def _revise_roles(
    roles: ColumnRoles, text_columns: set[str], columns: dict[str, Categories]
) -> ColumnRoles:
    """Make `text_columns` categories, and any of `columns` with a normal word a label column."""
    labels = [
        name
        for name, column in columns.items()
        if name not in (*roles.kept, *roles.labels)
        and has_normal_word(column.vocabulary[:MAX_TYPES])
    ]
    features = tuple(
        Feature(name=feature.name, kind="category") if feature.name in text_columns else feature
        for feature in roles.features
        if feature.name not in labels
    )
    details = tuple(name for name in roles.label_details if name not in labels)
    update = {"features": features, "labels": (*roles.labels, *labels), "label_details": details}
    return roles.model_copy(update=update) if features else roles
