"""Label the rows of each file of a source, including the files that have no labels."""

import shlex
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from raysearch.data.formats.cell_parsing import Categories
from raysearch.data.inference import label_selection, labels
from raysearch.data.inference.column_names import find_column, is_measurement_name, split_words
from raysearch.data.inference.column_roles import build_candidate_error
from raysearch.data.inference.labels import IGNORED, NORMAL, get_file_label, suggests_attack
from raysearch.data.ingestion import RawData
from raysearch.data.limits import MAX_TYPES, check_limit
from raysearch.data.schema import Labelling
from raysearch.data.sources import Source
from raysearch.errors import InputError, did_you_mean, format_list
from raysearch.options import DataOptions

_NON_ATTACK_WORDS = {"background", "unknown", "ok", "good", "clean", "safe", "negative", "allow"}
_NON_ATTACK_WORDS |= {"f", "n"}
_MAX_RAW_LABELS = 100 * MAX_TYPES  # before --normal and --ignore-label merge them


class LabelAssignment:
    """The `labelling` of `data`, and its `row_labels`.

    A file is unlabelled if it has no label column or only placeholders. Its rows are normal,
    unless file names are the labels. Within a labelled file, a placeholder is `UNLABELLED`.
    """

    def __init__(self, source: Source, data: RawData, options: DataOptions) -> None:
        self._source, self._data, self._options = source, data, options
        normal, ignored = map(labels.to_patterns, (options.normal, options.ignore_label))
        self.labelling = data.roles.labelling or Labelling(normal=normal, ignored=ignored)
        masks = {name: self._mask_labelled_files(name) for name in data.roles.labels}
        self._file_masks = {name: mask for name, mask in masks.items() if mask.any()}
        has_rows = np.bincount(data.row_file, minlength=len(data.file_set)) > 0
        self._is_unlabelled = has_rows & ~np.any(list(masks.values()), axis=0)
        self._unlabelled = [source.all_readers[i] for i in np.flatnonzero(self._is_unlabelled)]
        if not data.roles.labelling:
            self._select_columns()
            self._check_unlabelled_files()
            if not (self.labelling.column or self.labelling.by_file_name):
                self._check_edge_columns()
        self.row_labels = self._label_rows()
        if self.labelling.column in self._file_masks:
            self._check_normal_rows(self.labelling.column)
            self._check_test_files()

    def _mask_labelled_files(self, name: str) -> NDArray[np.bool_]:
        """Return whether each file has the column `name`, with more than placeholders in it."""
        data, column = self._data, self._data.labels[name]
        if len(column.vocabulary) > _MAX_RAW_LABELS:
            check_limit(self._source.name, len(column.vocabulary), "labels")
        rows = labels.classify_column(column, self.labelling).mask_values(bool)
        has_labels = np.bincount(data.row_file[rows], minlength=len(data.file_set)) > 0
        return has_labels & [bool(reader.find_column(name)) for reader in self._source.all_readers]

    def _select_columns(self) -> None:
        """Complete `labelling`. The labels of test files are used only if there are no others."""
        data, source, patterns = self._data, self._source, self.labelling
        names = [name for name, mask in self._file_masks.items() if mask[data.file_set == 0].any()]
        rows = (data.row_set == 0) | (not names)
        if columns := {name: data.labels[name].take(rows) for name in names or self._file_masks}:
            label = self._options.label and find_column(self._options.label, list(columns))
            label = label or label_selection.select_label_column(columns, patterns, source.name)
            values, profile = columns[label].list_present(), source.readers[0].profile
            labelling = label_selection.build_labelling(label, values, patterns, profile)
            details = {name: data.labels[name].take(rows) for name in data.roles.label_details}
            type_column = label_selection.select_type_column(columns, details, labelling)
            self.labelling = labelling.model_copy(update={"type_column": type_column})

    def _check_unlabelled_files(self) -> None:
        """Set `labelling.by_file_name`. Refuse to count a file as normal if it may hold attacks."""
        data, labelling, source = self._data, self.labelling, self._source
        for column in (c for c in data.roles.label_details if c not in data.roles.label_duplicates):
            values = data.labels[column].list_present(self._is_unlabelled[data.row_file])
            if not all(map(labels.is_placeholder, values)):
                raise build_candidate_error(source.name, [column])
        by_name = {r.file_label: get_file_label(r.file_label, labelling) for r in self._unlabelled}
        attacks = [n for n in by_name if suggests_attack(n) and labels.is_attack(by_name[n])]
        names = [reader.file_label for reader in self._unlabelled if reader in source.readers]
        split_labels = {by_name[name] for name in names} - {IGNORED}
        if NORMAL in split_labels and (len(split_labels) > 1 or attacks):
            self.labelling = labelling.model_copy(update={"by_file_name": True})
        elif labelling.normal and not labelling.column and NORMAL not in split_labels:
            raise InputError(
                f"{source.name} has no labels and no file named {self._options.normal[0]!r}. "
                "Pass --label COLUMN, or omit --normal."
            )
        elif attacks := [name for name in attacks if name in names]:
            raise InputError(
                f"{source.name} lacks labels, and the name {attacks[0]!r} suggests attacks. "
                "Pass --label COLUMN, or put 'normal' in the names of the files of normal traffic."
            )

    def _check_edge_columns(self) -> None:
        """Refuse a first column or a last feature that is binary, where most unknown labels are."""
        reader, roles, table = self._source.readers[0], self._data.roles, self._data.table
        edges = [roles.features[-1].name, *reader.columns[:1]]
        for name in edges if reader.path or reader.has_header else ():  # An array has no labels.
            if name in table.numeric and name not in roles.kept and not is_measurement_name(name):
                values = table.numbers[:, table.numeric.index(name)]
                if len(np.unique(values[:1000])) > 3:  # This avoids a pass over all rows.
                    continue
                if np.unique(values[~np.isnan(values)]).tolist() in ([0, 1], [-1, 1]):
                    raise build_candidate_error(self._source.name, [name])

    def _label_rows(self) -> Categories:
        """Label each file by the label column, else by another label column, else as a whole."""
        data, labelling = self._data, self.labelling
        file_labels = []
        for reader, set_index in zip(self._source.all_readers, data.file_set, strict=True):
            label = get_file_label(reader.file_label, labelling)
            is_named = label == IGNORED or (set_index and suggests_attack(label))
            file_labels.append(label if labelling.by_file_name or is_named else NORMAL)
        row_labels = Categories(data.row_file, ()).rename(file_labels)
        for name in sorted(self._file_masks, key=lambda name: name == labelling.column):
            normal = labels.get_normal_patterns(labelling, name)
            by_column = labelling.model_copy(update={"column": name, "normal": normal})
            rows = self._file_masks[name][data.row_file]
            row_labels = row_labels.replace_rows(
                rows, labels.get_row_labels(by_column, data.labels)
            )
        return row_labels

    def _check_normal_rows(self, column: str) -> None:
        """Without a normal label, unlabelled files may supply the normal rows."""
        data, normal = self._data, self._options.normal
        is_labelled, is_normal = ~self._is_unlabelled[data.row_file], self.row_labels.equals(NORMAL)
        rows = is_labelled & ~self.row_labels.equals(IGNORED)
        if not (values := data.labels[column].list_present(rows)):
            return
        counts = data.labels[column].count_values(rows)
        values.sort(key=lambda v: (not _may_be_normal(v), suggests_attack(v), bool(v), -counts[v]))
        has_normal = normal or _may_be_normal(values[0]) or set(values) == {"-1", "1"}
        is_in_doubt = has_normal and not is_normal[is_labelled].any()
        if is_normal[data.row_set == 0].any() and not is_in_doubt:
            return
        subject = f"Column {column!r} of {self._source.name}"
        example = shlex.quote(values[0] or "-")
        if normal:
            hint = did_you_mean(normal[0], filter(None, values))
            raise InputError(f"{subject} has no value {normal[0]!r}. {hint}")
        if len(values) == 1:
            raise InputError(
                f"{subject} has one class only, {values[0]!r}, and training needs normal traffic. "
                f"Add some or, if this is it, pass --normal {example}"
            )
        raise InputError(
            f"{subject} has no known normal label: {format_list(v or '-' for v in values)}. "
            f"Pass --normal VALUE for each normal one, as in --normal {example}"
        )

    def _check_test_files(self) -> None:
        """Beside labelled training attacks, a test file needs labels or a name that gives one."""
        if self.row_labels.mask_values(labels.is_attack)[self._data.row_set == 0].any():
            for reader in (r for r in self._unlabelled if r not in self._source.readers):
                label = get_file_label(reader.file_label, self.labelling)
                if label != NORMAL and not suggests_attack(label):
                    column = self.labelling.column
                    raise InputError(f"{reader.name} has no labels to test on. Add {column!r}.")

    def mask_attack_duplicates(self) -> NDArray[np.bool_]:
        """Return the rows of unlabelled logs that an incident file repeats with an attack label."""
        data, labelling = self._data, self.labelling
        if not (self._unlabelled and labelling.column) or labelling.literal:
            return np.zeros(len(data.table), bool)
        is_unlabelled, is_split = self._is_unlabelled[data.row_file], data.row_set == 0
        is_attack = self.row_labels.mask_values(labels.is_attack) & is_split & ~is_unlabelled
        return is_unlabelled & is_split & np.isin(data.row_hashes, data.row_hashes[is_attack])

    def iter_notes(self) -> Iterator[str]:
        """Say which rows count as normal, and where that is in doubt."""
        data, labelling = self._data, self.labelling
        files = format_list(reader.name for reader in self._unlabelled)
        counts = self.row_labels.count_values(data.row_set == 0)
        attacks = list(filter(labels.is_attack, counts))
        if labelling.by_file_name:
            yield f"Each file's name is the label of its rows, as they have no other: {files}."
        elif labelling.column and (files or not attacks):
            yield (
                f"Without labels, so counted as normal: {files}."
                if files
                else "Every row is labelled normal."
            )
        elif data.roles.labels and not labelling.column:
            yield f"Column {data.roles.labels[0]!r} has no labels, so every row counts as normal."
        elif not labelling.column:
            hint = "If there is one, pass --label COLUMN."
            yield f"No label column was found, so every row counts as normal. {hint}"
        yield from self._iter_unmatched_patterns() if labelling.column else ()
        for name in list(filter(_may_be_normal, attacks))[:3]:
            flags = f"--normal {shlex.quote(name)} or --ignore-label {shlex.quote(name)}"
            yield f"The label {name!r} counts as an attack. If it is not one, pass {flags}"
        is_explicit = self._options.normal or labelling.type_column
        has_codes = labelling.normal == ("0",) and not is_explicit and attacks[1:]
        if has_codes and (largest := max(counts, key=counts.__getitem__)) in attacks:
            code = "1" if largest == labels.ATTACK else largest
            yield (
                f"The label 0 counts as normal, but it has {counts[NORMAL]:,} rows and {code} has "
                f"{counts[largest]:,}. If that is normal traffic, pass --normal {shlex.quote(code)}"
            )

    def _iter_unmatched_patterns(self) -> Iterator[str]:
        values = [value for column in self._data.labels.values() for value in column.vocabulary]
        names = [reader.file_label for reader in self._source.all_readers]
        options = {"--normal": self._options.normal, "--ignore-label": self._options.ignore_label}
        for flag, text in ((flag, text) for flag, texts in options.items() for text in texts):
            if not any(labels.matches_label(v, labels.to_patterns([text])) for v in values + names):
                hint = did_you_mean(text, filter(None, values))
                yield f"{flag} {text!r} matches no label. {hint}"


def _may_be_normal(label: str) -> bool:
    has_word = (_NON_ATTACK_WORDS | labels.NORMAL_WORDS).intersection(split_words(label))
    return bool(has_word) and not suggests_attack(label)
