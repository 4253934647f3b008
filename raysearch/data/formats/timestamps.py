"""Parse a time column into numbers with the same order."""

import re
import warnings
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.data.formats.base import TableReader
from raysearch.data.formats.cell_parsing import to_numbers
from raysearch.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def parse_timestamps(
    cells: pa.Array, name: str, time_format: str | None, reader: TableReader
) -> tuple[NDArray, list[str]]:
    """Return a number for each of `cells`, and notes on how they were read."""
    encoded = cells.fill_null("").dictionary_encode()
    raw_values, codes = encoded.dictionary, encoded.indices.to_numpy()
    if time_format is None and not to_numbers(raw_values[:100], reader.decimal, 1).unparsed:
        numbers = to_numbers(raw_values, reader.decimal).values
        if np.isnan(numbers).any():
            raise _build_time_error(name, raw_values[np.isnan(numbers).argmax()].as_py())
        return numbers[codes], []
    texts = raw_values.to_pandas().str.strip()
    times, notes = _parse_dates(texts, name, time_format), list[str]()
    if reader.version > 1 and not re.search(r"[ap]\.?m\b", texts[0], re.IGNORECASE):
        times, notes = _restore_afternoons(times, texts, name)
    return times.rank(method="dense").to_numpy()[codes], notes


def _parse_dates(texts: "pd.Series", column: str, time_format: str | None) -> "pd.Series":
    """If day-first and month-first both parse, they must give the same order."""
    formats = [time_format] if time_format else guess_formats(texts[0])
    candidates = parse_with_formats(texts, formats)
    if not (complete := [times for times in candidates if times.notna().all()]):
        best = min(candidates, key=lambda times: times.isna().sum())
        raise _build_time_error(column, texts[best.isna().idxmax()])
    if not complete[0].rank().equals(complete[-1].rank()):
        raise InputError(
            f"Dates such as {texts[0]!r} in column {column!r} could start with the day or the "
            f"month. Pass --time-format {formats[0]!r} or --time-format {formats[-1]!r}"
        )
    return complete[0]


def parse_with_formats(texts: "pd.Series", formats: list[str]) -> "list[pd.Series]":
    """Return the UTC times for each format, with NaT where it does not apply."""
    import pandas as pd

    try:
        return [pd.to_datetime(texts, format=f, errors="coerce", utc=True) for f in formats]
    except ValueError as error:
        raise InputError(f"Cannot use --time-format {formats[0]!r}: {error}.") from None


def _restore_afternoons(times: "pd.Series", texts: "pd.Series", column: str) -> tuple:
    """Return (times, notes). CICIDS2017 has a 12-hour clock without AM and PM."""
    hours, seconds = times.dt.hour, times.diff().dt.total_seconds()
    wraps = np.flatnonzero((seconds <= -6 * 3600) & (times.dt.normalize().diff().dt.days == 0))
    if not len(wraps) or not hours.between(1, 12).all():
        return times, []
    note = (
        f"Column {column!r} looks like a 12-hour clock without AM or PM: {texts[wraps[0]]!r} "
        f"follows {texts[wraps[0] - 1]!r}. "
    )
    # An hour without rows separates the afternoon from the morning.
    if (gap := next((h for h in (7, 6, 8, 5) if not (hours == h).any()), None)) is None:
        return times, [note + "The split may be out of order: use a 24-hour clock."]
    offsets = (hours < gap).to_numpy() * np.timedelta64(12, "h")
    return times + offsets, [note + f"Hours before {gap} are read as PM."]


def guess_formats(example: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if example[:4].isdigit() and example[4:5] == "-":
        return ["ISO8601"]
    # pandas detects a 12-hour format only from an hour that is equal in both clocks.
    example = re.sub(r"\d\d?(:[\d:.]+ ?)[AP]M", r"01\1AM", example, flags=re.IGNORECASE)
    with warnings.catch_warnings(action="ignore"):  # pandas warns if `dayfirst` cannot hold
        guesses = [guess_datetime_format(example, dayfirst=first) for first in (True, False)]
    year_day_month = ("%Y/%d", "%Y.%d", "%Y%d")
    return [g for g in guesses if g and not g.startswith(year_day_month)] or ["ISO8601"]


def _build_time_error(column: str, cell: str) -> InputError:
    return InputError(
        f"Cannot read {cell!r} in column {column!r} as a time. "
        "Give every row a time, and pass --time-format if necessary."
    )
