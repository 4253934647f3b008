"""Run the experiments, and write results/detectors.md: python -m results.detectors.

Records are cached under `--work`, so a second call resumes, and several calls share the work.
"""

import argparse
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from benchmarks.cache import create_cache_directory
from results.detectors.experiments import Experiment, iter_experiments, run_experiment
from results.detectors.table import format_page


def get_record_path(experiment: Experiment, directory: Path) -> Path:
    return directory / ("-".join(map(str, experiment)) + ".json")


def run_missing_experiments(experiments: Iterable[Experiment], directory: Path) -> None:
    for experiment in experiments:
        path = get_record_path(experiment, directory)
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            if not path.exists():
                record = run_experiment(experiment, experiment.load_dataset(), path.with_suffix(""))
                path.write_text(json.dumps(experiment._asdict() | record))
                shutil.rmtree(path.with_suffix(""), ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/detectors"))
    parser.add_argument("--seeds", type=int, default=3, help="0 only writes the page")
    arguments = parser.parse_args()
    directory = create_cache_directory(arguments.work, "results/detectors/experiments.py")
    with threadpool_limits(1):
        for seed in range(arguments.seeds):
            run_missing_experiments(iter_experiments(seed), directory)
    records = [json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))]
    Path(__file__).parents[1].joinpath("detectors.md").write_text(format_page(records))


if __name__ == "__main__":
    main()
