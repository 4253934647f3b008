"""Text formats for numbers, metrics and parameters, shared by messages, terminal and report."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

METRIC_NAMES = {"mcc": "MCC", "auc": "AUC", "tpr": "detection rate", "fpr": "false positive rate"}
METRIC_NAMES["class_mcc"] = "multi-class MCC"
METRIC_HEADERS = {"mcc": "MCC", "auc": "AUC", "tpr": "detected", "fpr": "FPR"}
"""The columns of every table of metrics."""
ESTIMATE_NAMES = {"pca": "PCA (95%)", "two_nn": "TwoNN", "square_root": "square-root rule"}

_SPLIT_NAMES = {"val_": "validation", "test_": "test", "stand_in_": "stand-in"}


def replace_unprintable(text: str) -> str:
    """Replace control characters, which names from the user's files may contain."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def escape_spreadsheet_cell(text: str) -> str:
    """Escape formulas for a spreadsheet, and control characters for a terminal."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_formula + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_path(path: str | Path) -> str:
    """Return `path` relative to the working directory if it is inside it."""
    path, directory = Path(path), Path.cwd()
    return str(path.relative_to(directory) if path.is_relative_to(directory) else path)


def format_count(count: float, noun: str) -> str:
    if math.isinf(count):
        return f"an unknown number of {noun}s"
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}" if count else f"no {noun}"


def format_column_name(column: str) -> str:
    """Return the label of a column of trials.parquet: "val_mcc" -> "validation MCC"."""
    for prefix, split in _SPLIT_NAMES.items():
        if column.startswith(prefix):
            metric = column.removeprefix(prefix)
            return f"{split} {METRIC_NAMES.get(metric, metric.replace('tpr_', 'detection of ', 1))}"
    return column


def format_metric(name: str, value: float | None) -> str:
    """Format a rate as a percentage, with an extra digit if it would round to 0% or 100%."""
    if value is None:
        return ""
    if name not in ("tpr", "fpr", "recall", "precision"):
        return f"{value:.3f}"
    return f"{value:.2%}" if 0 < min(value, 1 - value) < 0.0005 else f"{value:.1%}"


def format_metric_cells(metrics: Mapping[str, float | None]) -> list[str]:
    return [format_metric(name, metrics.get(name)) for name in METRIC_HEADERS]


def format_interval(name: str, bounds: Sequence[float]) -> str:
    separator = " to " if bounds and bounds[0] < 0 else "-"
    return separator.join(format_metric(name, bound) for bound in bounds).replace("%-", "-")


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def format_days(days: float) -> str:
    return f"{days:,.1f} days" if days >= 2 else format_duration(days * 86_400)


def format_data_name(name: str, is_generated: bool) -> str:
    return f"{name} (generated data)" if is_generated else name


def format_ranges(numbers: Sequence[int]) -> str:
    """[1, 2, 3, 7] -> "1-3, 7"."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def select_tuned_parameters(config: Mapping[str, Any], varied: Sequence[str]) -> dict[str, Any]:
    """Return the latent size, the score, and the parameters that the run varied."""
    return {name: value for name, value in config.items() if name in ("latent", "score", *varied)}


def format_parameters(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {format_value(v)}" for name, v in values.items())


def to_scalar(value: Any) -> Any:
    """Join a sequence such as (80, 40) as '80-40', for Optuna, tables and text."""
    return "-".join(map(str, value)) if isinstance(value, list | tuple) else value


def format_value(value: Any) -> str:
    return f"{value:.2g}" if isinstance(value, float) else str(to_scalar(value))


def capitalise_first(text: str) -> str:
    return text[0].upper() + text[1:]
