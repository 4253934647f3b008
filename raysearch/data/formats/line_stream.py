"""Read text from a pipe as it arrives, in blocks of whole lines."""

import codecs
import io
import os
import re
import select
import time
from collections.abc import Callable, Iterator
from itertools import chain

from raysearch.data.limits import MAX_LINE_LENGTH

GATHER_SECONDS, MAX_BLOCK_BYTES = 0.1, 1 << 21
"""A block ends this long after its first byte, or at this size."""
_DIRECTIVE_LINE = re.compile(r'^(\ufeff?"?#.*\n)', re.MULTILINE)


class LineStream:
    """Text that can be read once, except for `head`, from which its format is detected."""

    name = "standard input"

    def __init__(self, descriptor: int, notify: Callable[[str], None]) -> None:
        self.head, self.malformed_count, self.notify = "", 0, notify
        self._blocks = _read_available_lines(descriptor)
        self._first_line_number: int | None = None  # of the latest block; None in a sample

    def extend_head(self) -> bool:
        """Wait for more lines and append them to `head`. Return False at the end of the input."""
        self.head += (block := next(self._blocks, ""))
        return bool(block)

    def read_blocks(self, skip_lines: int, sample: bool) -> Iterator[str]:
        """Yield `head`, and the remaining text unless `sample` is set.

        A line that starts with '#' is a block of its own, so that a block has one Zeek dialect.
        """
        line_number, head = skip_lines + 1, self.head.split("\n", skip_lines)[-1]
        for text in chain([head], () if sample else self._blocks):
            for block in filter(None, _DIRECTIVE_LINE.split(text) if "#" in text else [text]):
                self._first_line_number = None if sample else line_number
                yield block
                line_number += block.count("\n")

    def reject_line(self, offset: int, cause: str) -> None:
        """Count and report the line at index `offset` of the latest block."""
        if self._first_line_number is not None:
            self.malformed_count += 1
            self.notify(f"Skipped line {self._first_line_number + offset} of {self.name}: {cause}.")


def _read_available_lines(descriptor: int) -> Iterator[str]:
    """Yield non-empty blocks that end in '\\n'. A line over the limit is cut, but stays over it."""
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig")("replace"), True
    )
    partial_line = ""
    while data := _gather_bytes(descriptor):
        lines, newline, partial_line = (partial_line + decoder.decode(data)).rpartition("\n")
        partial_line = partial_line[: MAX_LINE_LENGTH + 1]
        if newline:
            yield lines + newline
    if last_line := partial_line + decoder.decode(b"", final=True):
        yield last_line.removesuffix("\n") + "\n"


def _gather_bytes(descriptor: int) -> bytes:
    """Wait for input, then collect more for `GATHER_SECONDS`. Return b'' at the end."""
    parts, size, deadline, timeout = [], 0, 0.0, None
    while size < MAX_BLOCK_BYTES and select.select([descriptor], [], [], timeout)[0]:
        parts.append(part := os.read(descriptor, MAX_BLOCK_BYTES))
        size, deadline = size + len(part), deadline or time.monotonic() + GATHER_SECONDS
        if not part or (timeout := deadline - time.monotonic()) <= 0:
            break
    return b"".join(parts)
