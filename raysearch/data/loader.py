"""Load a data set: read the source, label and split its rows, and report how."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.dataset import Dataset
from raysearch.data.datasets import find_source
from raysearch.data.formats.cell_parsing import Categories
from raysearch.data.holdout import resolve_holdout
from raysearch.data.inference.attack_classes import AttackClasses, group_types, index_types
from raysearch.data.inference.column_names import normalise_name
from raysearch.data.inference.column_roles import assign_roles
from raysearch.data.inference.label_assignment import LabelAssignment
from raysearch.data.inference.label_leakage import find_label_duplicates
from raysearch.data.inference.labels import IGNORED, UNLABELLED, label_key
from raysearch.data.ingestion import RawData, read_source
from raysearch.data.limits import MAX_CATEGORIES, check_limit
from raysearch.data.metadata import build_data_report
from raysearch.data.profiles import GENERIC
from raysearch.data.schema import ColumnRoles, Feature, Schema
from raysearch.data.sources import Source
from raysearch.data.splits import DataSplit, split_rows
from raysearch.data.table import Table
from raysearch.errors import InputError
from raysearch.options import DataOptions


def load_dataset(
    data: Any, options: DataOptions | None = None, seed: int = 0, roles: ColumnRoles | None = None
) -> Dataset:
    """Load a known data set, files, a directory, a table, an array or a pair (X, y).

    `roles` are those that a run stored. They replace the inference of columns and labels.
    """
    options = options or DataOptions()
    if options.time_column and options.group_column:
        raise InputError("--time-column and --group-column are exclusive. Pass one of them.")
    source = find_source(data, options)
    renames = source.rename_columns(options.rename)
    raw = _read_rows(source, options, roles)
    while True:
        labels = LabelAssignment(source, raw, options)
        notes = list(labels.iter_notes())
        raw, row_labels = _drop_unusable_rows(source, raw, labels)
        check_limit(source.name, len(row_labels.list_present()), "labels")
        types, row_type = index_types(row_labels, source.families)
        holdout = {}
        if options.holdout:
            columns, all_rows = [raw.labels[n] for n in raw.roles.labels], np.arange(len(row_type))
            classes = group_types(types, row_type, all_rows, source.families, columns).class_of_type
            holdout = resolve_holdout(options.holdout, classes, labels.labelling, source.name)
        split = split_rows(source, raw, types, row_type, holdout, options, seed)
        # Test rows influence no decision. Version 1 took its classes from all rows.
        sets = [split.train, split.validation] if raw.roles.version > 1 else split.sets.values()
        rows = np.concatenate(list(sets))
        revised = raw.roles if roles else _exclude_uninformative(source, raw, types, row_type, rows)
        if revised == raw.roles:
            break
        if revised.label_details == raw.roles.label_details:
            raw = raw.select(np.ones(len(row_type), bool), revised)
        else:  # The table has a new detail in lower case only, and it may name attack types.
            del raw, labels
            raw = read_source(source, revised, options.time_column or options.group_column)

    label_columns = [raw.labels[name] for name in revised.labels]
    attacks = group_types(types, row_type, rows, source.families, label_columns)
    category_rows = slice(None) if source.categories_from_all_rows else split.train
    schema = Schema(
        features=tuple(_fit_categories(f, raw.table, category_rows) for f in revised.features),
        labelling=labels.labelling,
        class_of_type={name: attacks.class_of_type[name] for name in attacks.train_types},
        columns=tuple(c for c in source.readers[0].columns if c not in source.readers[0].partition),
        renames=renames,
        version=revised.version,
    )
    check_limit(source.name, schema.input_count, "inputs")
    return Dataset(
        name=source.name,
        generated=source.generated,
        fingerprint=_compute_fingerprint(raw, schema, row_type, attacks, split),
        table=raw.table,
        types=tuple(types),
        row_type=row_type,
        classes=attacks.classes,
        train_classes=attacks.train_classes,
        row_class=attacks.row_class,
        train=split.train,
        validation=split.validation,
        tests=split.tests,
        schema=schema,
        roles=revised.model_copy(update={"labelling": labels.labelling}),
        report=build_data_report(source, raw, schema, attacks, split, notes),
        seed=seed,
        row_group=split.row_group,
        is_spread=split.is_spread,
    )


def _read_rows(source: Source, options: DataOptions, roles: ColumnRoles | None) -> RawData:
    split_by, readers = options.time_column or options.group_column, source.all_readers
    if roles:
        for reader in readers if roles.version == 1 else ():
            reader.version, reader.profile = 1, GENERIC
        fixed = {feature.name: feature for feature in source.features}
        features = tuple(fixed.get(feature.name, feature) for feature in roles.features)
        return read_source(source, roles.model_copy(update={"features": features}), split_by)
    column_count = sum(len(reader.columns) for reader in readers)
    raw = read_source(source, assign_roles(source, options), split_by)
    if column_count == sum(len(reader.columns) for reader in readers):
        return raw
    del raw  # Later rows of a JSON or Zeek file had new fields, which need roles too.
    return read_source(source, assign_roles(source, options), split_by)


def _drop_unusable_rows(
    source: Source, data: RawData, labels: LabelAssignment
) -> tuple[RawData, Categories]:
    row_labels = labels.row_labels
    masks = {
        "rows with an ignored label dropped": row_labels.equals(IGNORED),
        "rows without values dropped": data.table.mask_empty_rows(),
        "rows without a label dropped": row_labels.equals(UNLABELLED),
        "unlabelled copies of labelled attacks dropped": labels.mask_attack_duplicates(),
    }
    if source.drop_non_finite:
        masks["rows with a missing or infinite number dropped"] = ~data.table.mask_rows(np.isfinite)
    keep_mask = np.ones(len(data.table), bool)
    for repair, rows in masks.items():
        data.repairs[repair] += int(np.count_nonzero(rows & keep_mask))
        keep_mask &= ~rows
    if not keep_mask[data.row_set == 0].any():
        raise InputError(f"{source.name} has no row with both feature values and a label.")
    if keep_mask.all():
        return data, row_labels
    return data.select(keep_mask, data.roles), row_labels.take(keep_mask)


def _exclude_uninformative(
    source: Source, data: RawData, types: list[str], row_type: NDArray, rows: NDArray
) -> ColumnRoles:
    """Exclude the features that are empty in `rows` or duplicate the label, unless none remains."""
    roles, profile = data.roles, source.readers[0].profile
    duplicates = [
        name
        for name in find_label_duplicates(data.table, types, row_type, rows)
        if name not in roles.kept
        and (
            not profile.is_traffic_field(name)
            or (normalise_name(name) == "flag" and name in data.table.numeric)
        )
    ]
    texts = [name for name in duplicates if name in data.table.categories]
    reasons = dict.fromkeys(data.table.find_empty_columns(rows), "no values")
    reasons |= dict.fromkeys(duplicates, "it repeats the label")
    update = {
        "features": tuple(feature for feature in roles.features if feature.name not in reasons),
        "label_details": (*roles.label_details, *texts),
        "label_duplicates": (*roles.label_duplicates, *duplicates),
        "excluded": roles.excluded | reasons,
    }
    return roles.model_copy(update=update) if update["features"] else roles


def _fit_categories(feature: Feature, table: Table, rows: NDArray | slice) -> Feature:
    """Give `feature` an input for each of its most frequent categories in `rows`."""
    if feature.kind == "number":
        return feature
    counts = table.categories[feature.name].count_values(rows)
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    pooled = len(ranked) > MAX_CATEGORIES and not isinstance(rows, slice) and not feature.categories
    categories = feature.categories or tuple(
        sorted(ranked[: MAX_CATEGORIES - 1 if pooled else None])
    )
    return feature.model_copy(
        update={"categories": categories, "pooled": pooled, "mode": ranked[0]}
    )


def _compute_fingerprint(
    data: RawData, schema: Schema, row_type: NDArray, attacks: AttackClasses, split: DataSplit
) -> str:
    vocabularies = [list(filter(None, c.vocabulary)) for c in data.table.categories.values()]
    features = [(normalise_name(f.name), f.kind, f.input_count, f.clipped) for f in schema.features]
    classes = [list(map(label_key, pair)) for pair in attacks.class_of_type.items()]
    sizes = [len(rows) for rows in split.sets.values()]
    digest = hashlib.sha256(repr((features, vocabularies, classes, sizes)).encode())
    for array in (data.row_hashes, row_type, *split.sets.values()):
        digest.update(array.data)
    return digest.hexdigest()[:16]
