"""The length of time that a stream of rows covers."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.data.formats.cell_parsing import is_text, to_numbers
from raysearch.data.formats.timestamps import guess_formats, parse_with_formats

SECONDS_PER_DAY = 86_400
_SAMPLE_ROWS = 500  # per batch, with its first and last row
_UNIT_LIMITS = 1e11, 1e14, 1e17  # the largest epoch times in s, ms and µs


class TimeSpan:
    """Accumulates the first and the last time of each day, for each format that may apply."""

    def __init__(self, time_format: str | None) -> None:
        self._time_format, self._formats = time_format, [time_format] if time_format else []
        self._parsed_counts = Counter[str]()
        self._days: dict[str, dict[float, tuple[float, float]]] = defaultdict(dict)

    def add_times(self, cells: pa.Array) -> None:
        indices = np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE_ROWS)).round().astype(int)
        for time_format, seconds in self._parse_seconds(cells.take(indices).drop_null()).items():
            seconds = np.sort(seconds[np.isfinite(seconds)])
            self._parsed_counts[time_format] += len(seconds)
            days, starts, counts = np.unique(seconds // SECONDS_PER_DAY, True, False, True)
            bounds = zip(seconds[starts], seconds[starts + counts - 1], strict=True)
            for day, (first, last) in zip(days, bounds, strict=True):
                low, high = self._days[time_format].get(day, (first, last))
                self._days[time_format][day] = min(low, first), max(high, last)

    def compute_days(self) -> float:
        """Return the days from the first time to the last, without gaps of over a day; or 0.

        If dates parse with the day or the month first, the order with the shorter span is used.
        """
        times = {name: np.sort([*days.values()], axis=None) for name, days in self._days.items()}
        if not times:
            return 0
        best = min(times, key=lambda name: (-self._parsed_counts[name], np.ptp(times[name])))
        gaps = np.diff(times[best]) / SECONDS_PER_DAY
        return float(gaps[gaps <= 1].sum())

    def _parse_seconds(self, cells: pa.Array) -> dict[str, NDArray]:
        if not is_text(cells) and not self._time_format:
            numbers = to_numbers(cells).values
            return {"epoch": numbers / 1000.0 ** np.searchsorted(_UNIT_LIMITS, numbers)}
        texts = cells.cast(pa.string()).to_pandas().str.strip()
        if not len(texts := texts[texts != ""]):
            return {}
        self._formats = self._formats or guess_formats(texts.iloc[0])
        parsed = zip(self._formats, parse_with_formats(texts, self._formats), strict=True)
        return {
            name: times.dt.tz_localize(None).to_numpy("M8[us]").view("m8[us]")
            / np.timedelta64(1, "s")
            for name, times in parsed
        }
