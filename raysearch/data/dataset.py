"""A table with its labels and its split."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.data.metadata import DataReport
from raysearch.data.schema import ColumnRoles, Schema
from raysearch.data.splits import RowIndices, split_with_repeats
from raysearch.data.table import Table
from raysearch.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    name: str
    generated: bool
    fingerprint: str  # a hash of the content, labels and split
    table: Table  # all rows, including those of test files
    types: tuple[str, ...]  # "normal", then the attack types
    row_type: NDArray[np.int64]
    classes: tuple[str, ...]  # "normal", then the attack families
    train_classes: tuple[str, ...]  # the first `classes`, without those that only test rows have
    row_class: NDArray[np.int64]
    train: RowIndices
    validation: RowIndices
    tests: Mapping[str, RowIndices]  # the main test set first
    schema: Schema
    roles: ColumnRoles
    report: DataReport
    seed: int
    row_group: RowIndices  # rows of one group stay in one set and one fold
    is_spread: NDArray[np.bool_]  # the exception: repeated rows, which each fold gets a part of

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self.table):,} rows, {self.schema.input_count} inputs>"

    @property
    def test(self) -> RowIndices:
        """The main test set."""
        return next(iter(self.tests.values()))

    def split_folds(self, fold_count: int) -> list[tuple[RowIndices, RowIndices]]:
        """Return `fold_count` stratified (train, validation) pairs, without test rows."""
        if fold_count < 2:
            raise InputError(f"Cross-validation needs 2 folds or more, not {fold_count}.")
        rows = np.sort(np.concatenate([self.train, self.validation]))
        groups, fractions = self.row_group[rows], [1 / fold_count] * fold_count
        row_fold = split_with_repeats(
            groups, self.row_type[rows], self.is_spread[rows], fractions, self.seed
        )
        if len(np.unique(row_fold)) < fold_count:
            raise InputError(f"{self.name} has too few distinct rows for {fold_count} folds.")
        return [(rows[row_fold != fold], rows[row_fold == fold]) for fold in range(fold_count)]
