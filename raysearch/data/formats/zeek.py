"""The reader for Zeek's tab-separated logs, whose directives may change within a file."""

import re
from collections.abc import Iterator
from pathlib import Path

from raysearch.data.formats.delimited import DelimitedReader
from raysearch.data.formats.dialect import Dialect
from raysearch.data.formats.line_stream import LineStream
from raysearch.errors import InputError

FIELDS_DIRECTIVE = re.compile(r'^"?#fields"?\W', re.MULTILINE)
_NAMES = "separator|set_separator|empty_field|unset_field|path|open|close|fields|types"
_DIRECTIVE = re.compile(rf'^\ufeff?"?#({_NAMES})\b"?(.*)\n?', re.MULTILINE)


class ZeekReader(DelimitedReader):
    def __init__(self, source: Path | LineStream, head: str, decimal: str | None) -> None:
        self.name = source.name
        dialect, _ = next(self._iter_segments(iter([head + "\n\n"])))
        super().__init__(source, head, decimal, dialect)

    def _iter_segments(self, blocks: Iterator[str]) -> Iterator[tuple[Dialect, str]]:
        directives: dict[str, str] = {}
        for block in blocks:
            parts = _DIRECTIVE.split(block) if "#" in block else [block]
            for index, text in list(enumerate(parts))[::3]:
                if index:
                    name, value = parts[index - 2 : index]
                    self._check_log_type(directives, name, value)
                    directives[name] = value
                if text and "fields" in directives:
                    yield _apply_directives(directives, text)

    def _check_log_type(self, directives: dict[str, str], name: str, value: str) -> None:
        first, second = (re.sub(r"\W", "", path) for path in (directives.get("path", value), value))
        if name == "path" and first != second:
            raise InputError(
                f"{self.name} concatenates Zeek's {first} and {second} logs. "
                "Pass one type of log, or the log directory."
            )


def _apply_directives(directives: dict[str, str], text: str) -> tuple[Dialect, str]:
    """Return the dialect of `text`, and `text` with Zeek's default separators where necessary."""
    fields = directives["fields"] or "\t"
    escapes = re.findall(r"\\x([0-7][0-9a-fA-F])", directives.get("separator", ""))
    separator = "".join(chr(int(code, 16)) for code in escapes)
    if not separator or not fields.startswith(separator):  # A spreadsheet has saved the file.
        separator = fields[0]
    values = {name: value.removeprefix(separator).strip(" ") for name, value in directives.items()}
    header = [name.strip('"') for name in values["fields"].rstrip(separator).split(separator)]
    missing = [values.get(name, "").split(separator)[0] for name in ("unset_field", "empty_field")]
    if len(separator) > 1:
        text, separator = text.replace(separator, "\t"), "\t"
    if re.fullmatch(r"[^\w\s.,:-]", set_separator := values.get("set_separator", "")):
        text = text.replace(set_separator, ",") if separator not in (",", set_separator) else text
    quote = '"' if separator in ",;" or text.startswith('"') else None
    return Dialect(separator, header, len(header), quote=quote, comment="#", missing=missing), text
