"""Score batches as they are read, and deliver them as a DataFrame or to a file."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pyarrow as pa
import torch

from raysearch.data import DataOptions, PredictionBatch, stream_batches
from raysearch.data.parallel import map_bounded
from raysearch.data.streaming import InputFindings, is_standard_input
from raysearch.detector import output_formats
from raysearch.detector.drift import DriftMonitor
from raysearch.detector.output_table import OutputTableBuilder
from raysearch.detector.prediction import Predictions
from raysearch.detector.statistics import PredictionStats
from raysearch.engine.device import use_fastest_fp32_matmul
from raysearch.errors import emit_warnings, warn
from raysearch.options import OutputFormat

if TYPE_CHECKING:
    import pandas as pd

    from raysearch.detector.detector import Detector

WINDOW_ROWS = 10_000
"""Standard input is checked for drift and unusable columns after this many rows, each time."""


class PredictionStream:
    """The predictions for `data`. One of the methods may be called, once."""

    def __init__(
        self,
        detector: Detector,
        data: Any,
        options: DataOptions,
        alerts_only: bool = False,
        notify: Callable[[str], None] = warn,
    ) -> None:
        self._detector, self._alerts_only = detector, alerts_only
        self._findings, self.is_live = InputFindings(notify), is_standard_input(data)
        encoding = detector.groups[0].metadata.encoding
        self._batches = stream_batches(data, detector.schema, options, encoding, self._findings)
        features = data[0] if isinstance(data, tuple) and data else data
        self._index = features.index if hasattr(features, "iloc") else None
        self.stats = PredictionStats(detector, self._findings, options.time_format)
        self._window, self._reported = DriftMonitor(detector), set[str]()

    def to_frame(self) -> pd.DataFrame:
        """Return all rows, with the summary in the frame's `attrs`."""
        frame = pa.concat_tables(self._iter_outputs(None)).to_pandas()
        rows = frame["row"].to_numpy() if self._alerts_only else slice(None)
        if self._index is not None or self._alerts_only:
            frame.index = rows if self._index is None else self._index[rows]
        frame.attrs = emit_warnings(self.stats.to_dict())
        return frame

    def write_path(self, path: Path, requested: OutputFormat | None = None) -> None:
        """A stream may never end, so its rows are written in place."""
        format_name = output_formats.resolve_format(path, requested)
        with output_formats.open_predictions_file(path, self.is_live) as file:
            self.write_file(file, format_name)

    def write_file(self, file: BinaryIO, format_name: OutputFormat) -> None:
        if format_name == "parquet":
            return output_formats.write_parquet(file, self._iter_outputs(None))
        for buffer in self._iter_outputs(format_name):
            file.write(buffer)
            if self.is_live:
                file.flush()
        return file.flush()

    def iter_scores(self) -> Iterator[tuple[PredictionBatch, Predictions]]:
        """Yield the predictions without their causes."""
        return ((batch, predictions) for batch, predictions, _ in self._score_batches(None))

    def _iter_outputs(self, text_format: OutputFormat | None) -> Iterator[Any]:
        """Yield each batch as text, or as a table if `text_format` is None."""
        is_delimited = text_format in output_formats.SEPARATORS
        escape = output_formats.escape_for_spreadsheet if is_delimited else lambda cells: cells
        builder = OutputTableBuilder(self._detector, self._alerts_only, escape)

        def convert_batch(batch: PredictionBatch, predictions: Predictions, start: int) -> Any:
            table = builder.build_table(batch, predictions, start)
            if not text_format:
                return table
            return output_formats.serialize_text(table, text_format, with_header=not start)

        return (output for _, _, output in self._score_batches(convert_batch))

    def _score_batches(self, convert_batch: Callable | None) -> Iterator[tuple]:
        """Score one batch per thread: the matrices are too small for torch to parallelise."""
        local, thread_count = threading.local(), torch.get_num_threads()

        def get_detector() -> Detector:
            if not hasattr(local, "detector"):  # A scorer's buffers are not thread-safe.
                torch.set_num_threads(1)
                local.detector = self._detector.copy_with_own_buffers()
            return local.detector

        def score_batch(item: tuple[int, PredictionBatch]) -> tuple:
            start, batch = item
            rows = np.arange(len(batch))
            predictions = get_detector().score_table(batch.table, rows, bool(convert_batch))
            return batch, predictions, convert_batch and convert_batch(batch, predictions, start)

        try:
            if self.is_live:
                get_detector().warm_up()
            # `map_bounded` reads ahead, so it would hold a batch until later ones arrive.
            map_batches: Callable = map if self.is_live else map_bounded
            with use_fastest_fp32_matmul():
                for batch, predictions, output in map_batches(score_batch, self._number_batches()):
                    self.stats.add_batch(batch, predictions)
                    yield batch, predictions, output
                    if self.is_live:
                        self._check_window(batch, predictions)
        finally:
            torch.set_num_threads(thread_count)

    def _number_batches(self) -> Iterator[tuple[int, PredictionBatch]]:
        start = 0
        for batch in self._batches:
            yield start, batch
            start += len(batch)

    def _check_window(self, batch: PredictionBatch, predictions: Predictions) -> None:
        """Report each finding that the previous window did not have."""
        self._window.add_batch(batch, predictions)
        if self._window.row_count < WINDOW_ROWS:
            return
        messages = {message: message for message in self._findings.list_warnings()}
        if drift := self._window.find_drift():
            messages["drift"] = str(drift)
        for key in (key for key in messages if key not in self._reported):
            self._findings.notify(messages[key])
        self._window, self._reported = DriftMonitor(self._detector), set(messages)
