"""File writes that a kill, a power failure or a full disk cannot leave incomplete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from raysearch.errors import InputError, RunError


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` from writing `path` as a `RunError` that says how to resume."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Finished trials are safe: "
            "free disk space, then run the same command with the same --out to resume."
        ) from error


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block ends without an exception."""
    temporary_path = path.with_name(f".{secrets.token_hex(4)}{path.suffix}.partial")
    try:
        with temporary_path.open("xb") as file:
            with suppress(OSError):  # `path` is new, or its file system has no permission bits.
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
        sync_directory(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path, in_place: bool = False) -> Iterator[BinaryIO]:
    """Open a path that the user named. Raise `InputError` if it cannot be written.

    A regular file is replaced atomically, through any symbolic link, unless `in_place` is set. A
    FIFO, a device or an inherited descriptor such as /dev/stdout is always written in place.
    """
    try:
        is_descriptor = path.parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
        is_stream = is_descriptor or (path.exists() and not path.is_file())
        mode: Literal["ab", "wb"] = "ab" if is_stream else "wb"
        with path.open(mode) if is_stream or in_place else open_atomically(path.resolve()) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Write one file of a run directory. Raise `RunError` on failure."""
    with translate_write_errors(path), open_atomically(path) as file:
        file.write(content)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`, so that a new or renamed file survives a power failure."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
