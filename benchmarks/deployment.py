"""`predict` from a file and in a pipe, on generated flows: python -m benchmarks.deployment.

Every measurement is of a fresh process. Lines are printed as they are measured.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

import raysearch
from benchmarks.cache import create_cache_directory
from benchmarks.generated import generate_csv
from benchmarks.measure import measure_command
from benchmarks.verbs import SHAPES

SHAPE = SHAPES["long"]
TRAIN_ROWS, BLOCK_ROWS, STREAM_ROWS, LATENCY_ROWS = 20_000, 100_000, 10_000_000, 50
COMMAND = sys.executable, "-m", "raysearch", "predict"
PYOD = sys.executable, "-m", "benchmarks.peers.pyod"


def measure_file(directory: Path, repeats: int) -> None:
    """Alternate between one autoencoder and PyOD's, which has the same layers."""
    train, model = generate_csv(directory, TRAIN_ROWS, SHAPE.columns), directory / "pyod.pickle"
    if not model.exists():
        measure_command(*PYOD, "scan", train, directory / "space.yaml", model)
    path, output_path = generate_csv(directory, SHAPE.rows, SHAPE.columns), directory / "out.csv"
    for _ in range(repeats):
        seconds = measure_command(*COMMAND, directory / "run", path, "--out", output_path).seconds
        peer_seconds = measure_command(*PYOD, "predict", model, path, output_path).seconds
        print(f"{SHAPE}: {seconds:.2f} s; PyOD {peer_seconds:.2f} s; {peer_seconds / seconds:.1f}x")


def measure_latency(directory: Path, _: int) -> None:
    """Write one line at a time, and wait for its output. The first includes the start-up."""
    header, *lines = (
        generate_csv(directory, TRAIN_ROWS, SHAPE.columns).read_bytes().splitlines(True)
    )
    command = [*COMMAND, directory / "run", "-", "--format", "jsonl"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        delays = []
        for line in [header + lines[0], *lines[1:LATENCY_ROWS]]:
            started = time.perf_counter()
            process.stdin.write(line)
            process.stdout.readline()
            delays.append(time.perf_counter() - started)
    median, slowest = statistics.median(delays[1:]), max(delays[1:])
    print(f"Latency: median {median:.2f} s, at most {slowest:.2f} s; start-up {delays[0]:.1f} s")


def measure_memory(directory: Path, _: int) -> None:
    """Pipe the same rows repeatedly, without their labels, and read the resident size."""
    lines = generate_csv(directory, BLOCK_ROWS, SHAPE.columns).read_bytes().splitlines()
    header, *rows = (line.rpartition(b",")[0] + b"\n" for line in lines)
    command = [*COMMAND, directory / "run", "-", "--format", "jsonl", "--alerts-only"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(header)
        for row_count in range(BLOCK_ROWS, STREAM_ROWS + 1, BLOCK_ROWS):
            process.stdin.writelines(rows)
            if row_count % (STREAM_ROWS // 10) == 0:
                megabytes = psutil.Process(process.pid).memory_info().rss / 2**20
                print(f"{row_count:,} rows: {megabytes:.0f} MB", flush=True)


def main() -> None:
    measurements = {"file": measure_file, "latency": measure_latency, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measurements, default=list(measurements))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--files", type=Path, help="keep the generated files in this directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = create_cache_directory(arguments.files or Path(temporary_directory), __file__)
        space = SHAPE.build_space("ae") | {"seeds": 1}
        (directory / "space.yaml").write_text(yaml.safe_dump(space))
        if not (directory / "run").exists():
            train = generate_csv(directory, TRAIN_ROWS, SHAPE.columns)
            raysearch.scan(train, space=space, out=directory / "run", quiet=True)
        for name in arguments.only:
            measurements[name](directory, arguments.repeats)


if __name__ == "__main__":
    main()
