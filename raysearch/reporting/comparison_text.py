"""The table of a comparison's strategies, for the terminal and the report."""

from raysearch.formatting import format_metric
from raysearch.reporting.summary_text import TableRow
from raysearch.storage.summary import ComparisonSummary


def format_strategy_rows(summary: ComparisonSummary) -> tuple[list[str], list[TableRow]]:
    """Return the header and one row per strategy and budget, the reference first."""
    scan, rows = summary.scan, list[TableRow]()
    for row in summary.strategies:
        cells = {
            "budget": f"{row.budget:g}",
            "trainings": f"{row.epochs / scan.epochs_per_trial:.1f}",
        }
        cells["regret"] = _format_estimate(row.regret, row.interval)
        cells["difference"] = _format_estimate(row.difference, row.difference_interval) * bool(rows)
        if scan.count > 1:
            cells["worst scan"] = _format_estimate(row.worst)
        cells |= {"test MCC": format_metric("mcc", row.test_mcc), "replays": f"{row.repeats:,}"}
        rows.append(TableRow(row.strategy, [*cells.values()], "" if rows else "bold"))
    return ["strategy", *cells], rows


def describe_columns(summary: ComparisonSummary) -> str:
    return (
        f"Regret is in thousandths, ± its 95% interval over {summary.scan.unit_name}. The "
        "difference from the first row is paired. A budget is in complete trainings per structure. "
        f"The standard deviation over seeds is {1000 * summary.scan.seed_std:.1f}."
    )


def _format_estimate(value: float | None, interval: tuple[float, float] | None = None) -> str:
    if value is None:
        return ""
    return f"{1000 * value:.1f}" + (f" ±{1000 * (interval[1] - value):.1f}" if interval else "")
