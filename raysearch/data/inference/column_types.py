"""Infer a column's type from its name, its exporter's profile and its first rows.

Identifiers, addresses and times describe when and where a capture was made. They leak the label
within that capture and do not generalise to new traffic, so they are excluded.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysearch.data.formats import TableReader
from raysearch.data.formats.cell_parsing import is_text, to_categories, to_numbers
from raysearch.data.inference.column_names import split_words
from raysearch.data.inference.labels import NORMAL_WORDS, has_normal_word, suggests_attack
from raysearch.data.limits import MAX_LABEL_CODES
from raysearch.data.profiles import matches_pattern
from raysearch.data.schema import PORT_RANGES, Feature
from raysearch.errors import InputError

NUMBER_WITH_UNIT = re.compile(r"[^\w\s]{0,2} ?\d+([.,]\d+){0,2} ?\D{0,5}")
MIN_TEXT_CELLS = 5  # fewer cells of text in a numeric column are stray values
_LABEL = r"""
    (attack|binary|multi|multiclass|detailed|true|class)?(labels?|class)(name|id|\d)? trafficlabel
    label(\w|bin|binary|multi|enc|encoded|code|num) sub(cat|category) groundtruth
    (is)?(attack|anomaly|malicious|intrusion|outlier)(cat|category|type|name|family)?"""
_DISCRETE_LABEL = "cat target y (is)?(benign|normal)"  # unless they hold measurements
_LABEL_WORDS = {"label", "labels", "labeled", "labelled", "verdict", "truth", "threat", "incident"}
_NOT_LABEL = r".*(flow|mpls|vlan|ipv6|dns).*label.* .*(len|length|count)"
_BINARY_LABEL = r"""
    (is)?(bad|evil|alert|infected|compromised|suspicious|flagged|fraud|hostile) outcome
    detect(ed|ion) gt cls tgt y(true|train|test|pred)"""
_AMBIGUOUS_LABEL = "result output status decision tag type category target.* .*class"
_ATTACK_VALUES = {"bad", "evil", "suspicious", "infected", "threat"}
_HARMLESS_VALUES = {"ok", "clean", "good", "safe"}
_LEAKS_BY_VALUE = {
    "an address": r"\d{1,3}(\.\d{1,3}){3}(:\d+|,.*)?|[0-9a-f]{0,4}([:-][0-9a-f]{0,4}){5,7}|.*::.*",
    "a time": r"(\d{1,4}[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} +\d\d?,? \d{4}"
    r"|\d\d?:\d\d).*",
}
_TIME_WORDS = {"time", "timestamp", "date", "ts", "epoch", "start", "end", "first", "last", "seen"}
_DURATION = r".*(dur|duration|elapsed|delta|rtt|iat|age|latency|uptime|interval).* td"
_MIN_ROWS = 20  # to classify a column as a counter or as unique


@dataclass(frozen=True)
class ColumnSample:
    """The non-missing cells of a column's first rows: numbers if most parse, else texts."""

    name: str
    reader: TableReader
    numbers: np.ndarray
    texts: Sequence[str]
    is_clock: bool  # written as hh:mm:ss

    @classmethod
    def from_cells(cls, name: str, cells: pa.Array, reader: TableReader) -> Self:
        values, unparsed, example, *_ = to_numbers(cells, reader.decimal)
        numbers, texts, is_clock = values[~np.isnan(values)], [], False
        if is_text(cells):
            clocks = pc.match_substring_regex(cells, r"^\s*\d+:\d\d:")
            is_clock = (pc.sum(clocks).as_py() or 0) > len(numbers) / 2
        # Numbers with both decimal marks stay numeric, so that parsing them names the cause.
        mixes_marks = len(numbers) and re.fullmatch(r"-?\d+[.,]\d+(e[-+]?\d+)?", example, re.I)
        if unparsed > len(numbers) and not mixes_marks:
            codes, vocabulary = to_categories(cells)
            numbers, texts = numbers[:0], [vocabulary[code] for code in codes if vocabulary[code]]
        return cls(name, reader, numbers, texts, is_clock)

    @property
    def is_traffic_field(self) -> bool:
        return self.reader.profile.is_traffic_field(self.name)

    @property
    def is_binary(self) -> bool:
        return len(self.numbers) > 0 and bool(np.isin(self.numbers, (0, 1)).all())

    @property
    def has_codes(self) -> bool:
        """Whether the values are words or small integers, as labels are."""
        is_small = np.all(np.abs(self.numbers) < MAX_LABEL_CODES)
        return bool(len(self.numbers) + len(self.texts) and is_small and self._is_integer())

    @property
    def is_ambiguous_label(self) -> bool:
        """Whether the name or a value fits both a label and a feature."""
        has_name = matches_pattern(self.name, f"{_BINARY_LABEL} {_AMBIGUOUS_LABEL}")
        has_value = not _HARMLESS_VALUES.isdisjoint(map(str.lower, self.texts))
        return self.has_codes and (has_name or has_value)

    def to_feature(self, *, is_kept: bool = False) -> Feature:
        """An exporter's profile overrules the values: Argus writes the port 53 as 'domain'."""
        name, profile = self.name, self.reader.profile

        def matches(field: str) -> bool:
            if profile.signature and matches_pattern(name, getattr(profile, field)):
                return True
            return profile.matches(name, field) and not self.texts and self._is_integer()

        if matches("ports") and not is_kept:
            return Feature(name=name, kind="port", categories=tuple(PORT_RANGES))
        if self.texts or self.reader.is_categorical(name) or matches("categories"):
            case_sensitive = profile.matches(name, "case_sensitive")
            return Feature(name=name, kind="category", case_sensitive=case_sensitive)
        return Feature(name=name, kind="number")

    def is_label(self) -> bool:
        if matches_pattern(self.name, _DISCRETE_LABEL):
            return self._is_discrete()
        return matches_pattern(self.name, _LABEL) or has_normal_word(set(self.texts))

    def resembles_label(self) -> bool:
        """Return whether the name or the values suggest a label, but too weakly to assume one."""
        if self.is_traffic_field or not self._is_discrete():
            return False
        if self.is_binary and matches_pattern(self.name, _BINARY_LABEL):
            return True
        words, values = set(split_words(self.name)), set(map(str.lower, self.texts))
        if suggests_attack(self.name) or words & (_LABEL_WORDS | NORMAL_WORDS):
            return not matches_pattern(self.name, _NOT_LABEL)
        has_attacks = values & _ATTACK_VALUES or any(map(suggests_attack, values))
        return bool(has_attacks) and len(values) < _MIN_ROWS

    def find_number_with_unit(self) -> str | None:
        """Return an example if the texts are measurements such as '12 ms', not categories."""
        if self.is_traffic_field or self.reader.is_categorical(self.name):
            return None
        distinct = dict.fromkeys(self.texts)
        matches = list(filter(NUMBER_WITH_UNIT.fullmatch, distinct))
        return matches[0] if len(matches) > max(10, 0.9 * len(distinct)) else None

    def find_exclusion_reason(self) -> str | None:
        """Return why the values or the last word of the name rule out a feature, or None."""
        if not len(self.numbers) and not self.texts and self.name.startswith("Unnamed: "):
            return "no name and no values"
        if self.reader.profile.matches(self.name, "ports", "categories"):
            return None
        if split_words(self.name)[-1:] in (["id"], ["uid"], ["uuid"]):
            return "an identifier"
        return self._find_text_leak() if self.texts else self._find_numeric_leak()

    def _find_text_leak(self) -> str | None:
        for reason, pattern in _LEAKS_BY_VALUE.items():
            matches = sum(bool(re.fullmatch(pattern, text, re.I)) for text in self.texts)
            if matches > len(self.texts) / 2:
                return reason
        unique = len(set(self.texts)) > max(_MIN_ROWS, 0.9 * len(self.texts))
        if unique and not self.find_number_with_unit():
            return "an identifier: nearly every row has its own text"
        return None

    def _find_numeric_leak(self) -> str | None:
        if self.is_clock:
            return None if matches_pattern(self.name, _DURATION) else "a time"
        numbers = self.numbers[np.isfinite(self.numbers)]
        if len(numbers) >= _MIN_ROWS and np.mean(np.diff(numbers) == 1) > 0.9:
            return "a row index"
        # A time since the Unix epoch, or 0 for none. Without a telling name, within two years.
        times = np.unique(numbers[numbers > 0])
        is_named = bool(_TIME_WORDS & set(split_words(self.name)))
        for seconds in (times / unit for unit in (1, 1e3, 1e6, 1e9) if len(times)):
            is_narrow = len(times) >= _MIN_ROWS and seconds[-1] < min(seconds[0] + 6e7, 2.2e9)
            if seconds[0] > 9e8 and seconds[-1] < 4e9 and (is_named or is_narrow):
                return "a time"
        return None

    def _is_integer(self) -> bool:
        return bool(np.all(self.numbers == np.round(self.numbers)))

    def _is_discrete(self) -> bool:
        return self._is_integer() and len(np.unique(self.numbers)) <= MAX_LABEL_CODES


def has_units(example: str, unparsed_count: int, row_count: int) -> bool:
    """Return whether over 1% of a column's cells are unparsed, and are like '12 ms'."""
    return unparsed_count > row_count / 100 and bool(NUMBER_WITH_UNIT.fullmatch(example))


def build_unit_error(source_name: str, column: str, example: str) -> InputError:
    quoted = shlex.quote(column)
    return InputError(
        f"Column {column!r} of {source_name} holds numbers with signs or units, such as "
        f"{example!r}. Write plain numbers, or pass --drop {quoted} or --keep {quoted}"
    )
