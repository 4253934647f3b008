"""The command line. Its options are the fields of raysearch.options."""

import json
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from importlib.metadata import version
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from raysearch import api, imports
from raysearch.errors import InputError, Interrupted, RunError
from raysearch.formatting import replace_unprintable
from raysearch.options import (
    PYTHON_ONLY_OPTIONS,
    REPEATABLE_OPTIONS,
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
)
from raysearch.process_state import discard_output
from raysearch.terminal.summary import (
    print_trimmed,
    render_calibration,
    render_comparison,
    render_predictions,
    render_run,
)

app = typer.Typer(
    help="Hyperparameter search for network intrusion detectors.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DATA_HELP = "A known data set such as nsl-kdd, files, a directory, or demo (generated; default)."
DataArgument = Annotated[list[str] | None, typer.Argument(metavar="[DATA]...", help=DATA_HELP)]
DetectorArgument = Annotated[Path, typer.Argument(help="A run, or a detector's directory.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print only the summary, as JSON.")]

EXIT_CODES = {InputError: 2, RunError: 1, Interrupted: 130}
# The command-line types of the options for which the API also accepts other types.
CLI_TYPES: dict[str, Any] = dict.fromkeys(("space", "time", "sampler", "pruner"), str)
CLI_TYPES |= dict.fromkeys(("test", *REPEATABLE_OPTIONS), list[str])
CLI_TYPES |= dict.fromkeys(("out", "figures", "tables", "data_dir"), Path)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"raysearch {version('raysearch')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Declare the options that precede a command."""


def _register_command(options_type: type[Options]) -> Callable[[Callable], Callable]:
    """Register a command whose `**options` are the fields of `options_type`."""

    def register(command: Callable) -> Callable:
        *parameters, _ = Signature.from_callable(command).parameters.values()
        for name, description in options_type.describe_fields().items():
            if name in PYTHON_ONLY_OPTIONS:
                continue
            field = options_type.model_fields[name]
            option_type = CLI_TYPES[name] | None if name in CLI_TYPES else field.annotation
            flag = typer.Option(f"--{name.replace('_', '-')}", help=description)
            default = None if name in CLI_TYPES else field.default
            default = Parameter.empty if field.is_required() else default
            parameter = Parameter(name, Parameter.KEYWORD_ONLY, default=default)
            parameters.append(parameter.replace(annotation=Annotated[option_type, flag]))

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            try:
                command(**arguments)
            except (InputError, RunError, Interrupted) as error:
                _print_error(str(error))
                raise typer.Exit(EXIT_CODES[type(error)]) from None

        run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return app.command()(run_command)

    return register


@_register_command(SearchOptions)
def search(data: DataArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Find the best configuration, and export its detector."""
    _print_summary(api.search(_to_source(data), **options).summary, render_run, as_json)


@_register_command(RunOptions)
def scan(data: DataArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Train every configuration with every seed."""
    _print_summary(api.scan(_to_source(data), **options).summary, render_run, as_json)


@_register_command(LatentOptions)
def latent(data: DataArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Find the best latent size without a full scan."""
    _print_summary(api.latent(_to_source(data), **options).summary, render_run, as_json)


@_register_command(CompareOptions)
def compare(
    scans: Annotated[list[Path], typer.Argument(help="The run directories of finished scans.")],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Replay search strategies against stored scans."""
    _print_summary(api.compare(scans, **options).summary, render_comparison, as_json)


@_register_command(PredictOptions)
def predict(
    run: DetectorArgument,
    files: Annotated[list[str], typer.Argument(help="The rows to score, or - for standard input.")],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Score rows with a run's detector."""
    parsed, exit_code = PredictOptions.from_keywords(options), 0
    stream = api.stream_predictions(run, _to_source(files), parsed, _print_error)
    try:
        if stream.is_live:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        if parsed.out:
            stream.write_path(parsed.out, parsed.format)
        elif as_json:
            deque(stream.iter_scores(), maxlen=0)
        else:
            stream.write_file(sys.stdout.buffer, parsed.format or "csv")
    except KeyboardInterrupt:
        if not stream.is_live:
            raise
        exit_code = EXIT_CODES[Interrupted]
    except (BrokenPipeError, InputError) as error:
        if not isinstance(error.__cause__ or error, BrokenPipeError):
            raise
        return discard_output(sys.stdout.fileno())  # The reader has all the rows that it needs.
    _print_summary(stream.stats.to_dict(), render_predictions, as_json, stderr=not parsed.out)
    raise typer.Exit(exit_code)


@_register_command(CalibrateOptions)
def calibrate(
    run: DetectorArgument,
    files: Annotated[list[str], typer.Argument(help="Normal traffic, or - for standard input.")],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Copy a detector, with its threshold set on new normal traffic."""
    parsed = CalibrateOptions.from_keywords(options)
    summary = api.save_calibrated_detector(run, _to_source(files), parsed, _print_error)
    _print_summary(summary, render_calibration, as_json)


@_register_command(ExportOptions)
def export(run: DetectorArgument, **options: Any) -> None:
    """Write a detector as one ONNX graph."""
    print(replace_unprintable(str(api.export(run, **options))))


@_register_command(ReportOptions)
def report(
    runs: Annotated[
        list[Path], typer.Argument(help="A run, finished or not; a comparison; or several runs.")
    ],
    **options: Any,
) -> None:
    """Rebuild a run's report or compare several runs, and save the figures and tables."""
    print(replace_unprintable(str(api.report(runs, **options))))


@_register_command(InspectOptions)
def inspect(data: DataArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Show how the data would be read, without training."""
    from raysearch.terminal.data_report import render_data_report

    report = api.inspect(_to_source(data), **options)
    _print_summary(report.model_dump(mode="json"), lambda _: render_data_report(report), as_json)


def _to_source(data: Sequence[str] | None) -> str | Sequence[str]:
    return "demo" if not data else data[0] if len(data) == 1 else data


def _print_error(message: str) -> None:
    with suppress(BrokenPipeError):
        print(*map(replace_unprintable, message.split("\n")), sep="\n", file=sys.stderr)


def _print_summary(summary: dict, render: Callable, as_json: bool, stderr: bool = False) -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        console = Console(stderr=stderr, width=None if sys.stdout.isatty() else 100)
        print_trimmed(console, render(summary))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, and exit the process with its status.

    Args:
        arguments: The command and its options. Default: `sys.argv[1:]`.

    Example:
        >>> main(["search", "flows.csv", "--trials", "16"])
    """
    if sys.stderr is None:  # It was closed, so the next file to be opened would take its place.
        discard_output(2)
        sys.stderr = os.fdopen(2, "w")
    if arguments is None:
        imports.mark_command_line()
    app(arguments, prog_name="raysearch")
