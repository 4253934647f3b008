"""Every command, for both models, on generated flows of three shapes: python -m benchmarks.verbs.

The command line gets a CSV file and a fresh process each time. The Python API gets a DataFrame,
and one process for all commands, as in a notebook. Lines are printed as they are measured.

The exit status is 1 if a case is slower than a peer at equal work, or if its time or peak memory
on the long input is over 11 times that on a tenth of the rows.
"""

import argparse
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import yaml

from benchmarks.generated import generate_csv
from benchmarks.measure import Measurement, measure_command, measure_process_tree

MODELS = ("ae", "icvae-dnn")
EPOCH_ROWS = {"ae": None, "icvae-dnn": 500_000}
PYTHON_ONLY = ("embed", "DetectorSearch")
COMMANDS = ("inspect", "scan", "search", "latent", "predict", "calibrate", "export", "compare")
COMMANDS += ("report", *PYTHON_ONLY)
MEASURED_ONCE = ("inspect", "compare", "DetectorSearch")
"""The model affects these only through the other commands, so they run with `ae` alone."""
TRIAL_COUNT = 4
ROW_FACTOR, MAX_GROWTH = 10, 11


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    width: int
    batch_size: int
    epochs: int

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.columns:,}"

    def build_space(self, model: str) -> dict[str, Any]:
        """Two latent sizes and two seeds."""
        parameters = {"width": self.width, "score": ["mse", "whitened"]}
        if model != "ae":
            parameters = {"hidden": f"{self.width}-{self.width // 2}", "icvae_epochs": self.epochs}
        parameters |= {"latent": [self.width // 8, self.width // 4], "batch_size": self.batch_size}
        budget = {"epochs": self.epochs, "seeds": 2, "epoch_rows": EPOCH_ROWS[model]}
        return {"model": model, **budget, "parameters": parameters}


SHAPES = {
    "small": Shape(2000, 10, width=16, batch_size=64, epochs=9),
    "wide": Shape(10_000, 1000, width=512, batch_size=256, epochs=2),
    "long": Shape(2_000_000, 40, width=64, batch_size=4096, epochs=1),
}


def build_call(
    command: str, data: Any, directory: Path, interface: str
) -> tuple[list[Any], dict[str, Any]]:
    """Return the command's arguments and options. The commands after `latent` read the scan."""
    scan, out = directory / f"{interface}-scan", directory / f"{interface}-{command}"
    training = {"space": directory / "space.yaml", "quiet": True, "out": out}
    return {
        "inspect": ([data], {}),
        "scan": ([data], training),
        "search": ([data], training | {"trials": TRIAL_COUNT, "seeds": 1}),
        "latent": ([data], training | {"trials": TRIAL_COUNT}),
        "predict": ([scan, data], {"out": directory / "predictions.csv"}),
        "calibrate": ([scan, data], {"max_fpr": 0.01, "out": out}),
        "export": ([scan], {"out": out.with_suffix(".onnx")}),
        "compare": ([scan], {"repeats": 2, "out": out}),
        "report": ([scan], {}),
    }[command]


def call_api(command: str, flows: Any, directory: Path) -> None:
    import raysearch

    if command == "embed":
        raysearch.Detector.load(directory / "api-scan").embed(flows)
    elif command == "DetectorSearch":
        options = build_call("search", flows, directory, "estimator")[1]
        x, y = flows.drop(columns="label"), flows["label"] != "BENIGN"
        raysearch.DetectorSearch(**options).fit(x, y).decision_function(x)
    else:
        arguments, options = build_call(command, flows, directory, "api")
        getattr(raysearch, command)(*arguments, **options)


def measure_cli(command: str, path: Path, directory: Path) -> Measurement:
    cli_arguments, options = build_call(command, path, directory, "cli")
    for name, value in options.items():
        cli_arguments.append(f"--{name.replace('_', '-')}" + f"={value}" * (value is not True))
    return measure_command(sys.executable, "-m", "raysearch", command, *cli_arguments)


def measure_api(commands: list[str], path: Path, directory: Path) -> dict[str, Measurement]:
    import pandas as pd

    flows, measured = pd.read_csv(path, engine="pyarrow"), {}
    for command in commands:
        with measure_process_tree(os.getpid()) as measured[command]:
            call_api(command, flows, directory)
    return measured


def measure_peers(command: str, model: str, path: Path, directory: Path) -> dict[str, Measurement]:
    """Stock Ray Tune's search ends with raysearch's baselines, so that the work is equal."""
    space, model_path = directory / "space.yaml", directory / "pyod.pickle"
    tune = {"scan": [path, space], "search": [path, space, "--trials", TRIAL_COUNT, "--baselines"]}
    pyod = {
        "scan": [path, space, model_path],
        "predict": [model_path, path, directory / "predictions.csv"],
    }
    return {
        name: measure_command(sys.executable, "-m", f"benchmarks.peers.{name}", command, *arguments)
        for name, jobs in {"tune": tune, "pyod": pyod if model == "ae" else {}}.items()
        if (arguments := jobs.get(command))
    }


def format_cell(result: Measurement | None) -> str:
    if not result:
        return ""
    cell = f"{result.seconds:.1f} s"
    if match := re.search(r'"baseline_seconds": ([\d.]+)', result.output):
        cell = f"{result.seconds - float(match[1]):.1f} + {float(match[1]):.1f} s"
    return cell + f", {result.peak_mb / 1024:.1f} GB" * bool(result.peak_mb)


def prepare_case(shape: Shape, model: str, files: Path, root: Path) -> tuple[Path, Path]:
    """Return the input file under `files`, and a new directory under `root` with the space."""
    (directory := root / f"{shape.rows}x{shape.columns}" / model).mkdir(parents=True)
    (directory / "space.yaml").write_text(yaml.safe_dump(shape.build_space(model)))
    return generate_csv(files, shape.rows, shape.columns), directory


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure_case(
    shape: Shape, model: str, commands: list[str], files: Path, root: Path
) -> list[str]:
    """Print a row for each command, and return the failures."""
    paths, failures = prepare_case(shape, model, files, root), []
    with ProcessPoolExecutor(1, get_context("spawn")) as notebook:
        api = notebook.submit(measure_api, commands, *paths).result()
    tenth = replace(shape, rows=shape.rows // ROW_FACTOR)
    tenth_paths = prepare_case(tenth, model, files, root) if shape == SHAPES["long"] else None
    for command in commands:
        cli, growth = None if command in PYTHON_ONLY else measure_cli(command, *paths), []
        peers, name = measure_peers(command, model, *paths), f"{command} of {model} on {shape}"
        seconds = max(result.seconds for result in (cli, api[command]) if result)
        failures += [f"{name} is slower than {n}." for n in peers if peers[n].seconds < seconds]
        if cli and tenth_paths:
            small = measure_cli(command, *tenth_paths)
            growth = [cli.seconds / small.seconds, cli.peak_mb / small.peak_mb]
            failures += [f"{name} grows {factor:.1f}x." for factor in growth if factor > MAX_GROWTH]
        cells = map(format_cell, (cli, api[command], peers.get("tune"), peers.get("pyod")))
        print_row(shape, model, command, *cells, ", ".join(f"{factor:.1f}x" for factor in growth))
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in {"shapes": SHAPES, "models": MODELS, "verbs": COMMANDS}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--files", type=Path, help="keep the generated files in this directory")
    arguments, failures = parser.parse_args(), []

    print_row("Input", "Model", "Command", "CLI", "Python", "Stock Ray Tune", "PyOD", "Growth")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        for name, model in product(arguments.shapes, arguments.models):
            commands = [c for c in arguments.verbs if model == "ae" or c not in MEASURED_ONCE]
            failures += measure_case(SHAPES[name], model, commands, arguments.files or root, root)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
