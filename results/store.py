"""Copy a scan's tables into results/scans: python -m results.store SCAN NAME."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd

from raysearch.storage.summary import read_summary

SCANS = Path(__file__).with_name("scans")


def store_scan(scan: Path, name: str) -> None:
    """Store metrics as float32, which halves the table. No data rows or weights are copied."""
    target = SCANS / name
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(scan / "run.json", target)
    summary = read_summary(scan) | {"run": f"results/scans/{name}"}
    (target / "summary.json").write_text(json.dumps(summary, indent=1))
    trials = pd.read_parquet(scan / "trials.parquet")
    metric_columns = trials.filter(regex="^(val_|test_|threshold)").columns
    trials.astype(dict.fromkeys(metric_columns, "float32")).to_parquet(
        target / "trials.parquet", compression="zstd"
    )


if __name__ == "__main__":
    store_scan(Path(sys.argv[1]), sys.argv[2])
