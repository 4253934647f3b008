"""The sentences and table rows that describe a run's summary, for the terminal and the report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from raysearch import formatting
from raysearch.formatting import METRIC_HEADERS, METRIC_NAMES, format_metric_cells
from raysearch.storage.summary import Cost, FamilyResult, RunSummary, SeedStats

TIME_LIMIT_NOTICE = "The time limit was reached. A larger --time with the same --out resumes."


class TableRow(NamedTuple):
    name: str
    cells: Sequence[str]
    style: str = ""
    """`bold`, `dim` or empty: a style of rich, and a class in page.css."""


def format_seed_stats(metric: str, stats: SeedStats | None) -> str:
    """Format a mean over seeds, with its standard deviation if it has one."""
    if not stats:
        return ""
    mean, std = (formatting.format_metric(metric, value) for value in (stats.mean, stats.std))
    return f"{mean.rstrip('%')} ±{std}" if std else mean


def format_best_config(family: FamilyResult) -> str:
    tuned = formatting.select_tuned_parameters(family.best.config, family.varied_parameters)
    return formatting.format_parameters(tuned)


def describe_family(family: FamilyResult) -> str:
    """Describe the best configuration of a family after the first, which is always labelled."""
    metric, best = METRIC_NAMES[family.objective], family.best
    return (
        f"{format_best_config(family)} (validation {metric} "
        f"{format_seed_stats(family.objective, best)} over "
        f"{formatting.format_count(best.seed_count, 'trial')})"
    )


def iter_metric_rows(summary: RunSummary) -> Iterator[TableRow]:
    """Yield the detector's metrics, with one cell for each of `METRIC_HEADERS`."""
    yield TableRow("validation", format_metric_cells(summary.best.validation))
    for name, test in summary.tests.items():
        title = "test" if name == "test" else f"test: {name}"
        yield TableRow(title, format_metric_cells(test.metrics), "bold")
        cells = [formatting.format_interval(n, test.intervals.get(n, ())) for n in METRIC_HEADERS]
        yield TableRow("  95% interval", cells, "dim")
        if (seed_count := summary.best.seeds.count) > 1:
            cells = [format_seed_stats(n, test.seeds.get(n)) for n in METRIC_HEADERS]
            scope = f"{summary.model} alone, " if summary.other_families else "over "
            yield TableRow(f"  {scope}{seed_count} seeds", cells, "dim")
        for point in test.operating_points:
            yield TableRow(f"  with --max-fpr {point['max_fpr']:g}", format_metric_cells(point))


def describe_validation(summary: RunSummary) -> str:
    """Describe the rows on which the validation metrics were measured."""
    if not summary.data.labelled:
        return "normal rows only; corrupted copies served as stand-in attacks to rank the models"
    rows = "attack types weighted equally" if summary.weighting == "types" else "unweighted rows"
    return f"{rows}, held out in {summary.folds} folds" if summary.folds else rows


def describe_cost(cost: Cost) -> str:
    states = ", ".join(f"{n:,} {state}" for state, n in cost.states.items() if state != "complete")
    trials = f"{cost.trials:,} trials" + (f" ({states})" if states else "")
    return f"{trials}, {cost.epochs:,} epochs, {formatting.format_duration(cost.seconds)}"


def format_class_counts(class_counts: Mapping[str, Mapping[str, int]]) -> list[TableRow]:
    """Return one row per class and a total, from the counts by split and class."""
    splits = class_counts.values()
    rows = [TableRow(name, [f"{s[name]:,}" for s in splits]) for name in class_counts["train"]]
    return [*rows, TableRow("all", [f"{sum(split.values()):,}" for split in splits], "bold")]
