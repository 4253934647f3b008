"""Parse cells as numbers or categories."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MISSING_VALUES = (
    *("", "-", "?", "(empty)", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N"),
    *("NaN", "nan", "NAN", "null", "NULL", "None"),
)
_FOLDED_MISSING_VALUES = {marker.casefold() for marker in MISSING_VALUES}
_BOOLEANS = {"true": 1.0, "t": 1.0, "yes": 1.0, "false": 0.0, "f": 0.0, "no": 0.0}
_QUOTES = "\"'"  # left on a cell when a space precedes them
_SYMBOLS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf"})
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_CLOCK_PATTERN = r"(?:(\d+) days?,? )?(\d+):(\d\d):(\d\d(?:\.\d+)?)"
_OTHER_MARK = {".": ",", ",": "."}


class ParsedNumbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where missing or unparsed
    unparsed: int = 0
    example: str = ""  # an unparsed cell
    converted: int = 0  # the count of hexadecimal and boolean cells
    scaled: int = 0  # the count of cells that `_parse_scaled` read


class Categories(NamedTuple):
    codes: NDArray[np.int32]
    vocabulary: tuple[str, ...]  # "" is a missing value

    @classmethod
    def from_constant(cls, category: str, row_count: int) -> "Categories":
        return cls(np.zeros(row_count, np.int32), (category,))

    def rename(self, names: Iterable[str]) -> "Categories":
        """Return the same rows with the vocabulary `names`. Equal names merge."""
        merged: dict[str, int] = {}
        new_codes = np.array([merged.setdefault(name, len(merged)) for name in names], np.int32)
        return Categories(new_codes[self.codes], tuple(merged))

    def take(self, rows: NDArray) -> "Categories":
        return Categories(self.codes[rows], self.vocabulary)

    def equals(self, category: str) -> NDArray[np.bool_]:
        return self.mask_values(lambda name: name == category)

    def mask_values(self, predicate: Callable[[str], bool]) -> NDArray[np.bool_]:
        return np.array(list(map(predicate, self.vocabulary)), bool)[self.codes]

    def replace_rows(self, mask: NDArray[np.bool_], other: "Categories") -> "Categories":
        """Return the categories of `other` where `mask` is true, and these elsewhere."""
        codes = np.where(mask, other.codes + len(self.vocabulary), self.codes)
        return Categories(codes, ()).rename([*self.vocabulary, *other.vocabulary])

    def count_values(self, rows: NDArray | slice = slice(None)) -> dict[str, int]:
        """Return the row count of each category that occurs in `rows`."""
        counts = np.bincount(self.codes[rows]).tolist()
        return {self.vocabulary[code]: count for code, count in enumerate(counts) if count}

    def list_present(self, rows: NDArray | slice = slice(None)) -> list[str]:
        return list(self.count_values(rows))


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def normalise_cell(cell: str | None) -> str:
    """Return the canonical text of `cell`: '6' for ' 6.0', and '' for a missing value."""
    text = _strip_cell(cell or "")
    if text.casefold() in _FOLDED_MISSING_VALUES:
        return ""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def to_categories(cells: pa.Array) -> Categories:
    cells = cells.cast(pa.int64()) if pa.types.is_duration(cells.type) else cells
    encoded = cells.dictionary_encode(null_encoding="encode")
    raw_values = encoded.dictionary.cast(pa.string()).to_pylist()
    return Categories(encoded.indices.to_numpy(), ()).rename(map(normalise_cell, raw_values))


def to_numbers(cells: pa.Array, decimal: str = ".", version: int = 2) -> ParsedNumbers:
    """Durations become seconds. A version 1 schema keeps their unit, and has no `_parse_scaled`."""
    if pa.types.is_duration(cells.type):
        ticks = _cast_to_floats(cells.cast(pa.int64()))
        return ParsedNumbers(ticks / _TICKS_PER_SECOND[cells.type.unit] if version > 1 else ticks)
    if not is_text(cells):
        return ParsedNumbers(_cast_to_floats(cells))
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return ParsedNumbers(_cast_to_floats(cells))
    # Arrow parses plain numbers, which most cells are. Python parses each other value once.
    plain = pc.match_substring_regex(cells, rf"^-?\d+([{decimal}]\d+)?([eE][-+]?\d+)?$")
    plain = plain.fill_null(False)
    values = np.empty(len(cells))
    is_plain = plain.to_numpy(zero_copy_only=False)
    values[is_plain] = _cast_to_floats(pc.replace_substring(cells.filter(plain), decimal, "."))

    others = cells.filter(pc.invert(plain)).fill_null("").dictionary_encode()
    raw_values, codes = others.dictionary.to_pylist(), others.indices.to_numpy()
    parsed = [parse_number(raw_value, decimal) for raw_value in raw_values]
    scaled = [_parse_scaled(cell, decimal) if version > 1 else None for cell in raw_values]
    parsed = [n if s is None else s for n, s in zip(parsed, scaled, strict=True)]
    values[~is_plain] = np.array(parsed, float)[codes]
    counts = np.bincount(codes, minlength=len(raw_values))
    failed = [code for code, number in enumerate(parsed) if number is None]
    converted = [code for code, cell in enumerate(raw_values) if _parse_literal(cell) is not None]
    example = raw_values[max(failed, key=counts.__getitem__)] if failed else ""
    scaled_count = int(counts[[number is not None for number in scaled]].sum())
    unparsed_count, converted_count = int(counts[failed].sum()), int(counts[converted].sum())
    return ParsedNumbers(values, unparsed_count, example, converted_count, scaled_count)


def parse_number(cell: str, decimal: str = ".") -> float | None:
    """Return the number in `cell`: NaN for a missing value, and None if it is not a number."""
    text = _strip_cell(cell).casefold().translate(_SYMBOLS)
    if text in _FOLDED_MISSING_VALUES:
        return np.nan
    if (number := _parse_literal(text)) is not None:
        return number
    separator = rf"[{_OTHER_MARK[decimal]}'\N{{RIGHT SINGLE QUOTATION MARK}}\s]"
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d*)?", text):
        text = re.sub(separator, "", text)
    if _OTHER_MARK[decimal] in text or "_" in text:
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def _parse_scaled(cell: str, decimal: str) -> float | None:
    """Return the value of a count such as '12.5 M', or the seconds of '00:00:04.096', or None."""
    text = cell.strip().replace(decimal, ".")
    if match := re.fullmatch(r"(\d+\.\d+ ?|\d+ )([KMGT])", text):
        return float(match[1]) * 1000 ** "_KMGT".index(match[2])
    if match := re.fullmatch(_CLOCK_PATTERN, text):
        return float(np.dot([float(part) for part in match.groups("0")], [86400, 3600, 60, 1]))
    return None


def _strip_cell(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).split()).strip(_QUOTES)


def _parse_literal(cell: str) -> float | None:
    """Return the value of a hexadecimal or boolean literal, or None."""
    text = cell.strip().casefold()
    return float(int(text, 16)) if re.fullmatch(r"0x[0-9a-f]{1,16}", text) else _BOOLEANS.get(text)


def _cast_to_floats(cells: pa.Array) -> NDArray[np.float64]:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
