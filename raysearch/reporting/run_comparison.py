"""The overview, tables and figure that compare several finished runs."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from raysearch import formatting
from raysearch.data import NORMAL
from raysearch.errors import InputError
from raysearch.formatting import METRIC_HEADERS, METRIC_NAMES, format_interval, format_metric
from raysearch.metrics.intervals import compute_paired_differences
from raysearch.reporting import figures, verdicts
from raysearch.reporting.figure_registry import FigureRegistry, FigureSpec
from raysearch.reporting.figures.style import PALETTE
from raysearch.reporting.overview import GENERATED_NOTICE, Overview
from raysearch.reporting.run_view import RunView
from raysearch.reporting.summary_text import TableRow, describe_cost
from raysearch.reporting.tables import ReportTable
from raysearch.storage.summary import Difference, RunSummary

UNPAIRED_NOTICE = (
    "These runs do not all have the same data, columns and split. Their metrics come from "
    "different test rows, so only the runs that share a split have paired intervals."
)
MAX_TYPES = 40


class RunComparison:
    """Each run is paired with the first run that has its data and split."""

    def __init__(self, directories: Sequence[Path]) -> None:
        if len({directory.resolve() for directory in directories}) < len(directories):
            raise InputError("A run is named twice. Pass each run once.")
        paths = [Path(os.path.normpath(directory)) for directory in directories]
        root = os.path.commonpath([path.parent for path in paths])
        self.runs = {str(path.relative_to(root)): RunView(path) for path in paths}
        self._summaries = {name: _require_summary(run) for name, run in self.runs.items()}
        self._scores = {name: run.read_scores() for name, run in self.runs.items()}
        self._is_generated = any(run.metadata.data.generated for run in self.runs.values())
        self._differences = dict(self._iter_differences())

    def build_overview(self) -> Overview:
        values = {name: summary.best.test["mcc"] for name, summary in self._summaries.items()}
        has_one_split = len({run.metadata.data.fingerprint for run in self.runs.values()}) == 1
        headline = f"{len(self.runs)} runs compared."
        if has_one_split and None not in values.values():
            best = max(values, key=lambda name: values[name] or 0)
            headline = (
                f"Of {len(self.runs)} runs, {best} has the highest test MCC: {values[best]:.3f}."
            )
            relations = [d["mcc"].relation for d in self._differences.values()]
            if len(self.runs) == 2 and relations == ["tied with"]:
                headline = "The 2 runs are tied in test MCC."
        questions = [
            (f"{name} or {reference}?", _describe_differences(name, reference, differences))
            for (name, reference), differences in self._differences.items()
        ]
        caveat = "The intervals cover the test set's size, not another seed or other traffic. "
        caveat += "If you select a run by these metrics, they overstate it."
        notices = [GENERATED_NOTICE] * self._is_generated + [UNPAIRED_NOTICE] * (not has_one_split)
        for name, summary in self._summaries.items():
            notices += [f"{name}: {text}" for text in verdicts.iter_warnings(summary)]
        introduction = "Each run's detector, on its first test set, at its own threshold."
        return Overview(
            headline, introduction, notices, [*questions, ("How sure is that?", caveat)]
        )

    def build_figures(self) -> FigureRegistry:
        names = [
            name
            for name, summary in self._summaries.items()
            if self._scores[name] is not None and summary.best.test["auc"] is not None
        ]
        curves = {n: (self._scores[n], self._summaries[n].best.test) for n in names[: len(PALETTE)]}
        caption = "The rates at every threshold. Points are at each detector's own threshold."
        caption += f" The first {len(curves)} runs are shown." * (len(names) > len(curves))
        spec = FigureSpec("roc", "ROC curves", caption, partial(figures.roc_by_run, curves))
        return FigureRegistry({"detection": [spec] * bool(curves)}, self._is_generated)

    def build_tables(self) -> dict[str, list[ReportTable]]:
        rows = [
            TableRow(name, [s.data.name, s.best.description, describe_cost(s.cost)])
            for name, s in self._summaries.items()
        ]
        header = ["run", "data", "detector", "cost"]
        setups = ReportTable("Detectors", header, rows, numeric=False, wide=True)
        return {"detection": list(self._iter_detection_tables()), "runs": [setups]}

    def _iter_detection_tables(self) -> Iterator[ReportTable]:
        tests = {name: summary.first_test for name, summary in self._summaries.items()}
        rows = []
        for name, test in tests.items():
            cells = [format_interval(n, test.intervals.get(n, ())) for n in METRIC_HEADERS]
            rows.append(TableRow(name, formatting.format_metric_cells(test.metrics)))
            rows.append(TableRow("  95% interval", cells, "dim"))
        yield ReportTable("Test metrics", ["run", *METRIC_HEADERS.values()], rows)
        rows = []
        for (name, reference), differences in self._differences.items():
            texts = [_format_difference(metric, differences[metric]) for metric in METRIC_HEADERS]
            rows.append(TableRow(f"{name} minus {reference}", [estimate for estimate, _ in texts]))
            rows.append(TableRow("  95% interval", [interval for _, interval in texts], "dim"))
        if rows:
            caption = "On the same test rows, up to 50,000. A rate differs in percentage points."
            yield ReportTable(
                "Paired differences", ["runs", *METRIC_HEADERS.values()], rows, caption
            )
        types = dict.fromkeys(name for test in tests.values() for name in test.tpr_by_type)
        rows = [
            TableRow(
                n,
                [format_metric("tpr", t.tpr_by_type.get(n, {}).get("tpr")) for t in tests.values()],
            )
            for n in types
        ]
        if len(rows) > 1:
            header, is_long = ["attack type", *tests], len(rows) > MAX_TYPES
            yield ReportTable("Detection by attack type", header, rows, collapsed=is_long)

    def _iter_differences(self) -> Iterator[tuple[tuple[str, str], dict[str, Difference]]]:
        references: dict[str, tuple[str, tuple]] = {}  # by the fingerprint of data and split
        for name, run in self.runs.items():
            if (scores := self._scores[name]) is None:
                continue
            # The threshold is rounded as the stored scores are, so that a tie stays a tie.
            score = scores["score"].to_numpy()
            predictions = score, score > np.float32(self._summaries[name].best.threshold)
            reference, other = references.setdefault(
                run.metadata.data.fingerprint, (name, predictions)
            )
            is_attack = (scores["class"] != NORMAL).to_numpy()
            if name != reference and (
                values := compute_paired_differences(predictions, other, is_attack)
            ):
                differences = {
                    n: Difference(estimate=e, interval=i) for n, (e, i) in values.items()
                }
                yield (name, reference), differences


def _require_summary(run: RunView) -> RunSummary:
    if not run.summary:
        raise InputError(f"{run.path} is unfinished. Resume it, or report on it alone.")
    return run.summary


def _format_difference(metric: str, difference: Difference) -> tuple[str, str]:
    """Return the texts of the estimate and of the interval."""
    estimate, low, high = (
        f"{100 * value:+.1f}" if metric in ("tpr", "fpr") else f"{value:+.3f}"
        for value in (difference.estimate, *difference.interval)
    )
    return estimate, f"{low} to {high}"


def _describe_differences(name: str, reference: str, differences: dict[str, Difference]) -> str:
    clauses = [
        f"{differences[metric].relation} {reference} in {METRIC_NAMES[metric]} "
        f"({_format_difference(metric, differences[metric])[1]})"
        for metric in ("mcc", "auc")
    ]
    return f"On the same test rows, {name} is {', and '.join(clauses)}."
