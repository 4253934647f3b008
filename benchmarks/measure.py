"""Wall time and peak memory of a whole process tree."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

SAMPLE_SECONDS = 0.25


@dataclass
class Measurement:
    seconds: float = 0
    peak_mb: float = 0
    """Proportional set size, summed over the tree, so that shared pages count once."""
    output: str = ""


def measure_command(*command: object) -> Measurement:
    """Run `command` to completion."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(list(map(str, command)), **pipes) as process,
        measure_process_tree(process.pid) as measurement,
    ):
        measurement.output, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{process.args} failed:\n{stderr}")
    return measurement


@contextmanager
def measure_process_tree(pid: int) -> Iterator[Measurement]:
    """Yield a measurement of the tree under `pid`, which is complete when the block ends."""
    measurement, stop, started = Measurement(), threading.Event(), time.perf_counter()

    def sample_memory() -> None:
        peak_rss = 0.0
        while not stop.wait(SAMPLE_SECONDS):
            with suppress(psutil.Error):
                tree = [root := psutil.Process(pid), *root.children(recursive=True)]
                # Proportional sizes are slow to read, so they are read only at a new high.
                if (rss := sum(p.memory_info().rss for p in tree)) > 1.05 * peak_rss:
                    pss = sum(p.memory_full_info().pss for p in tree)
                    peak_rss, measurement.peak_mb = rss, max(measurement.peak_mb, pss / 2**20)

    (thread := threading.Thread(target=sample_memory)).start()
    try:
        yield measurement
    finally:
        measurement.seconds = time.perf_counter() - started
        stop.set()
        thread.join()
