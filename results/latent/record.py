"""Record the benchmark's scans: python -m results.latent.record. Stored ones are skipped."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import raysearch
from benchmarks.cache import create_cache_directory
from benchmarks.record_scans import store_scan, use_one_core
from raysearch.data import Dataset
from results.detectors.experiments import FLOW_SETS, TABULAR_SETS, Experiment, remove_attacks

SCAN_DIRECTORY = Path(__file__).with_name("scans")
SEED_COUNT = 12
WIDTHS = [32, 64, 128]
LARGE_SETS = ("NSL-KDD", "UNSW-NB15", "N-BaIoT")
"""Scanned at the default width alone, because they take as long as all other sets together."""
WIDE_TABULAR_SETS = ("cardio", "fault", "letter", "optdigits", "waveform")
"""Those with at least 20 inputs."""


class ScanSpec(NamedTuple):
    data: str
    kind: str
    """`ae`, `unlabelled` (an autoencoder without attack rows) or `icvae-dnn`."""

    @property
    def name(self) -> str:
        return f"{self.data.lower()}-{self.kind}"

    def load_dataset(self, seed: int = 0) -> Dataset:
        data = self.data.replace("NSL-KDD", "NSL-KDD 20%")
        dataset = Experiment(self.kind, data, seed).load_dataset()
        return remove_attacks(dataset) if self.kind == "unlabelled" else dataset

    @property
    def model(self) -> str:
        return self.kind.replace("unlabelled", "ae")


def iter_scan_specs() -> Iterator[ScanSpec]:
    yield from (ScanSpec(data, "ae") for data in (*TABULAR_SETS, *reversed(FLOW_SETS)))
    yield from (ScanSpec(data, "unlabelled") for data in (*WIDE_TABULAR_SETS, *FLOW_SETS))
    yield from (ScanSpec(data, "icvae-dnn") for data in FLOW_SETS)


def run_scan(spec: ScanSpec, output_directory: Path) -> raysearch.Result:
    return raysearch.scan(
        spec.load_dataset(),
        model=spec.model,
        width=WIDTHS if spec.kind == "ae" and spec.data not in LARGE_SETS else None,
        seeds=SEED_COUNT,
        out=output_directory,
        quiet=True,
        cpus=1,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/latent-scans"))
    work_directory = create_cache_directory(parser.parse_args().work, __file__)
    use_one_core()
    for spec in iter_scan_specs():
        if not (target := SCAN_DIRECTORY / spec.name).exists():
            result = run_scan(spec, work_directory / spec.name)
            store_scan(result, target, "results.latent.record")
            print(f"{spec.name}: {result.summary['cost']['seconds']:.0f} s", flush=True)


if __name__ == "__main__":
    main()
