"""The sentences that qualify a detector's test metrics, for the terminal and the report."""

from collections.abc import Iterator

from raysearch.errors import format_list
from raysearch.formatting import METRIC_NAMES, format_count, format_interval, format_metric
from raysearch.storage.summary import BestBaseline, RunSummary, TestResult

KNOWN_TYPES_NOTICE = (
    "The test set has only known attack types, so it does not measure new attacks. "
    "To measure them, pass --holdout TYPE."
)
FPR_BUDGET_NOTICE = (
    "The detector spends false positives on unseen attack types; a lower --max-fpr spends fewer."
)
MIN_CONCLUSIVE_ATTACKS = 30
"""With fewer test attacks, a result at chance level is qualified by their count."""


def iter_warnings(summary: RunSummary) -> Iterator[str]:
    """Yield a sentence for chance level, for outliers, and for each FPR above `max_fpr`."""
    if (test := summary.first_test).is_at_chance:
        text = "The detector is at chance level on the test rows, and is not recommended: "
        text += f"{_format_estimate(test, 'auc')}, {_format_estimate(test, 'mcc')}. "
        attack_count = sum(test.metrics[count] or 0 for count in ("tp", "fn"))
        if attack_count < MIN_CONCLUSIVE_ATTACKS:
            yield f"{text}{format_count(attack_count, 'test attack')} may be too few to show more."
        else:
            yield f"{text}Check the labels, and that the columns can tell attacks from normal rows."
    if summary.outlier_rows:
        yield (
            f"{format_count(summary.outlier_rows, 'unlabelled row')} are far from all others, and "
            "may be attacks. No model trained on them, so such rows raise alerts."
        )
    for name, test in summary.tests.items():
        if (max_fpr := summary.max_fpr) and test.exceeds_fpr(max_fpr):
            cause = "Its normal rows differ from the validation rows, or those were too few."
            if test.intervals["fpr"][0] <= max_fpr:
                cause = "It has too few normal rows to rule out sampling error."
            yield (
                f"The test set{f' {name}' * (name != 'test')} exceeds --max-fpr {max_fpr:g}: "
                f"{_format_estimate(test, 'fpr')}. {cause}"
            )


def _format_estimate(test: TestResult, metric: str) -> str:
    value = format_metric(metric, test.metrics[metric])
    interval = format_interval(metric, test.intervals[metric])
    return f"{METRIC_NAMES[metric]} {value} (95% interval {interval})"


def iter_novelty_rates(test: TestResult) -> Iterator[tuple[str, str]]:
    """Yield (label, text) for the detection of known and of unseen attack types."""
    for label, rate in (("Known types", test.known), ("Unseen types", test.unseen)):
        if rate and test.unseen:
            text = f"{format_metric('tpr', rate.tpr)} of {format_count(rate.rows, 'row')} detected "
            text += f"(95% interval {format_interval('tpr', rate.interval)}), "
            text += f"of {format_count(len(rate.types), 'type')}"
            yield label, f"{text}: {format_list(rate.types, 3)}" if rate is test.unseen else text
    if test.known and not test.unseen:
        yield "Unseen types", KNOWN_TYPES_NOTICE


def describe_baselines(summary: RunSummary, best_baseline: BestBaseline) -> str:
    """Compare the detector with the best baseline on validation, and with any that wins on test."""
    name, metric = best_baseline.name, summary.binary_objective
    if metric not in summary.baselines[name].differences:
        return _describe_unpaired_baseline(summary, best_baseline)

    def describe_difference(name: str) -> str:
        baseline = summary.baselines[name]
        difference, value = baseline.differences[metric], baseline.test[metric] or 0
        return (
            f"{METRIC_NAMES[metric]} {value + difference.estimate:.3f} against {value:.3f} "
            f"(95% interval of the difference {format_difference_interval(difference.interval)})."
        )

    differences = {name: b.differences[metric] for name, b in summary.baselines.items()}
    rows = "validation rows" if summary.data.labelled else "the stand-in attacks"
    text = f"On test rows the detector is {differences[name].relation} {name}, the best baseline "
    text += f"on {rows}: {describe_difference(name)}"
    strongest = min(differences, key=lambda name: differences[name].estimate)
    if strongest != name and (relation := differences[strongest].relation) != "ahead of":
        text += f" It is {relation} {strongest}, the best on test: {describe_difference(strongest)}"
    if summary.other_families and differences[strongest].relation == "behind":
        text += "" if summary.first_test.unseen else f" {FPR_BUDGET_NOTICE}"
    return text


def describe_detector(summary: RunSummary) -> str:
    """Name the members, and say what the networks add to the cheaper ones."""
    sentences, metric = [summary.best.description], METRIC_NAMES[summary.binary_objective]
    metric = f"validation {metric}" if summary.data.labelled else f"stand-in {metric}"
    for branch, gain in summary.best.network_gains.items():
        amount = f"{gain:.3f}" if round(gain, 3) > 0 else "nothing"
        sentences += [f"Networks add {amount} to the {branch} branch's {metric}"]
    return ". ".join(sentences) + "."


def format_difference_interval(interval: tuple[float, float]) -> str:
    return f"{interval[0]:+.3f} to {interval[1]:+.3f}"


def _describe_unpaired_baseline(summary: RunSummary, best_baseline: BestBaseline) -> str:
    """For a test set without attacks, or a summary of format 1, which has no differences."""
    name, metric = best_baseline.name, summary.binary_objective
    if not summary.data.labelled:
        position = "ahead" if best_baseline.wins else "behind"
        return f"On the stand-in attacks, the best cheap baseline ({name}) is {position}."
    comparisons = []
    for split in ("validation", "test"):
        pair = [getattr(r, split)[metric] for r in (summary.baselines[name], summary.best)]
        if None not in pair:
            comparisons += [f"{split} {METRIC_NAMES[metric]} {pair[0]:.3f} against {pair[1]:.3f}"]
    text = f"The best baseline on validation rows is {name} ({'; '.join(comparisons)})."
    strongest = max(summary.baselines, key=lambda name: summary.baselines[name].test[metric] or 0)
    if strongest != name and (value := summary.baselines[strongest].test[metric]):
        text += f" The best on test is {strongest}, with {value:.3f}."
    return text
