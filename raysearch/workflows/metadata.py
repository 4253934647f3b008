"""Describe a call for run.json: its settings, its data and the equivalent command line."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from raysearch.options import PYTHON_ONLY_OPTIONS, RunOptions
from raysearch.problem import Problem
from raysearch.storage.run_metadata import Command, DataMetadata, RunMetadata


def build_metadata(
    command: Command, data: Any, options: RunOptions, problems: Mapping[str, Problem]
) -> RunMetadata:
    problem, *others = problems.values()
    dataset = problem.dataset
    return RunMetadata(
        command_name=command,
        command=_format_command_line(command, data, options),
        settings={
            name: _convert_to_json(value)
            for name, value in options
            if name not in ("out", *PYTHON_ONLY_OPTIONS)
        },
        space=problem.space.model_dump(mode="json"),
        other_spaces=[other.space.model_dump(mode="json") for other in others],
        data=DataMetadata(
            name=dataset.name,
            generated=dataset.generated,
            labelled=problem.labelled,
            fingerprint=dataset.fingerprint,
            report=dataset.report,
            roles=dataset.roles,
        ),
        precision=options.precision,
    )


def _format_command_line(command: Command, data: Any, options: RunOptions) -> str:
    """Return the equivalent command line, without `--out`."""
    sources = _convert_to_json(data)
    arguments = ["raysearch", command, *(sources if isinstance(sources, list) else [sources])]
    for name, raw_value in options:
        value = _convert_to_json(raw_value)
        default = _convert_to_json(type(options).model_fields[name].default)
        if name not in ("out", "quiet", *PYTHON_ONLY_OPTIONS) and value != default:
            for item in value if isinstance(value, list) else [value]:
                arguments += [f"--{name.replace('_', '-')}", str(item)]
    return shlex.join(arguments)


def _convert_to_json(value: Any) -> Any:
    """In-memory data and spaces become placeholders, and samplers and pruners their class names."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseSampler | BasePruner):
        return type(value).__name__
    return "SPACE" if isinstance(value, Mapping) else "DATA"
