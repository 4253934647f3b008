"""Write the outputs of a finished run: detector, tables, study, scores and summary.json."""

import json
import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.atomic_write import write_atomically
from raysearch.data import Dataset, subsample_evenly
from raysearch.engine.device import use_fastest_fp32_matmul
from raysearch.errors import InputError, RunError
from raysearch.evaluation.baselines import evaluate_baselines
from raysearch.evaluation.export import Export, export_detector, is_wide_and_time_limited
from raysearch.evaluation.latent import summarise_latent
from raysearch.evaluation.test_metrics import aggregate_seeds, evaluate_test_set
from raysearch.formatting import format_count
from raysearch.metrics.binary import get_objective_value
from raysearch.models.base import Config
from raysearch.problem import Problem
from raysearch.storage.run_directory import RunDirectory
from raysearch.storage.summary import (
    BaselineResult,
    BestBaseline,
    BestResult,
    ConfigStats,
    FamilyResult,
    RunSummary,
    TestResult,
)
from raysearch.storage.trials_table import VALIDATION_METRICS
from raysearch.tuning.selection import ConfigResult, get_confirmed_results, rank_configs
from raysearch.tuning.trial import get_refits, get_scored_trials, group_by_config

MAX_STORED_SCORES = 50_000
"""scores.parquet holds the scores of at most this many test rows, evenly spaced."""
MAX_RUNNERS_UP = 4
OVERTIME_SECONDS = 10
"""No baseline starts later than this after `--time`."""
BASELINES_CUT_SHORT = (
    "--time ran out before every baseline was fitted, so a stronger one may be missing."
)
SEEDS_NOT_TESTED = "--time ran out before the best configuration's single models could be tested."


def finalize_run(
    problems: Mapping[str, Problem], run: RunDirectory, best_configs: Mapping[str, Config | None]
) -> None:
    """Export the detector, evaluate it, and write summary.json last. Both mappings are by model."""
    problem, best_config = problems[run.space.model], best_configs[run.space.model]
    if (trial_count := run.state.count_unrecovered_trials()) and (run.path / "detector").exists():
        raise InputError(
            f"--time ran out before {format_count(trial_count, 'trial')} with a damaged checkpoint "
            f"could train again, so the detector in {run.path} is unchanged. Raise --time."
        )
    start_seconds = run.elapsed_seconds
    run.write_tables(best_configs)
    dataset, space, trials = problem.dataset, problem.space, run.state.get_trials(run.space.model)
    if best_config is None:
        if any(trial.state == "failed" for trial in trials):
            raise RunError(f"No trial gave a result: see `reason` in {run.path}/trials.parquet.")
        raise InputError("Every trial diverged to NaN. Lower the space's learning rate.")
    if is_wide_and_time_limited(run):
        for family_problem in problems.values():
            family_problem.sole_scaling = best_config.scaling
    with use_fastest_fp32_matmul():
        export = export_detector(problems, run, best_configs)
    best_network = export.seeds[0].group
    export.selected.detector.with_references(best_network, dataset).save(run.path / "detector")

    score_rows = partial(export.selected.detector.score_table, dataset.table)
    predictions = {name: score_rows(rows) for name, rows in dataset.tests.items()}
    main_predictions = next(iter(predictions.values()))
    scores = _serialize_scores(dataset, dataset.test, main_predictions.score)
    write_atomically(run.path / "scores.parquet", scores)
    tests = {
        name: evaluate_test_set(dataset, rows, export, predictions[name])
        for name, rows in dataset.tests.items()
    }
    families = {m: _summarise_family(run, config) for m, config in best_configs.items() if config}
    summary = RunSummary(
        **space.model_dump(include={"model", "objective", "weighting", "max_fpr", "folds"}),
        command_name=run.metadata.command_name,
        directory=str(run.path),
        data=run.metadata.data,
        varied_parameters=list(space.varied_parameters),
        best=_summarise_best(run, best_config, export, next(iter(tests.values()))),
        tests=tests,
        runners_up=families.pop(space.model).runners_up,
        other_families=families,
        outlier_rows=len(problem.outliers),
        cost=run.state.compute_cost(),
    )
    if summary.command_name != "search" and "latent" in space.varied_parameters:
        summary.latent = summarise_latent(
            problem, trials, best_config, summary.command_name == "scan"
        )
    is_cut_short = False

    def is_overdue() -> bool:
        nonlocal is_cut_short
        limit = run.metadata.settings.get("time") or math.inf
        # A short limit can be over before training ends, which leaves the baselines no less time.
        is_cut_short = run.elapsed_seconds > max(limit, start_seconds) + OVERTIME_SECONDS
        return is_cut_short

    if summary.command_name != "scan":
        baselines = evaluate_baselines(
            list(problems.values()), main_predictions, export.trees, is_overdue
        )
        _add_baselines(summary, baselines)
    summary.warnings = summary.find_warnings() + [BASELINES_CUT_SHORT] * is_cut_short
    summary.warnings += [SEEDS_NOT_TESTED] * (not export.seed_detectors)
    if not problem.labelled:  # Only the metrics of normal rows are real: the attacks are synthetic.
        baseline_metrics = [baseline.validation for baseline in summary.baselines.values()]
        for metrics in (summary.best.validation, *baseline_metrics):
            metrics |= dict.fromkeys(metrics.keys() - {"fpr", "fp", "tn"})
    run.record_elapsed_time()
    summary.cost.seconds = run.state.seconds
    write_atomically(run.path / "summary.json", json.dumps(summary.to_dict(), indent=2).encode())


def summarise_config(result: ConfigResult) -> ConfigStats:
    config, seed_count = _dump_config(result.config), len(result.values)
    return ConfigStats.from_values(result.values, config=config, seed_count=seed_count)


def _dump_config(config: Config) -> dict:
    """Return the parameters as a space states them: a shared one with one choice as a scalar."""
    values = config.model_dump(mode="json")
    return {
        n: v[0] if n in config.shared_parameters and len(v) == 1 else v for n, v in values.items()
    }


def _summarise_family(run: RunDirectory, config: Config) -> FamilyResult:
    space, trials = run.spaces[config.family_name], run.state.get_trials(config.family_name)
    (best,) = rank_configs(group_by_config(trials)[config], space.objective, space.folds)
    runners_up = [r for r in get_confirmed_results(trials, space) if r.config != config]
    return FamilyResult(
        objective=space.objective,
        varied_parameters=list(space.varied_parameters),
        best=summarise_config(best),
        runners_up=[summarise_config(result) for result in runners_up[:MAX_RUNNERS_UP]],
        notes=_get_notes(run, config),
    )


def _get_notes(run: RunDirectory, config: Config) -> dict:
    """Return the notes of the first refit of `config`, or else of its first scored trial."""
    trials = run.state.trials
    first, *_ = get_refits(trials, config) or get_scored_trials(group_by_config(trials)[config])
    return run.state.notes.get(first.number, {})


def _summarise_best(
    run: RunDirectory, config: Config, export: Export, test: TestResult
) -> BestResult:
    trials = get_scored_trials(group_by_config(run.state.trials)[config])
    names = [name for name in VALIDATION_METRICS if name in trials[0].curve]
    stats = aggregate_seeds([{name: trial.get_metric(name) for name in names} for trial in trials])
    stats_key = "validation" if run.metadata.data.labelled else "stand_in"
    return BestResult(
        config=_dump_config(export.config),
        description=export.description,
        threshold=export.selected.detector.threshold,
        validation=export.selected.compute_validation_metrics(),
        test=test.metrics,
        seeds={"count": len(export.seeds), stats_key: stats, "test": test.seeds},
        notes=_get_notes(run, config),
        members=export.members,
        network_gains=export.network_gains,
    )


def _add_baselines(summary: RunSummary, baselines: dict[str, BaselineResult]) -> None:
    """Add `baselines`, and select the best of them on validation rows."""
    summary.baselines, objective = baselines, summary.objective
    values = {n: get_objective_value(b.validation, objective) for n, b in summary.baselines.items()}
    wins = max(values.values()) >= get_objective_value(summary.best.validation, objective)
    summary.best_baseline = BestBaseline(name=max(values, key=values.__getitem__), wins=wins)


def _serialize_scores(dataset: Dataset, rows: NDArray, score: NDArray) -> bytes:
    indices = subsample_evenly(np.arange(len(rows)), MAX_STORED_SCORES)
    classes = pd.Categorical.from_codes(dataset.row_class[rows][indices], pd.Index(dataset.classes))
    scores = pd.DataFrame({"class": classes, "score": score[indices].astype(np.float32)})
    return scores.to_parquet(compression="zstd")
