"""Read text files, compressed or not, in blocks of whole rows."""

import bz2
import gzip
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from raysearch.data.limits import MAX_LINE_LENGTH
from raysearch.errors import InputError

HEAD_CHARACTERS = 1 << 20  # the sample from which the dialect and columns are inferred
_BLOCK_CHARACTERS = 1 << 22
_MAX_CELL_LINES = 100  # a quote that stays open for longer counts as unclosed


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
        if len(members) != 1:
            raise InputError(f"{path.name} holds {len(members)} files. Unpack it first.")
        return archive.open(members[0])


COMPRESSIONS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_zip,
}


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Turn the errors of a corrupt or unreadable file into a one-line `InputError`."""
    errors = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)
    try:
        yield
    except (OSError, *errors) as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. Check or save the file again.") from None


def _open_bytes(path: Path) -> IO[bytes]:
    opener = COMPRESSIONS.get(path.suffix.lower())
    return opener(path) if opener else path.open("rb")


def _open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(_open_bytes(path), "utf-8-sig", "replace")


def count_lines(path: Path, max_count: float = math.inf) -> int:
    """Count the lines without parsing them, and stop soon after `max_count`."""
    count = 0
    with translate_read_errors(path), _open_bytes(path) as file:
        while count <= max_count and (block := file.read(_BLOCK_CHARACTERS)):
            count += block.count(b"\n")
    return count


def read_blocks(path: Path, *, skip_lines: int = 0, size: int = _BLOCK_CHARACTERS) -> Iterator[str]:
    """Yield the text in blocks of whole rows, with every line ending as '\\n'."""
    with translate_read_errors(path), _open_text(path) as text:
        for _ in range(skip_lines):
            text.readline()
        while block := text.read(size):
            lines = [block, _read_line(text, path)]
            quote_count = sum(line.count('"') for line in lines if '"' in line)
            while quote_count % 2 and len(lines) < _MAX_CELL_LINES:
                lines.append(_read_line(text, path))
                quote_count += lines[-1].count('"')
            yield "".join(lines)


def _read_line(text: IO[str], path: Path) -> str:
    line = text.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(
            f"{path.name} has a line longer than the limit of {MAX_LINE_LENGTH:,} characters. "
            "Pass a table with one row on each line."
        )
    return line
