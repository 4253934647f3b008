"""The same scan on one core and on several: python -m benchmarks.scaling. Linux only.

The whole command is pinned to its cores and timed, including Ray's start and the driver's work.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="nsl-kdd")
    parser.add_argument("--space", default=Path(__file__).with_name("latent-scan.yaml"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()

    cores, seconds = sorted(os.sched_getaffinity(0)), []
    print("| Cores | Seconds | Speed |\n|--:|--:|--:|")
    for count in arguments.cores:
        os.sched_setaffinity(0, cores[:count])
        with tempfile.TemporaryDirectory() as output_directory:
            command = [sys.executable, "-m", "raysearch", "scan", arguments.data, "--quiet"]
            options = ["--space", arguments.space, "--seeds", arguments.seeds, "--cpus", count]
            seconds.append(measure_command(*command, *options, "--out", output_directory).seconds)
        print(f"| {count} | {seconds[-1]:.0f} | {seconds[0] / seconds[-1]:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
