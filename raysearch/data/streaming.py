"""Stream the rows to score in batches, parsed with a detector's schema."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.data.chunk_conversion import ParsedChunk, build_no_rows_error, parse_chunks
from raysearch.data.context import ContextColumn, find_context_columns
from raysearch.data.formats import TableReader, open_stream
from raysearch.data.formats.cell_parsing import Categories, to_categories
from raysearch.data.formats.line_stream import LineStream
from raysearch.data.inference import labels
from raysearch.data.inference.column_names import find_column, require_column
from raysearch.data.input_checks import InputCheck
from raysearch.data.preprocessing import Encoding
from raysearch.data.schema import Labelling, Schema
from raysearch.data.sources import Source, open_source
from raysearch.data.table import Table
from raysearch.errors import InputError, format_list, warn
from raysearch.options import DataOptions

STANDARD_INPUT = "-"


@dataclass(frozen=True, eq=False)
class PredictionBatch:
    table: Table
    label_codes: Categories | None  # "normal", an attack's name, or "" for a row without one
    repairs: Counter[str]  # description of a repair -> count of lines or cells
    cells: Mapping[str, pa.Array]  # by feature, unparsed
    context: Mapping[ContextColumn, pa.Array]  # the same keys in every batch

    def __len__(self) -> int:
        return len(self.table)

    @property
    def labels(self) -> NDArray[np.str_] | None:
        return np.array(c.vocabulary)[c.codes] if (c := self.label_codes) else None

    def mask_label(self, label: str) -> NDArray[np.bool_]:
        """Return which rows have `label`. Without a label column, all are `UNLABELLED`."""
        if not self.label_codes:
            return np.full(len(self), label == labels.UNLABELLED)
        return self.label_codes.equals(label)


@dataclass(eq=False)
class InputFindings:
    """What `stream_batches` has found so far, besides the repairs of each batch."""

    notify: Callable[[str], None] = warn
    """Gets each finding about standard input at once, because a stream may never end."""
    notes: list[str] = field(default_factory=list)
    checks: list[InputCheck] = field(default_factory=list)
    stream: LineStream | None = None

    def list_warnings(self) -> list[str]:
        """Return the notes, and the columns that are empty or far from the training data."""
        files_by_warning = defaultdict(list)
        for check in self.checks:
            for warning in check.list_warnings() if check.row_count else ():
                files_by_warning[warning].append(check.source_name)
        return self.notes + [
            f"{format_list(names, 3)}: {warning}" if self.checks[1:] else warning
            for warning, names in files_by_warning.items()
        ]


def is_standard_input(data: Any) -> bool:
    return isinstance(data, str) and data == STANDARD_INPUT


def stream_batches(
    data: Any,
    schema: Schema,
    options: DataOptions | None = None,
    encoding: Encoding | None = None,
    findings: InputFindings | None = None,
) -> Iterator[PredictionBatch]:
    """Yield every row of files, standard input, a table or arrays, in order and in constant memory.

    `findings` gets the columns that are empty or far from `encoding`.
    """
    options, findings = options or DataOptions(), findings or InputFindings()
    labelling = schema.labelling
    if is_standard_input(data):
        findings.stream = LineStream(sys.stdin.fileno(), findings.notify)
        source = Source(LineStream.name, [open_stream(findings.stream, options.decimal)])
    else:
        source = open_source(data, options.decimal, () if labelling.column else labelling.normal)
    source.rename_columns(options.rename, schema.renames)
    findings.notes += source.notes
    file_labels = _get_file_labels(source.readers, schema)
    for reader in source.readers:
        reader.version = schema.version
        if not reader.has_header and not options.rename:
            _assign_column_names(reader, schema)
    context = find_context_columns(source.readers, schema, options.time_column)
    for reader in source.readers:
        labelling = _match_labelling(reader, schema, options)
        findings.checks.append(check := InputCheck(reader, schema, encoding))
        # A context column that is a feature is read once, under the feature's name.
        features = {reader.find_column(f.name) or f.name: f.name for f in schema.features}
        keys = {c: features.get(reader.find_column(c.name) or c.name, c.name) for c in context}
        extras = [*_list_label_columns(labelling), *set(keys.values()) - set(features.values())]
        for chunk in _read_checked_chunks(reader, schema, extras, check):
            cells = {c: c.convert_cells(chunk.cells[k], reader.decimal) for c, k in keys.items()}
            file_label = file_labels.get(reader.file_label)
            table, row_labels = _complete_rows(chunk, reader, schema, labelling, file_label)
            yield PredictionBatch(table, row_labels, +chunk.repairs, chunk.cells, cells)
    if not any(check.row_count for check in findings.checks):
        raise build_no_rows_error(source.readers[0].name)


def _list_label_columns(labelling: Labelling) -> list[str]:
    return [name for name in (labelling.column, labelling.type_column) if name]


def _read_checked_chunks(
    reader: TableReader, schema: Schema, extras: Sequence[str], check: InputCheck
) -> Iterator[ParsedChunk]:
    """Refuse an unusable file. If its first chunk is unusable, do so before any row is scored."""
    for index, chunk in enumerate(parse_chunks(reader, schema.features, extras)):
        check.add_chunk(chunk)
        if index == 0 and check.find_error():
            whole_file = check if reader.stream else InputCheck(reader, schema, None)
            for other in () if reader.stream else parse_chunks(reader, schema.features, ()):
                whole_file.add_chunk(other)
            if error := whole_file.find_error():
                raise error
        if len(chunk.table):
            yield chunk
    if error := check.find_error():
        raise error


def _complete_rows(
    chunk: ParsedChunk,
    reader: TableReader,
    schema: Schema,
    labelling: Labelling,
    file_label: str | None,
) -> tuple[Table, Categories | None]:
    """Return the table with the columns that `reader` lacks, and the rows' labels."""
    table, row_labels = chunk.table, None
    chunk.repairs["rows without values, kept"] = int(table.mask_empty_rows().sum())
    # A category that this version of the exporter lacks would be unseen in every row.
    modes = {
        feature.name: Categories.from_constant(feature.mode, len(table))
        for feature in schema.features
        if feature.mode and not reader.omits_missing and not reader.find_column(feature.name)
    }
    table = Table(table.numeric, table.numbers, {**table.categories, **modes})
    if labelling.column:
        columns = {
            name: to_categories(chunk.cells[name]) for name in _list_label_columns(labelling)
        }
        row_labels = labels.get_row_labels(labelling, columns)
    elif file_label:
        row_labels = Categories.from_constant(file_label, len(table))
    if row_labels is None:
        return table, None
    row_labels = labels.merge_case_variants(row_labels, schema.class_of_type)
    names = (labels.UNLABELLED if n == labels.IGNORED else n for n in row_labels.vocabulary)
    return table, row_labels.rename(names)


def _match_labelling(reader: TableReader, schema: Schema, options: DataOptions) -> Labelling:
    """Return the training data's labelling, restricted to the columns of `reader`."""
    trained = schema.labelling
    features = {reader.find_column(feature.name) for feature in schema.features}
    unused = [column for column in reader.columns if column not in features]
    column = trained.column and find_column(trained.column, unused)
    type_column = trained.type_column and find_column(trained.type_column, unused)
    if options.label:
        column = require_column(options.label, reader.columns, reader.name)
    column = column or type_column or find_column("label", unused)
    stored = trained if trained.column else Labelling()
    stored_normal = labels.to_patterns(labels.get_normal_patterns(stored, column))
    normal = labels.to_patterns(options.normal) or stored_normal or reader.profile.normal_labels
    ignored = trained.ignored if trained.column else reader.profile.ignored_labels
    return Labelling(
        column=column,
        normal=normal,
        ignored=(*ignored, *labels.to_patterns(options.ignore_label)),
        type_column=None if type_column == column else type_column,
    )


def _get_file_labels(readers: Sequence[TableReader], schema: Schema) -> dict[str, str]:
    """File names are labels only if they were in training, and all name known types."""
    names = {reader.file_label for reader in readers if schema.labelling.by_file_name} - {""}
    by_file = {name: labels.get_file_label(name, schema.labelling) for name in names}
    known = set(map(labels.label_key, schema.class_of_type))
    return by_file if known.issuperset(map(labels.label_key, by_file.values())) else {}


def _assign_column_names(reader: TableReader, schema: Schema) -> None:
    """Name headerless columns as the features, or as all the training columns, in order."""
    unnamed = [column for column in reader.raw_columns if column != "label"]
    features = [feature.name for feature in schema.features]
    unlabelled = [
        name for name in schema.columns if name not in _list_label_columns(schema.labelling)
    ]
    for header in (features, schema.columns, unlabelled):
        if len(header) == len(unnamed):
            return reader.rename(dict(zip(unnamed, header, strict=True)))
    raise InputError(
        f"{reader.name} has {len(unnamed)} columns and no names for them, but the detector reads "
        f"{len(features)}. Pass exactly those, in order, or name the columns."
    )
