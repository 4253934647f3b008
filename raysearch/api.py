"""The public functions. Each takes the options of its command, with underscores for hyphens.

Each imports its dependencies when it is called, so that `predict` never loads Ray.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysearch import imports
from raysearch.errors import InputError, emit_warnings, warn
from raysearch.execution.ray.fork_server import start_server_early
from raysearch.options import (
    CalibrateOptions,
    CompareOptions,
    ExportOptions,
    InspectOptions,
    LatentOptions,
    Options,
    PredictOptions,
    ReportOptions,
    RunOptions,
    SearchOptions,
    resolve_path,
)
from raysearch.process_state import isolate_run

if TYPE_CHECKING:
    import pandas as pd

    from raysearch.data import DataReport
    from raysearch.detector.detector import Detector
    from raysearch.detector.stream import PredictionStream
    from raysearch.result import Comparison, Result


def document_options[F: Callable](options_type: type[Options]) -> Callable[[F], F]:
    """Replace the `**options` line of a docstring by one line per field of `options_type`."""

    def decorate(function: F) -> F:
        lines = [f"{name}: {text}" for name, text in options_type.describe_fields().items()]
        function.__doc__ = (function.__doc__ or "").replace("**options", "\n    ".join(lines))
        return function

    return decorate


@document_options(SearchOptions)
@isolate_run()
@start_server_early()
def search(data: Any = "demo", **options: Any) -> Result:
    """Find the best configuration, and export its detector.

    Args:
        data: A known data set's name, a path, a list of paths, a table, an array, or (X, y).
        **options

    Returns:
        The finished run, with its `summary`, `trials`, `study`, `detector` and `figures`.

    Example:
        >>> result = raysearch.search("flows.csv", trials=16, out="runs/flows")
        >>> result.summary["best"]["config"]
    """
    parsed = SearchOptions.from_keywords(options)
    with imports.gc_paused():
        from raysearch.workflows import run as workflow
        from raysearch.workflows.search import create_search
        from raysearch.workflows.spaces import resolve_spaces

    spaces = resolve_spaces("search", parsed)
    return workflow.execute_run("search", data, parsed, spaces, partial(create_search, parsed))


@document_options(RunOptions)
@isolate_run()
@start_server_early()
def scan(data: Any = "demo", **options: Any) -> Result:
    """Train every configuration with every seed.

    Args:
        data: A known data set's name, a path, a list of paths, a table, an array, or (X, y).
        **options

    Returns:
        The finished run. Its `trials` include test metrics.

    Example:
        >>> raysearch.scan("flows.csv", width=32, seeds=4).trials.query("best")
    """
    parsed = RunOptions.from_keywords(options)
    with imports.gc_paused():
        from raysearch.tuning.strategies.grid import GridSearch
        from raysearch.workflows import run as workflow
        from raysearch.workflows.spaces import resolve_spaces

    spaces = resolve_spaces("scan", parsed)
    return workflow.execute_run("scan", data, parsed, spaces, lambda space, _: GridSearch(space))


@document_options(LatentOptions)
@isolate_run()
@start_server_early()
def latent(data: Any = "demo", **options: Any) -> Result:
    """Find the best latent size without a full scan.

    Args:
        data: A known data set's name, a path, a list of paths, a table, an array, or (X, y).
        **options

    Returns:
        The finished run. `summary["latent"]` has the best size and its ties.

    Example:
        >>> raysearch.latent("flows.csv").summary["latent"]["size"]
    """
    parsed = LatentOptions.from_keywords(options)
    with imports.gc_paused():
        from raysearch.tuning.strategies.latent_size import LatentSizeSearch
        from raysearch.workflows import run as workflow
        from raysearch.workflows.spaces import resolve_spaces

    spaces = resolve_spaces("latent", parsed)
    create_search = partial(LatentSizeSearch.from_budget, trials_per_structure=parsed.trials)
    return workflow.execute_run("latent", data, parsed, spaces, lambda s, _: create_search(s))


@document_options(CompareOptions)
@isolate_run()
def compare(scan: str | os.PathLike | Sequence[str | os.PathLike], **options: Any) -> Comparison:
    """Replay search strategies against stored scans, without training.

    Args:
        scan: The directory of a finished scan with at least two seeds, its `Result`, or a list.
        **options

    Returns:
        The comparison, with its `summary`, `table` and `figures`.

    Example:
        >>> raysearch.compare("runs/scan", repeats=20).table
    """
    parsed = CompareOptions.from_keywords(options)
    with imports.gc_paused():
        from raysearch.workflows.compare import run_comparison

    return run_comparison(_resolve_paths("scan", scan), parsed)


@document_options(PredictOptions)
def predict(run: str | os.PathLike, data: Any, **options: Any) -> pd.DataFrame | dict[str, Any]:
    """Score rows with a run's detector.

    Args:
        run: A run directory, its `detector` directory, or a `Result`.
        data: A path, a list of paths, a table, an array, or "-" for standard input.
        **options

    Returns:
        One row per input row, with a DataFrame's index, and the summary in `attrs`. With `out`,
        the rows are streamed to that file, and the summary is returned.

    Example:
        >>> raysearch.predict("runs/flows", "new-flows.csv")["attack"].sum()
    """
    parsed = PredictOptions.from_keywords(options)
    if parsed.format and not parsed.out:
        raise InputError(f"format is {parsed.format!r}, but no file is written. Pass out too.")
    stream = stream_predictions(run, data, parsed)
    if not parsed.out:
        return stream.to_frame()
    stream.write_path(parsed.out, parsed.format)
    return emit_warnings(stream.stats.to_dict())


def stream_predictions(
    run: str | os.PathLike, data: Any, options: PredictOptions, notify: Callable = warn
) -> PredictionStream:
    """Load the detector of `run` and apply it to `data`, for `predict` and its command."""
    detector = _load_detector(run, data, [options.out] if options.out else [])
    from raysearch.detector.stream import PredictionStream

    detector = detector.with_max_fpr(options.max_fpr)
    return PredictionStream(detector, data, options, options.alerts_only, notify)


@document_options(CalibrateOptions)
def calibrate(run: str | os.PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """Save a copy of a detector, with its threshold set on new normal traffic.

    Args:
        run: A run directory, a detector's directory, or a `Result`.
        data: A path, a list of paths, a table or an array. With labels, its normal rows are used.
        **options

    Returns:
        The summary, with the threshold and the rates `before` and `after`.

    Example:
        >>> raysearch.calibrate("runs/flows", "this-week.csv", max_fpr=0.01, out="this-week")
    """
    return emit_warnings(
        save_calibrated_detector(run, data, CalibrateOptions.from_keywords(options))
    )


def save_calibrated_detector(
    run: str | os.PathLike, data: Any, options: CalibrateOptions, notify: Callable = warn
) -> dict[str, Any]:
    """Return the summary, for `calibrate` and its command."""
    from raysearch.storage.overwrite_check import is_run_directory

    out = options.out
    run_directory = out.parent if out.name == "detector" else out
    if (out / "detector").is_dir() or is_run_directory(run_directory):
        raise InputError(f"--out is {out}, which belongs to a run. Choose a new directory.")
    detector = _load_detector(run, data, [out / "detector.json", out / "weights.safetensors"])
    from raysearch.detector.threshold_calibration import calibrate_threshold

    detector, summary = calibrate_threshold(detector, data, options, notify)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {out}: {error.strerror}. Choose another --out.") from None
    detector.save(out)
    return {"detector": str(out), **summary}


@document_options(ExportOptions)
def export(run: str | os.PathLike, **options: Any) -> Path:
    """Write a detector as one ONNX graph: its encoding, its models and its threshold.

    Args:
        run: A run directory, a detector's directory, or a `Result`.
        **options

    Returns:
        The path of the file.

    Example:
        >>> raysearch.export("runs/flows", out="detector.onnx")
    """
    out = ExportOptions.from_keywords(options).out
    if not find_spec("onnx"):
        raise InputError("export needs the onnx extra. Install it with: pip install onnx")
    detector = _load_detector(run, None, [out])
    from raysearch.detector.onnx_export.model import write_model

    write_model(detector, out)
    return out


def _load_detector(run: str | os.PathLike, data: Any, outputs: list[Path]) -> Detector:
    """Also refuse `outputs` that would replace a file of `run` or `data`."""
    with imports.gc_paused():
        from raysearch.data.streaming import is_standard_input
        from raysearch.detector.detector import Detector
        from raysearch.storage import overwrite_check

    run = resolve_path(run)
    if outputs:
        inputs = overwrite_check.iter_source_files(
            "/dev/stdin" if is_standard_input(data) else data
        )
        overwrite_check.check_no_overwrite(outputs, [*inputs, *overwrite_check.list_run_files(run)])
    return Detector.load(run)


@document_options(ReportOptions)
def report(run: str | os.PathLike | Sequence[str | os.PathLike], **options: Any) -> Path:
    """Rebuild the report of a run, finished or not, or of a comparison; or compare several runs.

    Args:
        run: The directory of the run or the comparison, a `Result`, or a list of finished runs.
        **options

    Returns:
        The path of the HTML file.

    Example:
        >>> raysearch.report("runs/flows", figures="figures")
    """
    parsed = ReportOptions.from_keywords(options)
    with imports.gc_paused():
        from raysearch.reporting.page import write_report

    return write_report(_resolve_paths("run", run), parsed.out, parsed.figures, parsed.tables)


def _resolve_paths(name: str, value: str | os.PathLike | Sequence[str | os.PathLike]) -> list[Path]:
    if not (paths := [value] if isinstance(value, str | os.PathLike) else list(value)):
        raise InputError(f"{name} is an empty list. Pass one {name}, or several to compare.")
    return [*map(resolve_path, paths)]


@document_options(InspectOptions)
def inspect(data: Any, **options: Any) -> DataReport:
    """Show how the data would be read, without training.

    Args:
        data: A known data set's name, a path, a list of paths, a table, an array, or (X, y).
        **options

    Returns:
        Each column's role, the split, the row counts by class, and the repairs.

    Example:
        >>> raysearch.inspect("flows.csv").class_counts
    """
    parsed = InspectOptions.from_keywords(options)
    with imports.gc_paused():
        from raysearch.data import load_dataset

    return load_dataset(data, parsed, parsed.seed).report
