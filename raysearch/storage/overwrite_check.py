"""Refuse an output that would replace one of the command's inputs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from raysearch.data.sources import list_table_files
from raysearch.errors import InputError
from raysearch.options import resolve_path

_DETECTOR_FILES = ["detector.json", "weights.safetensors"]
_RUN_FILE_PATTERNS = [
    *("run.json", "log.jsonl", "summary.json", "study.journal", "trials.parquet", "scores.parquet"),
    *("trials/*", *_DETECTOR_FILES, *(f"detector/{name}" for name in _DETECTOR_FILES)),
]


def is_run_directory(path: Path) -> bool:
    return (path / "run.json").is_file()


def list_run_files(directory: str | os.PathLike) -> list[Path]:
    """Return the existing files that make up a run or a detector, without its report."""
    return [path for pattern in _RUN_FILE_PATTERNS for path in Path(directory).glob(pattern)]


def iter_source_files(*sources: Any) -> Iterator[Path]:
    """Yield the files that reading `sources` would open. Data in memory has none."""
    for source in sources:
        for item in source if isinstance(source, list | tuple) else [source]:
            if isinstance(item, str | os.PathLike):
                path = resolve_path(item)
                yield from list_table_files(path) if path.is_dir() else [path]


def check_no_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `InputError` if an output is an input, under any name or through any link."""
    outputs_by_id = {_get_file_id(path): path for path in outputs if path.is_file()}
    for path in inputs:
        if path.is_file() and (output := outputs_by_id.get(_get_file_id(path))):
            raise InputError(f"The output {output} is the input {path}. Choose another output.")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
