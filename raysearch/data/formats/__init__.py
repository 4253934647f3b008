"""A `TableReader` for each file format and for tables in memory."""

import re
from contextlib import suppress
from pathlib import Path

from raysearch.data.formats.base import Chunk, TableReader
from raysearch.data.formats.columnar import InMemoryReader, ParquetReader
from raysearch.data.formats.delimited import DelimitedReader
from raysearch.data.formats.dialect import detect_dialect
from raysearch.data.formats.json_lines import JsonLinesReader
from raysearch.data.formats.line_stream import LineStream
from raysearch.data.formats.text import HEAD_CHARACTERS, read_blocks
from raysearch.data.formats.zeek import FIELDS_DIRECTIVE, ZeekReader
from raysearch.data.profiles import PROFILES
from raysearch.errors import InputError

__all__ = ["Chunk", "InMemoryReader", "TableReader", "open_file", "open_stream"]

_MAX_HEAD_LINES = 200  # after this many rows, an error in detecting a stream's format is final
_MAX_EVENT_CHARACTERS = 1 << 25  # the text that may precede a stream's first flow event
_ROW = re.compile(r'^(?!"?[#@%])[^\S\n]*\S', re.MULTILINE)  # not a Zeek or an ARFF header line
_JSON_OBJECT = re.compile(r'^\{\s*"', re.MULTILINE)


def open_file(path: Path, decimal: str | None = None, file_label: str = "") -> TableReader:
    reader = _create_reader(path, decimal)
    reader.file_label = file_label
    return reader


def open_stream(stream: LineStream, decimal: str | None = None) -> TableReader:
    """Wait for the first row of `stream`, and detect its format."""
    while stream.extend_head() and "\0" not in stream.head[:100]:
        row_count = len(_ROW.findall(stream.head))
        if not row_count or _lacks_flow_events(stream.head):
            continue
        if row_count >= _MAX_HEAD_LINES:
            break
        with suppress(InputError):  # More lines may resolve it.
            if (reader := _create_stream_reader(stream, decimal)).read_sample():
                return reader
    return _create_stream_reader(stream, decimal)


def _lacks_flow_events(head: str) -> bool:
    """Return whether `head` starts a log of several event types, and has no flow event yet."""
    profiles = [p for p in PROFILES if p.flow_events and p.event_marker in head]
    patterns = [pattern for profile in profiles for pattern in profile.flow_events]
    is_log = patterns and _JSON_OBJECT.search(head) and len(head) < _MAX_EVENT_CHARACTERS
    return bool(is_log) and not re.search("|".join(patterns), head)


def _create_stream_reader(stream: LineStream, decimal: str | None) -> TableReader:
    if "\0" in stream.head[:100]:
        raise InputError(
            f"{stream.name} is not UTF-8 text. Decompress it first, or pass the file's name."
        )
    if _JSON_OBJECT.search(stream.head):  # The first line may be malformed.
        return JsonLinesReader(stream, stream.head)
    return _create_text_reader(stream, stream.head, decimal)


def _create_reader(path: Path, decimal: str | None) -> TableReader:
    if path.suffix.lower() in (".parquet", ".pq"):
        return ParquetReader(path)
    head = next(read_blocks(path, size=HEAD_CHARACTERS), "")
    if "\0" in head:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.")
    return _create_text_reader(path, head, decimal)


def _create_text_reader(source: Path | LineStream, head: str, decimal: str | None) -> TableReader:
    name = source.name
    if not head.strip():
        raise InputError(f"{name} is empty. Pass a file with a header and rows.")
    if head.lstrip().startswith("{"):
        return JsonLinesReader(source, head)
    if re.search(r'^[ \t\[]*\{\s*"', head[:1000], re.MULTILINE):
        raise InputError(f"{name} is JSON, but not one object on each line. Use jq -c '.[]'.")
    if FIELDS_DIRECTIVE.search(head[: 1 << 16]):
        return ZeekReader(source, head, decimal)
    return DelimitedReader(source, head, decimal, detect_dialect(head, name))
