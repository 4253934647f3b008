"""The reader for JSON lines, which Zeek and Suricata write."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import json

from raysearch.data.formats.base import Chunk, TableReader, flatten_structs, to_plain_arrays
from raysearch.data.formats.line_stream import LineStream
from raysearch.data.formats.text import read_blocks, translate_read_errors
from raysearch.data.limits import MAX_LINE_LENGTH
from raysearch.data.parallel import map_bounded
from raysearch.data.profiles import GENERIC, PROFILES, Profile

_NON_FINITE = re.compile(r'(?<=":) ?(-?)(NaN|Infinity)(?=\s*[,}])')
_MALFORMED = f"it is not one JSON object of at most {MAX_LINE_LENGTH:,} characters"


class JsonLinesReader(TableReader):
    """Of a log with several event types, only the flow events are read."""

    omits_missing = True

    def __init__(self, source: Path | LineStream, head: str) -> None:
        self._source, (self.profile, self._event_pattern) = source, _find_flow_events(source, head)
        profile, chunk = self.profile, next(self._read_raw([], [], sample=True), Chunk({}))
        super().__init__(source.name, list(chunk.cells), source)
        self.profile = profile if self._event_pattern else self.profile
        self.skips_events = bool(self._event_pattern)

    def _read_raw(self, numeric: list[str], text: list[str], sample: bool) -> Iterator[Chunk]:
        skipped = Counter[str]()
        for chunk in self._iter_chunks(sample):
            skipped += chunk.repairs
            if chunk.cells:
                yield Chunk(chunk.cells, skipped)
                skipped = Counter()

    def _iter_chunks(self, sample: bool) -> Iterator[Chunk]:
        if isinstance(source := self._source, Path):
            with translate_read_errors(source):
                yield from (map if sample else map_bounded)(self._parse_block, read_blocks(source))
            return
        for block in source.read_blocks(0, sample):
            lines = {}
            for offset, line in enumerate(map(str.strip, block.split("\n"))):
                if line[:1] + line[-1:] == "{}" and len(line) <= MAX_LINE_LENGTH:
                    lines[offset] = line
                elif line:
                    source.reject_line(offset, _MALFORMED)
            yield from self._parse_valid_lines(source, list(lines.items()))

    def _parse_valid_lines(self, stream: LineStream, lines: list[tuple[int, str]]) -> list[Chunk]:
        """Bisect the (offset, text) pairs `lines`, until each part parses or is a single line."""
        with suppress(pa.ArrowInvalid):
            return [self._parse_block("\n".join(text for _, text in lines))]
        if middle := len(lines) // 2:
            parts = lines[:middle], lines[middle:]
            return [chunk for part in parts for chunk in self._parse_valid_lines(stream, part)]
        stream.reject_line(lines[0][0], _MALFORMED)
        return []

    def _parse_block(self, block: str) -> Chunk:
        repairs: Counter[str] = Counter()
        if self._event_pattern and self.profile.flow_events:
            lines = list(filter(str.strip, block.split("\n")))
            flows = list(filter(self._event_pattern.search, lines))
            repairs["events that are not flows skipped"] = len(lines) - len(flows)
            block = "\n".join(flows)
        if not block.strip():
            return Chunk({}, repairs)
        if "NaN" in block or "Infinity" in block:  # Python writes these, but they are not JSON.
            block = _NON_FINITE.sub(lambda m: "null" if m[2] == "NaN" else f"{m[1]}1e99", block)
        data = block.encode()
        options = json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = json.read_json(pa.BufferReader(data), options)
        return Chunk(to_plain_arrays(flatten_structs(table)), repairs)


def _find_flow_events(source: Path | LineStream, head: str) -> tuple[Profile, re.Pattern | None]:
    """Return the profile and a pattern for its flow events. The first may be late in the file."""
    for profile in PROFILES:
        for pattern in map(re.compile, profile.flow_events if profile.event_marker in head else ()):
            blocks = read_blocks(source) if isinstance(source, Path) else [head]
            if any(map(pattern.search, blocks)):
                return profile, pattern
    return GENERIC, None
