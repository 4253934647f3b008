"""The top of a report: the headline, the main metrics, and short questions with their answers."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from operator import itemgetter
from typing import NamedTuple

from raysearch import formatting
from raysearch.families import FAMILIES
from raysearch.formatting import METRIC_NAMES, format_column_name, format_interval, format_metric
from raysearch.reporting import latent_text, summary_text, verdicts
from raysearch.reporting.run_view import RunView
from raysearch.storage.summary import ComparisonSummary, RunSummary, StrategyResult, TestResult

GENERATED_NOTICE = "Generated data: these metrics say nothing about real traffic."
UNLABELLED_NOTICE = (
    "Trained and selected on normal traffic only. Corrupted copies of normal rows served as "
    "attacks: a stand-in metric ranks the models, and does not say how well attacks are detected."
)
LOW_TPR = 0.5
"""A class is listed as missed when its detection rate is below this."""


class MetricTile(NamedTuple):
    name: str
    value: str
    detail: str


class Overview(NamedTuple):
    headline: str
    introduction: str
    notices: Sequence[str]
    questions: Sequence[tuple[str, str]]
    config: Sequence[tuple[str, str]] = ()
    """The (name, value) pairs that follow `introduction`."""
    tiles: Sequence[MetricTile] = ()
    figure_name: str = ""
    """A figure to show beside `tiles`, instead of in its section."""


def build_run_overview(run: RunView) -> Overview:
    if not run.summary:
        return _build_unfinished_overview(run)
    test_name, test = next(iter(run.summary.tests.items()))
    row_count = sum(test.metrics[count] or 0 for count in ("tp", "fp", "fn", "tn"))
    adjective = "best" if run.summary.other_families else "recommended"
    adjective = "nominally best" if test.is_at_chance else adjective
    test_scope = (
        f"Measured on {row_count:,.0f} test rows{f' ({test_name})' * (test_name != 'test')}"
    )
    test_scope += ", which were not used for selection."
    introduction = f"{test_scope} The {adjective} {FAMILIES[run.space.model].display_name}:"
    tpr, fpr = (format_metric(name, test.metrics[name]) for name in ("tpr", "fpr"))
    headline = f"Detects {tpr} of attacks, with false positives on {fpr} of normal traffic."
    if not tpr:
        headline = f"Flags {fpr} of normal traffic. With no test attacks, detection is unknown."
    if test.is_at_chance:
        headline = f"At chance level. {headline}"
    questions, tiles = list(_iter_questions(run, run.summary)), list(_iter_tiles(test))
    notices = list(_iter_notices(run))
    if not (latent := run.summary.leading_latent):
        return Overview(headline, introduction, notices, questions, _format_config(run), tiles)
    size_range = "of {} to {}".format(*itemgetter(0, -1)(latent.structures[0].curve["sizes"]))
    facts = [
        ("latent size", str(latent.size), size_range),
        *latent_text.iter_facts(run.summary, latent),
    ]
    return Overview(
        latent_text.format_headline(latent),
        " ".join(latent_text.iter_remarks(run.summary, latent)),
        notices,
        [("How good is its detector?", f"{headline} {test_scope}"), *questions],
        tiles=[*starmap(MetricTile, facts)],
        figure_name=f"latent_{run.summary.objective}",
    )


def _iter_tiles(test: TestResult) -> Iterator[MetricTile]:
    for name in ("tpr", "fpr", "mcc", "auc"):
        if value := format_metric(name, test.metrics[name]):
            interval = format_interval(name, test.intervals.get(name, ()))
            yield MetricTile(METRIC_NAMES[name], value, interval and f"95% interval {interval}")


def _iter_notices(run: RunView) -> Iterator[str]:
    """Yield the warnings that a reader needs before any metric."""
    data = run.metadata.data
    if data.generated:
        yield GENERATED_NOTICE
    if not data.labelled:
        yield UNLABELLED_NOTICE
    if run.summary:
        yield from verdicts.iter_warnings(run.summary)
    if run.summary and run.cost.states.get("paused"):
        yield summary_text.TIME_LIMIT_NOTICE
    yield from data.report.list_column_warnings()


def _format_config(run: RunView) -> list[tuple[str, str]]:
    tuned = formatting.select_tuned_parameters(run.best_config, run.varied_parameters)
    return [(name.replace("_", " "), formatting.format_value(v)) for name, v in tuned.items()]


def _iter_questions(run: RunView, summary: RunSummary) -> Iterator[tuple[str, str]]:
    """Yield (question, answer) pairs."""
    if summary.latent and not summary.leading_latent:
        yield "Which latent size?", latent_text.describe_latent(summary, summary.latent)
    yield "How sure is that?", " ".join(_describe_uncertainty(run, summary))
    for model, family in summary.other_families.items():
        yield f"Which {FAMILIES[model].display_name}?", f"{summary_text.describe_family(family)}."
    if novelty := list(verdicts.iter_novelty_rates(summary.first_test)):
        answer = " ".join(f"{label}: {text}." for label, text in novelty)
        is_measured = summary.first_test.unseen
        yield "Does it detect new attacks?", answer if is_measured else verdicts.KNOWN_TYPES_NOTICE
    rates = summary.first_test.tpr_by_class
    missed = sorted((rate["tpr"], name) for name, rate in rates.items() if rate["tpr"] < LOW_TPR)
    if missed and len(rates) > 1:
        names = ", ".join(f"{name} ({tpr:.0%} detected)" for tpr, name in missed[:4])
        others = f", and of {len(missed) - 4} more classes" if missed[4:] else ""
        yield "What does it miss?", f"Most rows of {names}{others}."
    if multiclass := summary.first_test.multiclass:
        answer = f"It assigns {multiclass.accuracy:.1%} of test rows the correct one of "
        answer += f"{len(multiclass.confusion)} classes (multi-class MCC {multiclass.mcc:.3f})."
        yield "Does it name the attack?", answer
    answer = "A scan evaluates no baselines; a search does."
    if summary.best_baseline:
        answer = verdicts.describe_baselines(summary, summary.best_baseline)
    yield "Would something simpler do?", answer
    yield "What did it cost?", f"{summary_text.describe_cost(summary.cost)}."


def _describe_uncertainty(run: RunView, summary: RunSummary) -> Iterator[str]:
    # Under `latent`, the few sizes with as many seeds as the best are not the next best.
    seeds, runners_up = summary.best.seeds, summary.runners_up * (summary.command_name != "latent")
    best, name = summary.families[summary.model].best, FAMILIES[summary.model].display_name
    models = f"{name}s" if summary.other_families else "models"
    rates = [
        f"{METRIC_NAMES[name]} {summary_text.format_seed_stats(name, stats)}"
        for name in ("tpr", "fpr")
        if (stats := seeds.test.get(name)) and stats.std is not None
    ]
    if rates:
        yield f"Over {seeds.count} seeds, single {models} give {' and '.join(rates)}."
    else:
        yield "It was trained with one seed, so the variance between seeds is unknown."
    if runners_up and best.std is not None and (gap := best.mean - runners_up[0].mean) >= 0:
        metric = format_column_name(run.get_column())
        relation = "within" if gap <= best.std else "more than"
        if round(gap, 3):
            yield f"The runner-up is {gap:.3f} behind in {metric}, {relation} the standard"
            yield f"deviation over seeds ({best.std:.3f})."
        else:
            yield f"The runner-up ties with it in {metric}."
    yield "The intervals cover the test set's size, not a change in traffic."


def _build_unfinished_overview(run: RunView) -> Overview:
    cost, notices = run.cost, list(_iter_notices(run))
    ended = cost.trials - cost.states.get("paused", 0)
    headline = f"This run is unfinished: {ended:,} of {cost.trials:,} planned trials have ended."
    duration = formatting.format_duration(cost.seconds)
    questions = [
        ("What has it cost?", f"{cost.epochs:,} epochs, {duration}."),
        ("How is it resumed?", "If it is not running, the first command on this page resumes it."),
    ]
    if not (best := run.best_so_far):
        return Overview(headline, "No trial has given a result yet.", notices, questions)
    introduction = (
        f"The best {FAMILIES[run.space.model].display_name} so far, with a mean "
        f"{format_column_name(run.get_column())} of {best.mean:.3f} over "
        f"{formatting.format_count(best.seed_count, 'trial')}:"
    )
    caveat = "How sure is that?", "The ranking may still change, and there is no detector yet."
    return Overview(headline, introduction, notices, [caveat, *questions], _format_config(run))


def build_comparison_overview(summary: ComparisonSummary) -> Overview:
    scan, metric = summary.scan, summary.metric_name

    def describe_strategy(row: StrategyResult) -> str:
        return (
            f"“{row.strategy}”, for {row.epochs / scan.epochs:.1%} of the scan's epochs. Its "
            f"selection is {abs(row.regret):.4f} ±{row.half_width:.4f} "
            f"{'ahead of' if row.regret < 0 else 'behind'} the scan's in {metric}."
        )

    within_noise = [row for row in summary.strategies if row.interval[1] <= scan.seed_std]
    headline = "No strategy is sure to come within seed noise of the full scan."
    best = min(summary.strategies, key=lambda row: row.regret)
    questions = [("Which does best?", describe_strategy(best))]
    if cheapest := min(within_noise, key=lambda row: row.epochs, default=None):
        headline = f"“{cheapest.strategy}” comes within seed noise of the full scan, for "
        headline += f"{cheapest.epochs / scan.epochs:.1%} of its cost."
        if cheapest is not best:
            questions.insert(0, ("Which is good enough?", describe_strategy(cheapest)))
    answer = f"A configuration selected at random loses {scan.random_pick_regret:.4f}. Seed "
    answer += f"noise, the standard deviation over seeds, is {scan.seed_std:.4f}."
    caveat = f"± is a 95% interval over {scan.unit_name}. It excludes "
    caveat += "the sampling error of the scan's seeds, and " * (scan.data_set_count == 1)
    caveat += "the bias from selecting the best of many strategies."
    questions += [("How large is the effect?", answer), ("How sure is that?", caveat)]
    introduction = (
        f"Each strategy was replayed against {formatting.format_count(scan.count, 'scan')} of "
        f"{'on average ' * (scan.count > 1)}{scan.configurations:,} configurations with "
        f"{scan.seeds} seeds. It selected on half of the seeds, and was evaluated on the others."
    )
    return Overview(headline, introduction, [GENERATED_NOTICE] * summary.data.generated, questions)
