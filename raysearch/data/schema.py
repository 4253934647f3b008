"""The schema that a detector stores, to read new files as it read its training data."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

PORT_RANGES = {"well-known": 0, "registered": 1024, "dynamic": 49152}  # each range's first port


class FrozenModel(BaseModel):
    """An immutable value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Feature(FrozenModel):
    """A column that is encoded as model inputs."""

    name: str
    kind: Literal["number", "category", "port"]
    categories: tuple[str, ...] = ()  # one input each
    pooled: bool = False  # all other categories share one more input
    case_sensitive: bool = False
    clipped: bool = False  # at Q3 + 1.5 IQR, as Song et al. do
    mode: str | None = None  # the most frequent category, for a file that lacks the column

    @property
    def input_count(self) -> int:
        return 1 if self.kind == "number" else len(self.categories) + self.pooled


class Labelling(FrozenModel):
    """Where each row's label is, and which labels mean normal traffic."""

    column: str | None = None
    normal: tuple[str, ...] = ()  # patterns for the labels of normal rows, case-folded
    ignored: tuple[str, ...] = ()  # patterns for the labels of rows to drop
    type_column: str | None = None  # holds the attack types, if `column` does not
    by_file_name: bool = False
    literal: bool = False  # for a version 1 run: no label is a placeholder, and `normal` is exact


class ColumnRoles(FrozenModel):
    """What each column is used for. A run stores this, and resumes with it."""

    features: tuple[Feature, ...]
    labels: tuple[str, ...] = ()  # the columns that may hold labels
    label_details: tuple[str, ...] = ()  # columns that describe the label; may name attack types
    label_duplicates: tuple[str, ...] = ()  # columns whose values reveal the label
    excluded: dict[str, str] = {}  # column -> reason
    kept: tuple[str, ...] = ()  # the columns named by --keep
    labelling: Labelling | None = None  # set in stored roles, which are not inferred again
    version: int = 2


class Schema(FrozenModel):
    features: tuple[Feature, ...]
    labelling: Labelling
    class_of_type: dict[str, str]
    columns: tuple[str, ...]  # all columns in order, to name those of a file without a header
    renames: dict[str, str] = {}  # from --rename, for files that have the old name
    version: int = 1  # 2 reads scaled counts, durations and multi-valued cells as numbers

    @property
    def input_count(self) -> int:
        return sum(feature.input_count for feature in self.features)
