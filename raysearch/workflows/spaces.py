"""Select a run's model families, and the space of each."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raysearch.errors import InputError, did_you_mean, warn
from raysearch.families import AUTO, FAMILIES
from raysearch.models.gaussian import MAX_INPUTS
from raysearch.options import RunOptions, resolve_path
from raysearch.storage.overwrite_check import is_run_directory
from raysearch.storage.run_metadata import Command, RunMetadata, read_metadata
from raysearch.storage.summary import RunSummary
from raysearch.tuning.space import Range, Space
from raysearch.tuning.space_loader import list_bundled_spaces, load_space

SPACE_OPTIONS = {"objective", "max_fpr", "epochs", "seeds", "folds"}
AUTO_SPACES = ("ae", "icvae-dnn-auto")


def resolve_spaces(command: Command, options: RunOptions) -> list[Space]:
    """Load each family's space with the options that override it, the autoencoder's first.

    An existing run's stored spaces replace the bundled ones, which change between versions.
    """
    _check_model(command, options.model)
    overrides = options.model_dump(include=SPACE_OPTIONS, exclude_none=True)
    structure = options.model_dump(include={"depth", "width"}, exclude_none=True)
    stored = _read_stored_metadata(command, options)
    stored_spaces = stored.spaces if stored else {}
    sources: list[Any] = [options.space]
    is_path = isinstance(options.space, str | os.PathLike)
    if not options.space:
        models = _select_models(command, options, list(stored_spaces))
        suffix = "" if command == "search" else "-latent"
        names = AUTO_SPACES if len(models) > 1 else [models[0] + suffix]
        sources = [stored_spaces.get(m, name) for m, name in zip(models, names, strict=True)]
        if structure and sources == ["ae"]:  # A narrow structure may allow no size in its range.
            structure["latent"] = dict(load_space("ae").parameters["latent"]) | {"low": 1}
        if len(models) > 1 and overrides.get("objective") == "class_mcc":
            return [
                load_space(sources[0], structure, **overrides | {"objective": "mcc"}),
                load_space(sources[1], structure, **overrides),
            ]
    elif stored and options.space == stored.settings.get("space") in list_bundled_spaces():
        sources = [stored.space]
    elif is_path and is_run_directory(path := resolve_path(options.space)):
        sources = [_read_best_recipe(path, command, options.model)]
    spaces = [load_space(source, structure, **overrides) for source in sources]
    if command == "latent" and "latent" not in spaces[0].varied_parameters:
        spaces = [load_space(sources[0], structure | {"latent": "auto"}, **overrides)]
    if options.model not in (None, AUTO, spaces[0].model):
        raise InputError(f"--model is {options.model}, but the space is for {spaces[0].model}.")
    for name, values in {} if stored else spaces[0].parameters.items():
        if isinstance(values, Range) and values.ignores_explicit_log:
            warn(f"{name} has log: true, but it starts at 0, so it is sampled on a linear scale.")
    return spaces


def _read_best_recipe(path: Path, command: Command, model: str | None) -> dict[str, Any]:
    """Return the space of the run at `path`, with its best configuration at every latent size."""
    if command == "search":
        raise InputError(f"--space is the run {path}, which only latent and scan accept.")
    families = RunSummary.read(path).families
    if (model := model or next(iter(families))) not in families:
        raise InputError(f"--model is {model}, but {path} has only {' and '.join(families)}.")
    space = read_metadata(path).spaces[model]
    keys = {key: space[key] for key in space.keys() - {"exclude", "initial", "ensemble_size"}}
    return keys | {"parameters": families[model].best.config | {"latent": "auto"}}


def drop_cubic_scores(space: Space, input_count: int) -> Space:
    """Remove `whitened` from a default space for wide data, where its fit would dominate a run."""
    if input_count <= MAX_INPUTS or "score" not in space.parameters:
        return space
    choices = [tuple(n for n in names if n != "whitened") for names in space.get_values("score")]
    return space.model_copy(update={"parameters": space.parameters | {"score": choices}})


def _check_model(command: Command, model: str | None) -> None:
    if model == AUTO and command != "search":
        raise InputError(f"--model is auto, but {command} takes {' or '.join(FAMILIES)}.")
    if model and model not in (AUTO, *FAMILIES):
        raise InputError(f"There is no model {model!r}. {did_you_mean(model, [AUTO, *FAMILIES])}")


def _read_stored_metadata(command: Command, options: RunOptions) -> RunMetadata | None:
    if not options.out or not is_run_directory(options.out):
        return None
    return stored if (stored := read_metadata(options.out)).command_name == command else None


def _select_models(command: Command, options: RunOptions, stored: Sequence[str]) -> Sequence[str]:
    if options.model not in (None, AUTO):
        return [options.model]
    if options.depth or options.width:
        return ["ae"]
    if stored and not options.model:
        return stored
    return list(FAMILIES) if command == "search" else ["ae"]
