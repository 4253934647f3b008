"""Open the paths or tables that a user passes as data."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from raysearch.data.formats import InMemoryReader, TableReader, open_file
from raysearch.data.formats.text import COMPRESSIONS
from raysearch.data.inference.column_names import find_column, require_column, split_words
from raysearch.data.inference.labels import (
    NORMAL_WORDS,
    matches_label,
    suggests_attack,
    to_patterns,
)
from raysearch.data.profiles import GENERIC, detect_profile, matches_pattern
from raysearch.data.schema import Feature
from raysearch.errors import InputError, format_list
from raysearch.options import resolve_path

_ROTATION = r"([._-]\d[\d._:-]*)?$"  # as in eve.json.1 and conn.log-20240101
_LOG_SUFFIX = re.compile(rf"\.(log|json){_ROTATION}", re.IGNORECASE)
_TABLE_SUFFIX = re.compile(
    rf"\.([ct]sv|txt|log|labeled|(nd)?jsonl?|arff|parquet|pq|binetflow|netflow){_ROTATION}", re.I
)
_IGNORED_PREFIXES = ("readme", "license", "licence")
_OUTPUT_MARKERS = ("run.json", "detector.json", "report.html")  # of raysearch's own directories


@dataclass(frozen=True)
class Source:
    """Data to load. A known data set also sets the preparation that its paper prescribes."""

    name: str
    readers: Sequence[TableReader]
    tests: Mapping[str, Sequence[TableReader]] = field(default_factory=dict)
    fractions: tuple[float, ...] | None = None  # train, validation and, without `tests`, test
    features: Sequence[Feature] = ()  # fixed; the other columns' roles are inferred
    excluded: Mapping[str, str] = field(default_factory=dict)  # column -> reason
    families: Mapping[str, Sequence[str]] = field(default_factory=dict)  # class -> types
    categories_from_all_rows: bool = False  # they are published, so this leaks nothing
    drop_non_finite: bool = False
    generated: bool = False
    credit: str = ""
    notes: Sequence[str] = ()

    @property
    def all_readers(self) -> list[TableReader]:
        """`readers`, then those of each test set."""
        return [reader for readers in (self.readers, *self.tests.values()) for reader in readers]

    def rename_columns(
        self, items: Sequence[str], stored: Mapping[str, str] = {}
    ) -> dict[str, str]:
        """Apply the --rename `items`, and the `stored` renames where needed. Return the former."""
        renames = {old.strip(): new.strip() for old, _, new in (i.rpartition("=") for i in items)}
        if unmatched := [o for o in renames if not any(r.find_column(o) for r in self.all_readers)]:
            require_column(unmatched[0], self.readers[0].columns, f"--rename: {self.name}")
        for reader in self.all_readers if renames or stored else ():
            pairs = {old: new for old, new in stored.items() if new not in reader.columns} | renames
            names = {
                c: new for old, new in pairs.items() if (c := find_column(old, reader.columns))
            }
            columns = [names.get(column, column) for column in reader.columns]
            if repeated := [name for name in names.values() if columns.count(name) > 1]:
                raise InputError(f"--rename gives {reader.name} two columns {repeated[0]!r}.")
            reader.rename(names)
            reader.profile = (
                detect_profile(columns) if reader.profile is GENERIC else reader.profile
            )
        return renames


def open_source(source: Any, decimal: str | None, normal: Sequence[str] = ()) -> Source:
    """Open a path, several paths, a table, an array, or a pair of features and labels."""
    if isinstance(source, str | os.PathLike):
        source = [source]
    is_sequence = isinstance(source, list | tuple)
    if is_sequence and source and all(isinstance(item, str | os.PathLike) for item in source):
        paths, readers, notes = list(map(resolve_path, source)), [], list[str]()
        for path in paths:
            readers += _open_path(path, decimal, notes)
        _relabel_from_paths(readers, to_patterns(normal))
        more = f" and {len(paths) - 1} more" if paths[1:] else ""
        return Source(paths[0].resolve().name + more, readers, notes=notes)
    is_pair = isinstance(source, tuple) and len(source) == 2
    reader = InMemoryReader.from_data(*source) if is_pair else InMemoryReader.from_data(source)
    return Source(reader.name.removeprefix("the "), [reader])


def strip_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def list_table_files(directory: Path) -> list[Path]:
    """Return the files at any depth in `directory` that have the extension of a table."""
    files = []
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "_delta_log", "_temporary"))
            and not any((parent / name / marker).exists() for marker in _OUTPUT_MARKERS)
        ]
        names = [name for name in names if not name.lower().startswith((".", *_IGNORED_PREFIXES))]
        files += [
            parent / n for n in names if _TABLE_SUFFIX.search(strip_compression(Path(n)).name)
        ]
    return sorted(filter(Path.is_file, files))


def _open_path(path: Path, decimal: str | None, notes: list[str]) -> list[TableReader]:
    """Open a file, or the tables in a directory. Append to `notes` which files are skipped."""
    if path.is_file():
        return [_open_partition(path, path.parent, decimal)]
    if not path.is_dir():
        raise InputError(f"There is no file or directory {str(path)!r}. Check the path.")
    readers, errors, files = {}, {}, list_table_files(path)
    for file in (file for file in files if file.stat().st_size):
        try:
            readers[file] = _open_partition(file, path, decimal)
        except InputError as error:
            errors[file] = error
    # Zeek and Suricata write other logs beside their flow logs. JSON beside tables is metadata.
    flow_logs = [file for file, reader in readers.items() if _is_flow_log(reader)]
    stems = {file.name.partition(".")[0] for file in flow_logs}
    table_columns = set(
        next((r.columns for f, r in readers.items() if ".json" not in f.suffixes), ())
    )

    def is_other_log(file: Path) -> bool:
        suffix = _LOG_SUFFIX.search(strip_compression(file).name)
        is_flow_log = file in flow_logs or (file in errors and file.name.partition(".")[0] in stems)
        shared = table_columns.intersection(readers[file].columns if file in readers else ())
        is_foreign = table_columns and len(shared) <= len(table_columns) / 2
        return bool(suffix and not is_flow_log and (stems or (is_foreign and suffix[1] == "json")))

    for file in (file for file in errors if not is_other_log(file)):
        raise errors[file]
    readers = {file: reader for file, reader in readers.items() if not is_other_log(file)}
    if not readers:
        raise InputError(f"{path} holds no CSV, TSV, JSON, Parquet or log files. Name the files.")
    if skipped := [file.name for file in files if file not in readers]:
        notes.append(f"Skipped, because they hold no flows: {format_list(skipped)}.")
    return list(readers.values())


def _open_partition(file: Path, root: Path, decimal: str | None) -> TableReader:
    """Open `file` with its `key=value` directories as columns, and with its file label."""
    subdirectories = file.relative_to(root).parts[:-1]
    reader = open_file(file, decimal, (*subdirectories, strip_compression(file).stem)[0])
    parents = takewhile(lambda name: "=" in name, reversed(file.parts[:-1]))
    pairs = (unquote(name).partition("=") for name in (*subdirectories, *reversed(list(parents))))
    reader.partition = {
        key: value.removeprefix("__HIVE_DEFAULT_PARTITION__")
        for key, separator, value in pairs
        if key and separator and key not in reader.columns
    }
    reader.rename({})
    return reader


def _relabel_from_paths(readers: Sequence[TableReader], normal: Sequence[str]) -> None:
    """If no file label is normal, use the last part of each path that names a class.

    This covers `camera/benign.csv` beside `camera/mirai.csv`, and the arguments `benign/ attacks/`.
    """

    def is_normal(name: str) -> bool:
        words = split_words(name)
        return bool(NORMAL_WORDS & {*words}) or any(
            matches_label(w, normal) for w in (name, *words)
        )

    paths = {
        reader: strip_compression(Path(os.path.normpath(reader.path)))
        for reader in readers
        if reader.path
    }
    if any(is_normal(reader.file_label) for reader in paths):
        return
    root = os.path.commonpath([path.parent for path in paths.values()])
    for reader, path in paths.items():
        for part in (*path.parent.relative_to(root).parts, path.stem):
            if is_normal(part) or suggests_attack(part):
                reader.file_label = part


def _is_flow_log(reader: TableReader) -> bool:
    if reader.omits_missing and reader.profile.event_column in reader.columns:
        return reader.skips_events  # Suricata's alerts also have a flow's counters.
    return any(matches_pattern(name, reader.profile.flow_column) for name in reader.columns)
