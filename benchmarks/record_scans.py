"""Record the scans that the search benchmarks replay: python -m benchmarks.record_scans.

The data sets are files in RAYSEARCH_DATA. A scan that is already in benchmarks/scans is skipped.
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

import torch

import raysearch
from benchmarks.cache import REPOSITORY, create_cache_directory
from raysearch.execution.in_process import InProcessExecutor
from raysearch.execution.worker_info import initialize_worker
from raysearch.storage.stored_scan import StoredScan
from raysearch.workflows.run import EXECUTOR_FACTORY

SCAN_DIRECTORY = Path(__file__).with_name("scans")
SCHEDULE = {"epochs": 27, "validate_every": 3, "epoch_rows": 4096}
SHARED_PARAMETERS = {"batch_size": "auto", "score": ["mse", "whitened"]}
SPACES = {
    "size": SCHEDULE
    | {
        "seeds": 8,
        "parameters": SHARED_PARAMETERS
        | {
            "depth": 5,
            "width": [16, 32, 64, 128],
            "latent": {"low": 1, "high": 63},
            "learning_rate": 2e-3,
            "scaling": "log",
        },
    },
    "multi": SCHEDULE
    | {
        "seeds": 4,
        "parameters": SHARED_PARAMETERS
        | {
            "depth": [3, 5],
            "width": [32, 64],
            "latent": [1, 2, 4, 8, 15],
            "learning_rate": [5e-4, 2e-3, 1e-2],
            "noise": [0, 0.05, 0.2],
            "scaling": ["minmax", "log"],
        },
    },
}
DATA_SETS = {
    "multi": (
        "flows/nf-bot-iot-v2-sample",
        "flows/cicids2017-sample",
        "tabular/letter",
        "tabular/pageblocks",
    ),
    "size": ("flows/cicids2017-sample", "tabular/cardio", "tabular/annthyroid"),
}
"""By space: `size` is latent size by width, and `multi` varies six parameters."""


def read_scans(kind: str) -> dict[str, StoredScan]:
    """Return the stored scans of the space `kind`, by data set."""
    names = [Path(data).name for data in DATA_SETS[kind]]
    return {name: StoredScan.read(SCAN_DIRECTORY / f"{kind}-{name}") for name in names}


def store_scan(result: raysearch.Result, target: Path, module: str) -> None:
    """Keep what a replay reads, with metrics at four decimals. No data rows are copied."""
    metadata = json.loads((result.path / "run.json").read_text())
    metadata |= {"command": f"python -m {module}", "settings": {}}
    summary = result.summary | {"run": str(target.relative_to(REPOSITORY))}
    summary["latent"]["structures"] = summary["latent"]["structures"][:1]
    metrics = result.trials.filter(regex="^(val|stand_in)_(auc|mcc)$|^test_mcc$").columns
    names = ["trial", "seed", "epoch", "state", "role", "best", *metadata["space"]["parameters"]]
    trials = result.trials[names].join(result.trials[metrics].round(4).astype("float32"))
    target.mkdir(parents=True)
    (target / "run.json").write_text(json.dumps(metadata))
    (target / "summary.json").write_text(json.dumps(summary))
    trials.to_parquet(target / "trials.parquet", compression="zstd", compression_level=19)


def use_one_core() -> None:
    """Make later runs train in this process, with the packs of one worker."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    capacity = initialize_worker("local", 1, 2**33, 0).capacity
    EXECUTOR_FACTORY.set(partial(InProcessExecutor, capacity=capacity))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/scans"))
    work_directory = create_cache_directory(parser.parse_args().work, __file__)
    use_one_core()
    for kind, data_sets in DATA_SETS.items():
        for data in data_sets:
            if not (target := SCAN_DIRECTORY / f"{kind}-{Path(data).name}").exists():
                path = Path(os.environ["RAYSEARCH_DATA"], f"{data}.csv.gz")
                out = work_directory / target.name
                result = raysearch.scan(path, space=SPACES[kind], out=out, quiet=True, cpus=1)
                store_scan(result, target, "benchmarks.record_scans")
                print(f"{target.name}: {result.summary['cost']['seconds']:.0f} s", flush=True)


if __name__ == "__main__":
    main()
