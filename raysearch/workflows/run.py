"""One run from start to end: load the data, open the run directory, train, and finalize."""

import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from raysearch.data import Dataset, load_dataset
from raysearch.errors import InputError, Interrupted, warn
from raysearch.execution.dispatcher import Dispatcher
from raysearch.execution.executor import Executor
from raysearch.execution.ray.callbacks import check_callbacks, forward_to_callbacks
from raysearch.execution.ray.session import check_local_resources, prepare_local_workers
from raysearch.execution.ray.tuner import RayExecutor
from raysearch.execution.resources import ResourceRequest
from raysearch.imports import preload_modules
from raysearch.models.base import Config
from raysearch.options import RunOptions
from raysearch.problem import Problem
from raysearch.process_state import use_float32_default
from raysearch.reporting import REPORT_FILE_NAME, try_write_report
from raysearch.result import Result
from raysearch.storage.overwrite_check import (
    check_no_overwrite,
    is_run_directory,
    iter_source_files,
    list_run_files,
)
from raysearch.storage.run_directory import RunDirectory, create_run_directory
from raysearch.storage.run_metadata import Command, read_metadata
from raysearch.storage.summary import RunSummary
from raysearch.terminal.progress import show_progress
from raysearch.tuning.space import Space
from raysearch.tuning.strategies.multi_family import MultiFamily
from raysearch.tuning.strategies.refit import Refit
from raysearch.tuning.strategy import Strategy
from raysearch.tuning.trial import get_scored_trials
from raysearch.workflows.metadata import build_metadata
from raysearch.workflows.spaces import drop_cubic_scores

_preload = partial(preload_modules, "evaluation.finalize", "reporting.page")
_create_ray_executor = partial(RayExecutor, on_startup=_preload)
EXECUTOR_FACTORY = ContextVar[Callable[..., Executor]]("executor", default=_create_ray_executor)
"""Creates a run's executor from its problems, run directory, options and progress listener."""


@use_float32_default()
def execute_run(
    command: Command,
    data: Any,
    options: RunOptions,
    spaces: Sequence[Space],
    create_strategy: Callable[[Space, Mapping[str, Space]], Strategy],
) -> Result:
    """`create_strategy` gets one family's space, and the spaces of all the run's families."""
    started_at = time.monotonic()
    _check_options(data, options)
    uses_ray = EXECUTOR_FACTORY.get() is _create_ray_executor
    with prepare_local_workers(options.address) if uses_ray else nullcontext():
        dataset = data if isinstance(data, Dataset) else _load_dataset(data, options)
        if not options.space and not (options.out and is_run_directory(options.out)):
            spaces = [drop_cubic_scores(space, dataset.schema.input_count) for space in spaces]
        problems = _create_problems(dataset, spaces, options.seed)
        resolved = {model: problem.space for model, problem in problems.items()}
        strategies = {model: create_strategy(space, resolved) for model, space in resolved.items()}
        strategies |= {m: Refit(strategies[m], s.seeds) for m, s in resolved.items() if s.folds}
        strategy = MultiFamily(strategies)
        path = options.out or create_run_directory(command, dataset.name)
        metadata = build_metadata(command, data, options, problems)
        startup_seconds = time.monotonic() - started_at
        with (
            RunDirectory.open_for_writing(path, metadata, startup_seconds) as directory,
            _handle_early_exit(directory, options),
        ):
            _train_trials(strategy, problems, directory, options)
            from raysearch.evaluation.finalize import finalize_run

            with threadpool_limits(options.cpus):
                best_configs = strategy.select_best_by_model(directory.state.trials)
                finalize_run(problems, directory, _keep_stored_selection(directory, best_configs))
    try_write_report(path)
    return Result(path)


def _check_options(data: Any, options: RunOptions) -> None:
    if options.out:
        inputs = iter_source_files(data, options.test, options.space)
        check_no_overwrite([*list_run_files(options.out), options.out / REPORT_FILE_NAME], inputs)
    check_callbacks(options.callbacks)
    check_local_resources(options.address, ResourceRequest(options.cpus, options.gpus_per_trial))


@contextmanager
def _handle_early_exit(directory: RunDirectory, options: RunOptions) -> Iterator[None]:
    """Remove a new directory if a cluster refuses its run. After Ctrl-C, write the tables."""
    try:
        yield
    except InputError:
        if not options.out and not directory.state.epochs:
            shutil.rmtree(directory.path)
        raise
    except KeyboardInterrupt:
        # The signal may have left the state in memory behind the log on disk.
        stored = RunDirectory(directory.path)
        stored.write_tables()
        raise Interrupted(
            f"Stopped after {stored.state.epochs:,} epochs, which are saved. To resume:\n"
            f"  {stored.metadata.command} --out {shlex.quote(str(stored.path))}"
        ) from None


def _create_problems(dataset: Dataset, spaces: Sequence[Space], seed: int) -> dict[str, Problem]:
    """A family after the first is left out if the data has too few attacks for it."""
    problems = {spaces[0].model: (first := Problem(dataset, spaces[0], seed))}
    for space in spaces[1:] if first.labelled else ():
        try:
            problems[space.model] = Problem(dataset, space, seed)
        except InputError as error:
            warn(f"{error} The search leaves out {space.model}, which needs them.")
    return problems


def _load_dataset(data: Any, options: RunOptions) -> Dataset:
    """A resumed run keeps its stored column roles, and so its split, if they fit the data."""
    if options.out and is_run_directory(options.out):
        with suppress(InputError):  # The checks of a new run, or of resuming, name the cause.
            stored = read_metadata(options.out)
            if roles := stored.get_roles(options):
                dataset = load_dataset(data, options, options.seed, roles)
                if dataset.fingerprint == stored.data.fingerprint:
                    return dataset
    return load_dataset(data, options, options.seed)


def _train_trials(
    strategy: Strategy,
    problems: Mapping[str, Problem],
    directory: RunDirectory,
    options: RunOptions,
) -> None:
    if not Dispatcher(strategy, problems, directory, options).needs_workers:
        return
    # An earlier summary and report do not describe a run that is being extended.
    for name in ("summary.json", REPORT_FILE_NAME):
        (directory.path / name).unlink(missing_ok=True)
    with (
        show_progress(directory, strategy, options.time, options.quiet) as progress,
        forward_to_callbacks(options.callbacks, directory),
    ):
        EXECUTOR_FACTORY.get()(problems, directory, options, progress).execute(strategy)


def _keep_stored_selection(
    directory: RunDirectory, best_configs: Mapping[str, Config | None]
) -> dict[str, Config | None]:
    """A finished run that trained nothing more keeps the selection of the version that made it."""
    selection = dict(best_configs)
    with suppress(InputError):  # There is no summary.
        for model, family in RunSummary.read(directory.path).families.items():
            names = set(directory.spaces[model].trial_parameters)
            scored = get_scored_trials(directory.state.get_trials(model))
            for config in filter(None, [selection[model], *(trial.config for trial in scored)]):
                values = config.model_dump(mode="json", include=names)
                if values.items() <= family.best.config.items():
                    selection[model] = config
                    break
    return selection
