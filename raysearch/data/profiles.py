"""Exporter profiles: what the columns of Zeek, Suricata, nfdump and other tools mean."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from pydantic import BaseModel

_SIDE = "(src|source|dst|dest|destination|s|d|orig|resp|client|server)"
_MIN_SIGNATURE_MATCHES = 2


class Profile(BaseModel, frozen=True, extra="forbid"):
    """One table of profiles.toml, which also describes the syntax of the column patterns."""

    name: str
    signature: str = ""  # a header with two of these columns is this exporter's
    flow_column: str = ""  # tells the flow log from the exporter's other logs in a directory
    event_column: str = ""  # a JSON field that holds the record type
    event_marker: str = ""  # text in the first lines of a JSON log that may mix record types
    flow_events: tuple[str, ...] = ()  # regular expressions for its flow lines, the preferred first
    ports: str = ""
    categories: str = ""  # categorical even if the values are numbers
    traffic: str = ""  # other properties of traffic, whose type is inferred
    case_sensitive: str = ""
    multi_valued: str = ""  # comma-separated lists, of which the first value is read
    optional: str = ""  # columns that some versions or protocols lack
    excluded: dict[str, str] = {}  # reason -> columns
    footer: str = ""  # a regular expression for the lines that are not rows
    aliases: tuple[str, ...] = ()  # groups of names for one column
    synonyms: dict[str, str] = {}  # word -> its other forms
    words: str = ""  # with `synonyms`, the words of names whose word order does not matter
    normal_labels: tuple[str, ...] = ()
    ignored_labels: tuple[str, ...] = ()

    def matches(self, column: str, *fields: str) -> bool:
        """Return whether `column` matches one of these `fields`, here or in the generic profile."""
        return any(matches_pattern(column, getattr(p, f)) for p in (self, GENERIC) for f in fields)

    def is_traffic_field(self, column: str) -> bool:
        """Return whether `column` is a known property of traffic, and so not a label."""
        return self.matches(column, "ports", "categories", "traffic")

    def find_exclusion_reason(self, column: str) -> str | None:
        rules = (*self.excluded.items(), *GENERIC.excluded.items())
        return next((reason for reason, pattern in rules if matches_pattern(column, pattern)), None)


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
GENERIC, *PROFILES = (Profile(name=name, **fields) for name, fields in _TABLES.items())


def detect_profile(columns: Sequence[str]) -> Profile:
    """Return the profile whose signature matches the most `columns`, or the generic one."""
    counts = [sum(matches_pattern(name, p.signature) for name in columns) for p in PROFILES]
    return PROFILES[counts.index(max(counts))] if max(counts) >= _MIN_SIGNATURE_MATCHES else GENERIC


def matches_pattern(column: str, pattern: str) -> bool:
    return bool(pattern and _compile_pattern(pattern).fullmatch(strip_punctuation(column)))


@lru_cache(maxsize=1 << 14)
def strip_punctuation(column: str) -> str:
    """'id.orig_h' gives 'idorigh'."""
    return re.sub(r"[^\w#]|_", "", column.casefold())


@cache
def _compile_pattern(pattern: str) -> re.Pattern:
    return re.compile("|".join(pattern.replace("SIDE", _SIDE).split()))
