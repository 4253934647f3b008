"""Split rows into training, validation and test sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.data.formats.cell_parsing import to_categories
from raysearch.data.formats.timestamps import parse_timestamps
from raysearch.data.ingestion import RawData
from raysearch.data.sources import Source
from raysearch.errors import InputError, format_list
from raysearch.options import DataOptions

RowIndices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_TIME_BLOCK_COUNT = 50  # after a split by time, cross-validation keeps each block in one fold
_MIN_REPEAT_COUNT = 5
"""A normal row with this many copies will recur in fresh traffic, so every set gets a part."""
_MIN_DOMINANT_FRACTION = 0.1
"""A repeated attack row above this fraction of its type is spread over training and validation."""


def factorize(values: NDArray) -> RowIndices:
    """Return each value's index among the distinct values, in order of first appearance."""
    import pandas as pd

    return pd.factorize(values)[0]


def stratified_group_split(
    groups: RowIndices, labels: RowIndices, fractions: Sequence[float], seed: int
) -> NDArray[np.intp]:
    """Return each row's set index, keeping `groups` whole and each label close to `fractions`.

    A group with several labels is stratified by its rarest. A label with fewer groups than there
    are sets fills the first sets.
    """
    groups = factorize(groups)
    sizes = np.bincount(groups)
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    stratum = np.full(len(sizes), len(rarity))
    np.minimum.at(stratum, groups, rarity[labels])

    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    stratum = stratum[shuffled]
    group_set = np.empty(len(sizes), np.intp)
    for rank in range(len(rarity)):
        members = shuffled[stratum == rank]
        group_set[members] = split_by_fraction(sizes[members], fractions)
    return group_set[groups]


def split_by_fraction(sizes: RowIndices, fractions: Sequence[float]) -> NDArray[np.intp]:
    """Assign consecutive groups of `sizes` rows to sets, none empty if there are enough groups."""
    middles = np.cumsum(sizes) - sizes / 2
    starts = np.searchsorted(middles, np.cumsum(fractions)[:-1] * sizes.sum())
    # Set i starts at group i or later, and leaves a group for each later set.
    earliest = np.arange(1, len(fractions))
    slack = np.clip(starts - earliest, 0, max(0, len(sizes) - len(fractions)))
    starts = earliest + np.maximum.accumulate(slack)
    return np.searchsorted(starts, np.arange(len(sizes)), side="right")


def split_in_order(values: NDArray, fractions: Sequence[float]) -> NDArray[np.intp]:
    """Return each row's set index, in ascending order of `values`. Equal values share a set."""
    _, rank, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return split_by_fraction(sizes, fractions)[rank]


def split_with_repeats(
    groups: RowIndices, labels: RowIndices, is_spread: Mask, fractions: Sequence[float], seed: int
) -> NDArray[np.intp]:
    """Return each row's set index. Groups stay whole, except for the rows of `is_spread`."""
    row_set = np.empty(len(groups), np.intp)
    row_set[~is_spread] = stratified_group_split(
        groups[~is_spread], labels[~is_spread], fractions, seed
    )
    copies = _index_copies(groups[is_spread], labels[is_spread])
    row_set[is_spread] = _spread_groups(copies, fractions, seed)
    return row_set


def _index_copies(groups: RowIndices, labels: RowIndices) -> RowIndices:
    """Return an index that rows share if they have the same group and the same label."""
    return factorize(groups * (labels.max(initial=0) + 1) + labels)


def _spread_groups(groups: RowIndices, fractions: Sequence[float], seed: int) -> NDArray[np.intp]:
    """Return each row's set index. Each group is divided by `fractions`, to within one row."""
    rng, sizes = np.random.default_rng(seed), np.bincount(groups)
    ranks = np.empty(len(groups))
    ranks[np.argsort(groups, kind="stable")] = np.arange(len(groups))
    # A random offset for each group makes the rounding unbiased over many small groups.
    offsets = rng.random(len(sizes)) - (np.cumsum(sizes) - sizes)
    quantiles = (ranks + offsets[groups]) / sizes[groups]
    return np.searchsorted(np.cumsum(fractions)[:-1], quantiles, side="right")


def _split_randomly(
    groups: RowIndices, row_type: RowIndices, fractions: Sequence[float], seed: int
) -> tuple[NDArray[np.intp], Mask]:
    """Return each row's set index, and whether it is a repeated row that is spread over sets."""
    copies = _index_copies(groups, row_type)
    copy_counts = np.bincount(copies)[copies]
    is_repeated, is_attack = copy_counts >= _MIN_REPEAT_COUNT, row_type > 0
    row_set = split_with_repeats(groups, row_type, is_repeated & ~is_attack, fractions, seed)
    is_dominant = copy_counts > _MIN_DOMINANT_FRACTION * np.bincount(row_type)[row_type]
    rows = is_repeated & is_attack & is_dominant & (row_set < 2)  # never across the test split
    training_fractions = np.divide(fractions[:2], sum(fractions[:2]))
    row_set[rows] = _spread_groups(factorize(copies[rows]), training_fractions.tolist(), seed)
    return row_set, rows | (is_repeated & ~is_attack)


@dataclass(frozen=True)
class DataSplit:
    train: RowIndices
    validation: RowIndices
    tests: dict[str, RowIndices]
    row_group: RowIndices  # for the split rows, which come before the rows of test files
    is_spread: Mask  # for the split rows: a repeated row, whose group is not kept whole
    description: str
    notes: list[str]

    @property
    def sets(self) -> dict[str, RowIndices]:
        return {"train": self.train, "validation": self.validation, **self.tests}


def split_rows(
    source: Source,
    data: RawData,
    types: list[str],
    row_type: RowIndices,
    holdout: Mapping[str, Mask],
    options: DataOptions,
    seed: int,
) -> DataSplit:
    """Split by time, by group or at random. Then apply `holdout`, from `resolve_holdout`."""
    fractions = source.fractions or ((0.8, 0.2) if source.tests else (0.6, 0.2, 0.2))
    rows, notes = slice(np.count_nonzero(data.row_set == 0)), []
    split_types = row_type[rows]
    is_spread = np.zeros(len(split_types), bool)
    tests = {name: np.flatnonzero(data.row_set == n) for n, name in enumerate(source.tests, 1)}
    if "test" in tests and _has_only_attacks(row_type[tests["test"]], split_types):
        fractions = (0.6, 0.2, 0.2)
        notes.append("The test data has only attacks, so 20% of the other rows are added to it.")
    if data.split_by is None:
        groups = factorize(data.row_hashes[rows])
        if data.roles.version == 1:
            row_set = stratified_group_split(groups, split_types, fractions, seed)
        else:
            row_set, is_spread = _split_randomly(groups, split_types, fractions, seed)
        method = "stratified, identical rows together" + " unless frequent" * bool(is_spread.any())
    elif options.time_column:
        cells, reader = data.split_by[rows], source.readers[0]
        times, time_notes = parse_timestamps(
            cells, options.time_column, options.time_format, reader
        )
        notes += time_notes
        groups = split_in_order(times, [1 / _TIME_BLOCK_COUNT] * _TIME_BLOCK_COUNT)
        row_set = split_in_order(times, fractions)
        method = f"in order of {options.time_column!r}"
    else:
        groups = factorize(to_categories(data.split_by[rows]).codes)
        strata = _get_group_strata(groups, split_types > 0)
        row_set = stratified_group_split(groups, strata, fractions, seed)
        method = f"rows with the same {options.group_column!r} together"

    main_test = next(iter(tests)) if len(fractions) == 2 else "test"
    file_rows = tests.get(main_test, np.empty(0, np.int64))
    is_kept = np.ones(len(split_types), bool)
    # A test file that has the type stays as it is, and comparable with published results.
    is_tested = {
        n: len(fractions) == 2 and m[row_type[file_rows]].any() for n, m in holdout.items()
    }
    for name in sorted(holdout, key=is_tested.__getitem__, reverse=True):
        is_held_out = holdout[name][split_types]
        row_set[is_held_out] = -1 if is_tested[name] else 2
        is_kept &= ~is_held_out
    if unused_count := np.count_nonzero(row_set < 0):
        names = format_list(repr(name) for name in holdout if is_tested[name])
        notes.append(
            f"The test data has {names} (from --holdout), so the {unused_count:,} such rows of the "
            "training data are in no set."
        )
    train, validation, test = (np.flatnonzero(row_set == n) for n in range(3))
    tests[main_test] = np.concatenate([test, file_rows])
    ratio = "/".join(f"{100 * fraction:.0f}" for fraction in fractions)
    if not options.time_column and (
        sizes := _find_uneven_types(row_set[is_kept], split_types[is_kept], types, fractions)
    ):
        unit = "Identical rows" if data.split_by is None else "The rows of a group"
        scope = "on one side of the test split" if is_spread.any() else "in one set"
        notes.append(f"{unit} stay {scope}, which prevents a {ratio} split of {sizes}.")
    method += f"; held out: {format_list(holdout)}" * bool(holdout)
    split = DataSplit(train, validation, tests, groups, is_spread, f"{ratio}, {method}", notes)
    attack_count = int(np.count_nonzero(split_types[is_kept]))
    _validate_split(split, row_type, attack_count, source, by_column=data.split_by is not None)
    return split


def _has_only_attacks(test_types: RowIndices, split_types: RowIndices) -> bool:
    """An unknown type beside labelled training attacks could be a renamed normal label."""
    is_known = not split_types.any() or np.isin(test_types, split_types).all()
    return bool(len(test_types) and test_types.all() and is_known)


def _find_uneven_types(
    row_set: NDArray, row_type: NDArray, types: list[str], fractions: Sequence[float]
) -> str:
    """List the types of 20 or more rows of which a set has under half of its fraction."""
    cells = np.bincount(row_type * len(fractions) + row_set, minlength=len(types) * len(fractions))
    return format_list(
        f"{name!r} ({'/'.join(f'{count:,}' for count in counts)})"
        for name, counts in zip(types, cells.reshape(len(types), -1), strict=True)
        if counts.sum() >= 20 and (counts < np.multiply(fractions, counts.sum()) / 2).any()
    )


def _get_group_strata(groups: RowIndices, is_attack: np.ndarray) -> RowIndices:
    """Return whether each row's group is all normal (0), mixed (1) or all attacks (2).

    Groups are few, so stratifying by attack type would leave most strata with one group.
    """
    fraction = np.bincount(groups, is_attack) / np.bincount(groups)
    return ((fraction > 0).astype(np.int64) + (fraction == 1))[groups]


def _validate_split(
    split: DataSplit, row_type: RowIndices, attack_count: int, source: Source, by_column: bool
) -> None:
    """Require normal rows in every set, and attacks to evaluate on if `attack_count` were split."""
    for name, rows in split.sets.items():
        is_attack = row_type[rows] > 0
        if name in source.tests:
            if is_attack.all():
                raise InputError(
                    f"The test data of {source.name} has no normal rows. Add some, labelled as "
                    "in the training data."
                )
        elif is_attack.all() or (attack_count and name != "train" and not is_attack.any()):
            kind = "normal" if is_attack.all() else "attack"
            count = int(np.sum(row_type == 0)) if is_attack.all() else attack_count
            remedy = f"Each set needs a distinct one: add {kind} rows"
            remedy += "." if is_attack.all() else ", or pass each attack type to --holdout."
            raise InputError(
                f"The split of {source.name} ({split.description}) leaves no {kind} rows in its "
                f"{name} set. It has {count:,} {kind} row{'s' * (count != 1)} to split, of "
                f"{len(row_type):,} rows. "
                + ("Split by another column, or none." if by_column else remedy)
            )
