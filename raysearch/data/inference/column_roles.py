"""Assign each column's role. Options take precedence over a data set's paper, then inference."""

import shlex
from collections.abc import Sequence

import pyarrow as pa

from raysearch.data.chunk_conversion import build_no_rows_error, check_decimal_mark
from raysearch.data.formats import TableReader
from raysearch.data.formats.cell_parsing import to_categories
from raysearch.data.inference.column_names import find_column, is_measurement_name, require_column
from raysearch.data.inference.column_types import ColumnSample, build_unit_error
from raysearch.data.inference.labels import is_placeholder
from raysearch.data.limits import check_limit
from raysearch.data.schema import ColumnRoles
from raysearch.data.sources import Source
from raysearch.errors import InputError, format_list
from raysearch.options import DataOptions

_PARTITION_KEY = "a partition key"


def assign_roles(source: Source, options: DataOptions) -> ColumnRoles:
    samples, ineligible = _sample_columns(source)

    def resolve_columns(*names: str | None) -> list[str]:
        return [require_column(name, list(samples), source.name) for name in names if name]

    labels, kept = resolve_columns(options.label), resolve_columns(*options.keep)
    if conflicts := set(kept) & {*labels, *resolve_columns(*options.drop)}:
        raise InputError(f"--keep {min(conflicts)} contradicts --label or --drop. Remove one.")
    excluded = {name: reason for name, reason in source.excluded.items() if name not in kept}
    for name in set(resolve_columns(options.time_column, options.group_column)) - set(kept):
        excluded[name] = "it defines the split"
    excluded |= dict.fromkeys(resolve_columns(*options.drop), "--drop")
    fixed_features = {feature.name: feature for feature in source.features}

    features, details, candidates = [], [], []
    for name, column in samples.items():
        if name in labels or name in excluded:
            continue
        if name in fixed_features or name in kept:
            features.append(fixed_features.get(name) or column.to_feature(is_kept=True))
        elif column.is_label():
            labels.append(name)
        elif reason := column.reader.profile.find_exclusion_reason(name):
            excluded[name] = reason
        elif column.resembles_label():
            details.append(name)
        elif reason := column.find_exclusion_reason() or ineligible.get(name):
            excluded[name] = reason
        elif example := column.find_number_with_unit():
            check_decimal_mark(column.reader, name, example)
            raise build_unit_error(source.name, name, example)
        else:
            features.append(column.to_feature())
        is_undecided = name not in kept and excluded.get(name) == ineligible.get(name)
        if is_undecided and _may_be_label(column, ineligible.get(name), source):
            candidates.append(name)
    if candidates and (options.label or any(_has_labels(r, labels) for r in source.all_readers)):
        # A file without these labels may have its own.
        extra = (n for n in candidates if n in ineligible and not is_measurement_name(n))
        candidates = [
            n for n in extra if samples[n].is_binary and not _has_labels(samples[n].reader, labels)
        ]
    if candidates:
        raise build_candidate_error(source.name, list(dict.fromkeys(candidates + details)))
    if not features:
        raise InputError(f"{source.name} has no feature columns. Use --keep COLUMN.")
    return ColumnRoles(
        features=features, labels=labels, label_details=details, excluded=excluded, kept=kept
    )


def _may_be_label(column: ColumnSample, ineligibility: str | None, source: Source) -> bool:
    """Labels are often at an edge of a file without a header, in a path, or in some files only."""
    reader = column.reader
    if column.is_traffic_field:
        return False
    if ineligibility:
        return (
            column.is_binary
            or column.is_ambiguous_label
            or (column.has_codes and ineligibility != _PARTITION_KEY)
        )
    is_edge = column.name in (reader.raw_columns[0], reader.raw_columns[-1])
    matches = (r.find_column(column.name) for r in source.readers if not r.omits_missing)
    if (column.is_binary or (is_edge and column.texts)) and not all(matches):
        return True
    is_unnamed_edge = is_edge and reader.path is not None and not reader.has_header
    if column.is_binary and is_unnamed_edge:
        return True
    is_last = column.name == reader.raw_columns[-1]
    return (column.is_binary or is_last) and column.is_ambiguous_label


def _has_labels(reader: TableReader, names: Sequence[str]) -> bool:
    """Return whether the first rows of one of these label columns have more than placeholders."""
    columns = list(filter(None, map(reader.find_column, names)))
    cells = reader.read_sample() if columns else {}
    values = (v for c in columns if c in cells for v in to_categories(cells[c]).vocabulary)
    return not all(map(is_placeholder, values))


def build_candidate_error(source_name: str, columns: Sequence[str]) -> InputError:
    column = shlex.quote(columns[0])
    return InputError(
        f"{source_name} has rows without labels, but {format_list(map(repr, columns))} may hold "
        f"labels. Pass --label {column} or, if it does not, --keep {column} or --drop {column}"
    )


def _sample_columns(source: Source) -> tuple[dict[str, ColumnSample], dict[str, str]]:
    """Return a sample of every file's columns, and why some of them cannot be features.

    Features are the first file's columns. A JSON file omits empty fields, so later ones add theirs.
    """
    samples: dict[str, ColumnSample] = {}
    ineligible, first = {}, None
    for reader in source.all_readers:
        check_limit(reader.name, len(reader.columns), "columns")
        names = [
            n for n in reader.columns if n not in samples and not find_column(n, list(samples))
        ]
        if not names or not (cells := reader.read_sample()):
            continue
        first = first or reader
        for name in names:
            if name in reader.partition:
                values = {r.partition.get(name) for r in source.all_readers}
                cells[name], ineligible[name] = pa.array(values, pa.string()), _PARTITION_KEY
            elif reader is not first and not (first.omits_missing and reader in source.readers):
                ineligible[name] = f"not in {first.name}"
            samples[name] = ColumnSample.from_cells(name, cells[name], reader)
    if first not in source.readers:
        raise build_no_rows_error(source.readers[0].name)
    return samples, ineligible
