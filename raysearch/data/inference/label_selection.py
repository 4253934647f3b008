"""Select the label column, its normal labels, and the column that names the attack types."""

import shlex
from collections.abc import Mapping

import numpy as np

from raysearch.data.formats.cell_parsing import Categories
from raysearch.data.inference import labels
from raysearch.data.inference.column_names import find_column
from raysearch.data.inference.labels import IGNORED, NORMAL, UNLABELLED, matches_label
from raysearch.data.limits import MAX_LABEL_CODES
from raysearch.data.profiles import Profile
from raysearch.data.schema import Labelling
from raysearch.errors import InputError

Columns = Mapping[str, Categories]


def select_label_column(columns: Columns, patterns: Labelling, source_name: str) -> str:
    """Return the column named 'label', or else one that has normal rows under `patterns`."""
    classified = {}
    for name, column in columns.items():
        normal = patterns.normal or labels.get_normal_patterns(patterns, name)
        classified[name] = labels.classify_column(
            column, patterns.model_copy(update={"normal": normal})
        )
    candidates = [name for name in columns if classified[name].equals(NORMAL).any()]
    named = find_column("label", list(columns))
    with_words = [n for n in candidates if labels.has_normal_word(columns[n].list_present())]
    if named and named in candidates:  # Only a column that names attacks can contradict it.
        rivals = (
            n
            for n in with_words
            if any(map(labels.suggests_attack, [n, *columns[n].list_present()]))
        )
        candidates = list(dict.fromkeys([named, *rivals]))
    elif named and not with_words:
        return named
    first, *others = candidates or columns
    for other in others if candidates else ():
        one, two = classified[first], classified[other]
        has_both = ~np.any([c.equals(v) for c in (one, two) for v in (UNLABELLED, IGNORED)], axis=0)
        if (one.equals(NORMAL) != two.equals(NORMAL))[has_both].any():
            raise InputError(
                f"Columns {first!r} and {other!r} of {source_name} both look like labels, and they "
                f"disagree. Pass --label {shlex.quote(first)} or --label {shlex.quote(other)}"
            )
    return first


def build_labelling(
    name: str, values: list[str], patterns: Labelling, profile: Profile
) -> Labelling:
    """Complete the user's `patterns` for the column `name` with the standard and the exporter's."""
    keys = sorted(set(labels.to_patterns(values)))
    normal = [key for key in keys if labels.is_standard_normal(key)]
    if labels.is_inverted(name) and not labels.has_normal_word(keys):
        normal = list(labels.TRUE_LABELS)
    if any(matches_label(key, profile.normal_labels) for key in keys):
        normal += profile.normal_labels
    named = [key for key in keys if matches_label(key, patterns.normal)]
    ignored = [p for p in profile.ignored_labels if not any(matches_label(k, [p]) for k in named)]
    return Labelling(
        column=name, normal=patterns.normal or normal, ignored=[*patterns.ignored, *ignored]
    )


def select_type_column(columns: Columns, details: Columns, labelling: Labelling) -> str | None:
    """Return the column that names more attack types than the label column, if there is one.

    One of `details` qualifies only where `columns` name a single type.
    """
    row_labels = labels.get_row_labels(labelling, columns)
    is_normal, is_attack = row_labels.equals(NORMAL), row_labels.mask_values(labels.is_attack)

    def count_attack_types(name: str) -> tuple[int, bool]:
        """Return (attack types that no normal row has, whether they are words)."""
        column = {**columns, **details}[name]
        attacks = set(column.list_present(is_attack)) - {UNLABELLED}
        normal_values = column.list_present(is_normal)
        is_valid = attacks.isdisjoint(normal_values)
        if name in details:
            is_blank = all(map(labels.is_placeholder, normal_values))
            is_valid = is_valid and is_blank and len(attacks) <= MAX_LABEL_CODES
        return is_valid * len(set(map(labels.label_key, attacks))), not "".join(attacks).isdigit()

    finest = max([labelling.column or "", *columns], key=count_attack_types)
    if count_attack_types(finest)[0] <= 1:
        finest = max([finest, *details], key=count_attack_types)
    return None if finest == labelling.column else finest
