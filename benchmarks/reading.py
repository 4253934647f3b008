"""How long a large CSV file takes to become a training matrix, and to stream for scoring.

    python -m benchmarks.reading [--rows 5000000] [--columns 80] [--files DIR]

It measures a generated file and one a tenth as long, each in a fresh process. The files go in a
temporary directory, or are kept in DIR and used again.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.generated import generate_csv
from raysearch.data import Encoding, Schema, load_dataset, stream_batches


def get_peak_rss() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def time_loading(path: Path) -> tuple[float, int, Schema, Encoding]:
    """Read, split, and encode every row."""
    start = time.perf_counter()
    dataset = load_dataset(path)
    encoding = Encoding.fit(dataset, dataset.train[dataset.row_type[dataset.train] == 0], "log")
    encoding.encode(dataset.table)
    return time.perf_counter() - start, get_peak_rss(), dataset.schema, encoding


def time_streaming(path: Path, schema: Schema, encoding: Encoding) -> tuple[float, int]:
    """Stream and encode every row, as `predict` does."""
    start = time.perf_counter()
    for batch in stream_batches(path, schema):
        encoding.encode(batch.table)
    return time.perf_counter() - start, get_peak_rss()


def measure_file(path: Path, row_count: int, column_count: int) -> float:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        seconds, peak, schema, encoding = pool.submit(time_loading, path).result()
        stream_seconds, stream_peak = pool.submit(time_streaming, path, schema, encoding).result()
    print(
        f"{row_count:,} x {column_count} ({path.stat().st_size / 1e9:.2f} GB of CSV)\n"
        f"  ready to train: {seconds:.1f} s, peak {peak / 1e9:.2f} GB, "
        f"{peak / (4 * row_count * column_count):.2f} times the float32 matrix\n"
        f"  streamed: {row_count / stream_seconds:,.0f} rows/s, peak {stream_peak / 1e9:.2f} GB"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--columns", type=int, default=80)
    parser.add_argument("--files", type=Path)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        seconds = []
        for row_count in (arguments.rows // 10, arguments.rows):
            path = generate_csv(Path(arguments.files or temporary), row_count, arguments.columns)
            seconds.append(measure_file(path, row_count, arguments.columns))
    print(f"Ten times the rows took {seconds[1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
