"""Generate CSV files of any shape for benchmarks. Their labels are random."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

CHUNK_SIZE = 50_000


def generate_flows(row_count: int, column_count: int, rng: np.random.Generator) -> pa.Table:
    """Imitate a flow export: a protocol, counts, decimal rates, sparse flags and a label."""
    generators = (
        lambda: rng.lognormal(4, 2, row_count).astype(np.int64),
        lambda: rng.lognormal(3, 2, row_count).round(4),
        lambda: rng.poisson(0.3, row_count),
    )
    return pa.table(
        {
            "protocol": rng.choice(["tcp", "udp", "icmp"], row_count),
            **{f"measure_{n}": generators[n % len(generators)]() for n in range(column_count - 2)},
            "label": rng.choice(["BENIGN", "DoS", "PortScan"], row_count, p=[0.8, 0.15, 0.05]),
        }
    )


def generate_csv(directory: Path, row_count: int, column_count: int) -> Path:
    """Write a file into `directory`, unless it exists already, and return its path."""
    if (path := directory / f"flows-{row_count}x{column_count}.csv").exists():
        return path
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, row_count, CHUNK_SIZE):
            options = csv.WriteOptions(include_header=not start, quoting_style="none")
            csv.write_csv(
                generate_flows(min(CHUNK_SIZE, row_count - start), column_count, rng), file, options
            )
    return path
