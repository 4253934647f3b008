"""Find feature columns that duplicate the label under another name."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from raysearch.data.inference.column_names import is_measurement_name, normalise_name
from raysearch.data.limits import MAX_LABEL_CODES
from raysearch.data.table import Table

# With fewer normal rows or attack rows, a column may match the label by chance.
_MIN_ROWS_FOR_NUMBERS, _MIN_ROWS_FOR_TEXT = 5, 15
_MAX_UNANNOTATED = 0.1  # the fraction of attacks that may lack a text that no normal row has


def find_label_duplicates(
    table: Table, type_names: Sequence[str], row_type: NDArray, rows: NDArray
) -> Iterator[str]:
    """Yield the columns in which, among `rows`, no attack has the value of a normal row.

    A numeric column must also have one value per type, or hold codes. Otherwise it is a
    measurement. The one-hot column of a type, such as `is_smurf`, is a duplicate too.
    """
    types = row_type[rows]
    class_size = min(np.count_nonzero(types), np.count_nonzero(types == 0))
    if class_size < _MIN_ROWS_FOR_NUMBERS:
        return
    examples = np.zeros(len(type_names), np.intp)  # a row of each type
    examples[types] = rows
    present = np.flatnonzero(np.bincount(types)).tolist()
    # The first rows rule out most columns, which avoids a pass over all rows.
    parts = [(rows[part], types[part]) for part in (slice(1000), slice(None))]
    for name, values in zip(table.numeric, table.numbers.T, strict=True):
        by_type, may_be_code = values[examples], not is_measurement_name(name)
        equals_normal = (by_type == by_type[0]) | (np.isnan(by_type) & np.isnan(by_type[0]))
        marked = [normalise_name(type_names[i]) for i in present if not equals_normal[i]]
        separates = len(marked) == len(present) - 1
        is_one_hot = may_be_code and normalise_name(name).endswith(tuple(marked))
        if (separates or is_one_hot) and (
            all(np.array_equal(values[r], by_type[t], equal_nan=True) for r, t in parts)
            or (may_be_code and all(_holds_attack_codes(values[r], t > 0) for r, t in parts))
        ):
            yield name
    for name, column in table.categories.items() if class_size >= _MIN_ROWS_FOR_TEXT else ():
        normal = column.list_present(rows[types == 0])
        attacks = column.count_values(rows[types > 0])
        shared_count = sum(attacks.get(value, 0) for value in normal)
        is_annotation = normal == [""] and not is_measurement_name(name)
        if shared_count <= is_annotation * _MAX_UNANNOTATED * sum(attacks.values()):
            yield name


def _holds_attack_codes(values: NDArray, is_attack: NDArray[np.bool_]) -> bool:
    """Return whether normal rows have one integer, and attacks a few others. NaN counts as one."""
    normal, codes = np.unique(values[~is_attack]), np.unique(values[is_attack])
    return (
        len(normal) <= 1
        and len(codes) <= MAX_LABEL_CODES
        and len(np.union1d(normal, codes)) == len(normal) + len(codes)
        and np.array_equal(codes, codes.round(), equal_nan=True)
    )
