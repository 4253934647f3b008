"""The report of how a data set was read. It is stored in `run.json`, and `inspect` returns it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from raysearch.data.formats.cell_parsing import to_categories
from raysearch.data.inference.attack_classes import AttackClasses
from raysearch.data.inference.column_names import find_column
from raysearch.data.ingestion import RawData
from raysearch.data.profiles import GENERIC
from raysearch.data.schema import FrozenModel, Schema
from raysearch.data.sources import Source
from raysearch.data.splits import DataSplit
from raysearch.data.table import Table, chunk_slices
from raysearch.errors import format_list

ColumnRole = Literal["number", "category", "port", "label", "left out"]
WarningCode = Literal["separates_classes", "duplicates_label"]

_WARNING_MESSAGES: dict[WarningCode, str] = {
    "separates_classes": "tells every attack from every normal row. If it is a label, pass --drop",
    "duplicates_label": "looks like a second label, which separates the classes, so it is not a "
    "feature. If it is a measurement, pass --keep",
}


_VERSION_1_NOTE = (
    "This run keeps the column roles and labels that raysearch 0.1.0 inferred. "
    "`raysearch inspect` shows those of a new run."
)


class ColumnReport(FrozenModel):
    name: str
    role: ColumnRole
    reason: str = ""
    inputs: int = 0
    warning: WarningCode | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_warning(cls, fields: Any) -> Any:
        """Runs stored without warning codes have only this fixed text in `reason`."""
        if "warning" not in fields and "tells every attack" in fields.get("reason", ""):
            return {**fields, "warning": "separates_classes"}
        return fields


class DataReport(FrozenModel):
    name: str
    generated: bool
    credit: str
    exporter: str | None = None  # the name of the detected profile
    files: tuple[str, ...]
    rows: int
    inputs: int
    columns: tuple[ColumnReport, ...]
    repairs: dict[str, int]  # description of a repair -> count of rows or cells
    split: str
    class_counts: dict[str, dict[str, int]]  # split -> class -> rows
    notes: tuple[str, ...]

    def list_warnings(self) -> list[str]:
        """Return a sentence for each repair, note and suspect column."""
        warnings = [f"{repair}: {count:,}" for repair, count in self.repairs.items()]
        return [*warnings, *self.notes, *self.list_column_warnings()]

    def list_column_warnings(self) -> list[str]:
        warnings = []
        for code, message in _WARNING_MESSAGES.items():
            if names := [column.name for column in self.columns if column.warning == code]:
                others = f" (like {format_list(names[1:])})" if names[1:] else ""
                warnings.append(f"The column {names[0]}{others} {message} {shlex.quote(names[0])}")
        return warnings


def build_data_report(
    source: Source,
    data: RawData,
    schema: Schema,
    attacks: AttackClasses,
    split: DataSplit,
    label_notes: list[str],
) -> DataReport:
    row_class, classes = attacks.row_class, attacks.classes
    counts = {n: np.bincount(row_class[r], minlength=len(classes)) for n, r in split.sets.items()}
    return DataReport(
        name=source.name,
        generated=source.generated,
        credit=source.credit,
        exporter=next((r.profile.name for r in source.readers if r.profile is not GENERIC), None),
        files=tuple(reader.name for reader in source.all_readers),
        rows=len(data.table),
        inputs=schema.input_count,
        columns=_report_columns(source, data, schema, row_class > 0),
        repairs=dict(+data.repairs),
        split=split.description,
        class_counts={n: dict(zip(classes, c.tolist(), strict=True)) for n, c in counts.items()},
        notes=(
            *source.notes,
            *label_notes,
            *[_VERSION_1_NOTE] * (schema.version == 1),
            *_describe_files(source),
            *split.notes,
        ),
    )


def _report_columns(
    source: Source, data: RawData, schema: Schema, is_attack: np.ndarray
) -> tuple[ColumnReport, ...]:
    """Report every column of every reader, in the order of the first reader."""
    roles, labelling, fields = data.roles, schema.labelling, dict[str, dict[str, Any]]()
    reason = "looks like a second label" if labelling.column else "no labels in it"
    reasons = dict.fromkeys(data.labels, reason) | roles.excluded
    for name in dict.fromkeys(name for reader in source.all_readers for name in reader.columns):
        if name in reasons or name in schema.columns or not find_column(name, list(fields)):
            fields[name] = {
                "role": "left out",
                "reason": reasons.get(name, "not in the stored run"),
            }
    remarks, findings = defaultdict(list), dict(_compare_classes(data.table, is_attack))
    for name, remark in (*_describe_encodings(schema), *_describe_missing_values(data.table)):
        remarks[name].append(remark)
    for feature in schema.features:
        remark, code = findings.get(feature.name, ("", None))
        reason = "; ".join(filter(None, [*remarks[feature.name], remark]))
        fields[feature.name] = {"role": feature.kind, "reason": reason, "warning": code}
        fields[feature.name]["inputs"] = feature.input_count
    normal = " or ".join(map(repr, labelling.normal))
    normal = f"normal is {normal}" if normal else "attacks only"
    for label, reason in ((labelling.column, normal), (labelling.type_column, "attack types")):
        if label:
            fields[label] = {"role": "label", "reason": reason}
    for name in {*roles.label_details, *roles.label_duplicates} & fields.keys():
        fields[name]["warning"] = "duplicates_label"
    return tuple(ColumnReport(name=name, **values) for name, values in fields.items())


def _describe_encodings(schema: Schema) -> Iterator[tuple[str, str]]:
    for feature in schema.features:
        if feature.kind == "port":
            yield feature.name, ", ".join(feature.categories)
        if feature.pooled:
            yield feature.name, f"{len(feature.categories)} categories; the rarer share an input"
        if feature.clipped:
            yield feature.name, "outliers clipped"


def _describe_missing_values(table: Table) -> Iterator[tuple[str, str]]:
    missing, infinite = np.zeros((2, len(table.numeric)), np.int64)
    for rows in chunk_slices(*table.numbers.shape):
        if not np.isfinite(block := table.numbers[rows]).all():
            missing += np.isnan(block).sum(axis=0)
            infinite += np.isinf(block).sum(axis=0)
    for kind, counts in (("missing", missing), ("infinite", infinite)):
        yield from ((table.numeric[i], f"{counts[i]:,} {kind}") for i in np.flatnonzero(counts))
    for name, column in table.categories.items():
        if count := np.count_nonzero(column.equals("")):
            yield name, f"{count:,} missing"


def _compare_classes(table: Table, is_attack: np.ndarray) -> Iterator[tuple[str, tuple]]:
    """Yield (column, (remark, warning)) if it separates the classes, or is constant if normal."""
    normal, attack = map(table.compute_ranges, map(np.flatnonzero, (~is_attack, is_attack)))
    separates = (
        "tells every attack from every normal row; --drop it if it is a label",
        "separates_classes",
    )
    for index, name in enumerate(table.numeric):
        if normal.high[index] < attack.low[index] or attack.high[index] < normal.low[index]:
            yield name, separates
        elif normal.low[index] == normal.high[index]:
            yield name, ("constant in normal rows", None)
    for name, column in table.categories.items():
        attack_values = set(column.list_present(is_attack))
        if attack_values and attack_values.isdisjoint(column.list_present(~is_attack)):
            yield name, separates


def _describe_files(source: Source) -> Iterator[str]:
    if names := format_list(reader.name for reader in source.readers if not reader.has_header):
        yield f"There are no column names in {names}, so they are x0, x1 and so on."
    if names := format_list(reader.name for reader in source.readers if reader.decimal == ","):
        yield f"Numbers in {names} are read with a decimal comma."
    first = source.readers[0]
    if first.profile.event_column and (column := first.find_column(first.profile.event_column)):
        events = to_categories(first.read_sample().get(column, pa.array([""]))).list_present()
        if events[1:]:
            yield f"{first.name} mixes the event types {format_list(events)}. Keep one type only."
