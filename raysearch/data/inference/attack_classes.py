"""Number the attack types, and group them into classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.data.formats.cell_parsing import Categories
from raysearch.data.inference.labels import NORMAL, label_key, merge_case_variants

Families = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class AttackClasses:
    class_of_type: dict[str, str]  # in the order of the types, normal first
    classes: tuple[str, ...]  # `train_classes`, then those that only test rows have
    train_types: tuple[str, ...]
    train_classes: tuple[str, ...]
    row_class: NDArray[np.int64]


def index_types(labels: Categories, families: Families) -> tuple[list[str], NDArray[np.int64]]:
    """Return the types, with normal first, and each row's index into them."""
    labels = merge_case_variants(labels, [name for names in families.values() for name in names])
    types = [NORMAL, *sorted(set(labels.list_present()) - {NORMAL}, key=label_key)]
    type_index = {name: index for index, name in enumerate(types)}
    return types, np.array([type_index.get(name, -1) for name in labels.vocabulary])[labels.codes]


def group_types(
    types: list[str],
    row_type: NDArray,
    rows: NDArray,
    families: Families,
    columns: Iterable[Categories],
) -> AttackClasses:
    """Group `types` by `families` or by one of the label `columns`, judged on `rows` alone."""
    train_types = tuple(types[index] for index in np.flatnonzero(np.bincount(row_type[rows])))
    families = families or _infer_families(columns, types, row_type, rows[row_type[rows] > 0])
    family_of = {name: family for family, members in families.items() for name in members}
    class_of_type = {name: family_of.get(name, name) for name in types}
    used = [class_of_type[name] for name in train_types]
    train_classes = tuple(dict.fromkeys([NORMAL, *(f for f in families if f in used), *used]))
    classes = tuple(dict.fromkeys([*train_classes, *class_of_type.values()]))
    row_class = np.array([classes.index(name) for name in class_of_type.values()])[row_type]
    return AttackClasses(class_of_type, classes, train_types, train_classes, row_class)


def _infer_families(
    columns: Iterable[Categories], types: list[str], row_type: NDArray, attack_rows: NDArray
) -> Families:
    """Return the families of the first column that groups the attack types into several."""
    attack_types = row_type[attack_rows]
    for codes, vocabulary in columns:
        code_of_type = np.zeros(len(types), np.int32)
        code_of_type[row_type] = codes  # This also gives test-only types a family.
        code_of_type[attack_types] = codes[attack_rows]
        names = {vocabulary[code] for code in np.unique(codes[attack_rows])}
        is_nested = np.array_equal(code_of_type[attack_types], codes[attack_rows])
        is_coarser = 1 < len(names) < np.count_nonzero(np.bincount(attack_types))
        if is_nested and is_coarser and not {"", NORMAL} & set(map(label_key, names)):
            pairs = list(zip(types[1:], code_of_type[1:], strict=True))
            names = {vocabulary[code] for _, code in pairs}
            families = sorted(name for name in names if label_key(name) not in ("", NORMAL))
            return {n: [t for t, code in pairs if vocabulary[code] == n] for n in families}
    return {}
