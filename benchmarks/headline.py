"""The same scan on stock Ray Tune and on raysearch: python -m benchmarks.headline.

The two alternate, so that a slow period of the host affects both runs of a pair. Each pair is
printed as it is measured. The table has the median of each column, the pairs' ratios included.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.measure import Measurement, measure_command
from raysearch.engine.device import supports_bf16

PEER = "stock Ray Tune"


def measure_peer(data: str, space: Path) -> dict[str, float]:
    measurement = measure_command(
        sys.executable, "-m", "benchmarks.peers.tune", "scan", data, space
    )
    trials = pd.DataFrame(json.loads(measurement.output.splitlines()[-1])["trials"])
    return summarize_run(measurement, trials["mcc"], trials["test_auc"])


def measure_raysearch(data: str, space: Path, precision: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output_directory:
        options = ["--space", space, "--precision", precision, "--out", output_directory]
        measurement = measure_command(sys.executable, "-m", "raysearch", "scan", data, *options)
        trials = pd.read_parquet(Path(output_directory, "trials.parquet")).query("best")
    return summarize_run(measurement, trials["val_mcc"], trials["test_auc"])


def summarize_run(measurement: Measurement, mcc: pd.Series, auc: pd.Series) -> dict[str, float]:
    cost = {"seconds": measurement.seconds, "peak_mb": measurement.peak_mb}
    return cost | {"mcc": mcc.mean(), "auc": auc.mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="nsl-kdd")
    parser.add_argument("--space", type=Path, default=Path(__file__).with_name("latent-scan.yaml"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error(f"--repeats is {arguments.repeats}, but it must be at least 1")

    runs = []
    for repeat in range(1, arguments.repeats + 1):
        peer = measure_peer(arguments.data, arguments.space)
        runs.append({"name": PEER, "speed": 1, **peer})
        for precision in ("bf16", "fp32") if supports_bf16("cpu") else ("fp32",):
            run = measure_raysearch(arguments.data, arguments.space, precision)
            name, speed = f"raysearch, {precision}", peer["seconds"] / run["seconds"]
            runs.append({"name": name, "speed": speed, **run})
            times = f"{PEER} {peer['seconds']:.1f} s; {name} {run['seconds']:.1f} s"
            print(f"Pair {repeat}: {times}; {speed:.2f}x", flush=True)

    print("\n| | Seconds | Speed | Peak MB | Mean validation MCC | Mean test AUC |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, row in pd.DataFrame(runs).groupby("name", sort=False).median().iterrows():
        timing = f"{row.seconds:.0f} | {row.speed:.1f}x | {row.peak_mb:.0f}"
        print(f"| {name} | {timing} | {row.mcc:.3f} | {row.auc:.3f} |")


if __name__ == "__main__":
    main()
