"""The figures that apply to a run or a comparison, with their titles and captions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, Self

import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from raysearch.families import FAMILIES
from raysearch.formatting import capitalise_first, format_column_name, format_parameters
from raysearch.reporting import figures
from raysearch.reporting.figures.counts import MAX_BARS
from raysearch.reporting.figures.scores import MAX_CLASSES
from raysearch.reporting.figures.search import MAX_CURVES
from raysearch.reporting.figures.style import mark_generated
from raysearch.reporting.importance import can_compute_importance, compute_importance
from raysearch.reporting.run_view import RunView
from raysearch.storage.summary import ComparisonSummary, RunSummary

MAX_STRUCTURES = 4


class FigureSpec(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]


class FigureRegistry(Mapping[str, Figure]):
    """Figures by name, each drawn on first access."""

    def __init__(self, sections: Mapping[str, Iterable[FigureSpec]], is_generated: bool) -> None:
        self.sections = {name: list(specs) for name, specs in sections.items()}
        self._specs = {spec.name: spec for specs in self.sections.values() for spec in specs}
        self._is_generated = is_generated
        self._cache: dict[str, Figure] = {}

    @classmethod
    def from_run(cls, run: RunView) -> Self:
        sections = {"detection": _iter_detection_figures(run, run.summary)} if run.summary else {}
        if len(run.trials):
            sections |= {"latent": _iter_latent_figures(run), "trials": _iter_trial_figures(run)}
        for view in run.other_families:
            specs = _iter_trial_figures(view)
            sections["classifier"] = (s._replace(name=f"classifier_{s.name}") for s in specs)
        return cls(sections, run.metadata.data.generated)

    @classmethod
    def from_comparison(cls, summary: ComparisonSummary) -> Self:
        caption = "Lower and further left is better, and zero is the full scan's selection. "
        caption += f"Vertical lines are 95% intervals over {summary.scan.unit_name}."
        draw = partial(figures.regret_against_cost, summary.to_dict())
        spec = FigureSpec("regret", "Regret against cost", caption, draw)
        return cls({"strategies": [spec]}, summary.data.generated)

    def __getitem__(self, name: str) -> Figure:
        if name not in self._cache:
            with matplotlib.style.context("default"):  # A notebook may have set a theme.
                self._cache[name] = self._specs[name].draw()
                if self._is_generated:
                    mark_generated(self._cache[name])
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._specs

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        return f"<Figures: {', '.join(self)}>"


def _iter_detection_figures(run: RunView, summary: RunSummary) -> Iterator[FigureSpec]:
    test, scores = summary.first_test, run.read_scores()
    has_both_classes = test.metrics["auc"] is not None
    if scores is not None:
        caption = "Rows to the right of the threshold raise an alert. Each class is scaled to its "
        caption += f"peak.{_describe_limit(len(test.tpr_by_class) + 1, MAX_CLASSES)}"
        draw = partial(figures.score_densities, scores, summary.best.threshold)
        yield FigureSpec("scores", "Scores by class", caption, draw)
    if scores is not None and has_both_classes:
        points = {"this detector": test.metrics} | {n: b.test for n, b in summary.baselines.items()}
        caption = "The rates at every threshold. Points are at those selected on validation rows."
        yield FigureSpec("roc", "ROC curve", caption, partial(figures.roc, scores, points))
    for kind, rates in (("class", test.tpr_by_class), ("type", test.tpr_by_type)):
        if len(rates) > 1 and (kind == "type" or rates != test.tpr_by_type):
            caption = f"Lines are 95% intervals.{_describe_limit(len(rates), MAX_BARS)}"
            draw = partial(figures.detection_rates, rates)
            yield FigureSpec(f"detection_by_{kind}", f"Detection by attack {kind}", caption, draw)
    if has_both_classes:
        counts = [[int(test.metrics[n] or 0) for n in row] for row in (("tn", "fp"), ("fn", "tp"))]
        draw = partial(figures.confusion_matrix, counts, ["normal", "attack"])
        if multiclass := test.multiclass:
            draw = partial(figures.confusion_matrix, multiclass.confusion, multiclass.classes)
        caption = "Test rows. Each cell is shaded by its fraction of its true class."
        yield FigureSpec("confusion", "Confusion matrix", caption, draw)


def _iter_latent_figures(run: RunView) -> Iterator[FigureSpec]:
    if "latent" not in run.varied_parameters:
        return
    command, latent = run.metadata.command_name, run.summary and run.summary.latent
    best_structure = run.select_matching_best(run.structure_parameters)
    suffix = _format_structure(run)
    for metric in dict.fromkeys([run.space.objective, "mcc", "auc"]):
        column = run.get_column(metric)
        if command == "scan":
            caption, draw = _build_seed_plot(run, column)
        elif latent and metric == run.space.objective:
            caption = f"The fitted mean, plus or minus two standard errors{suffix}."
            curve = latent.structures[0].to_dict()
            draw = partial(figures.latent_estimate, curve, best_structure, column)
        else:
            caption = "One point per trial." + " Other parameters vary too." * bool(suffix)
            best_trials = _get_best_trial_numbers(run)
            draw = partial(figures.trials_against_latent, run.best_epochs, column, best_trials)
        title = capitalise_first(format_column_name(column))
        yield FigureSpec(f"latent_{metric}", title, caption, draw)
    if "test_mcc" in run.scored_trials and run.scored_trials["test_mcc"].notna().any():
        caption, draw = _build_seed_plot(run, "test_mcc")
        yield FigureSpec("latent_test_mcc", "Test MCC", f"{caption} Not used for selection.", draw)
        caption = f"On test rows{suffix}; at most the eight classes with the lowest rates."
        draw = partial(figures.detection_against_latent, best_structure)
        yield FigureSpec("latent_detection", "Detection by attack class", caption, draw)
    layer_parameters = FAMILIES[run.space.model].structure_parameters
    if by := [name for name in layer_parameters if name in run.varied_parameters]:
        by, trials = (by[-1:], run.best_epochs) if command == "search" else (by, run.scored_trials)
        caption = f"The mean of each cell's trials{', pruned ones too' * (command == 'search')}."
        draw = partial(figures.heat_map, trials, run.get_column(), by, octaves=command != "scan")
        title = f"Latent size and {by[-1].replace('hidden', 'hidden layers')}"
        yield FigureSpec("heat_map", title, f"{caption} An empty cell has none.", draw)


def _build_seed_plot(run: RunView, column: str) -> tuple[str, partial[Figure]]:
    """Return the caption and the draw function of a scan's `column` against latent size."""
    trials = _select_best_structures(run)
    draw = partial(figures.against_latent, trials, column, run.structure_parameters)
    caption = f"Bands are one standard deviation over {'folds and ' * bool(run.space.folds)}seeds."
    if not trials.duplicated(run.varied_parameters).any():
        caption = "With one trial per size, the variance between seeds is unknown."
    if len(trials) < len(run.scored_trials):
        caption += f" The best {MAX_STRUCTURES} structures are shown."
    if column == run.get_column() and run.summary and (latent := run.summary.latent):
        caption += f" The best size and its ties are marked{_format_structure(run)}."
        draw = partial(draw, best=latent.size, ties=latent.ties)
    return caption, draw


def _select_best_structures(run: RunView) -> pd.DataFrame:
    if not run.structure_parameters:
        return run.scored_trials
    means = run.scored_trials.groupby(run.varied_parameters)[run.get_column()].mean()
    best = means.groupby(run.structure_parameters).max().nlargest(MAX_STRUCTURES)
    return run.scored_trials.merge(best.index.to_frame(index=False))


def _iter_trial_figures(run: RunView) -> Iterator[FigureSpec]:
    caption = f"One line per trial, scored at its best {format_column_name(run.get_column('auc'))}."
    if (trial_count := run.curves["trial"].nunique()) > MAX_CURVES:
        caption += f" A random sample of {MAX_CURVES} of {trial_count:,} is drawn."
    best_trials = _get_best_trial_numbers(run)
    draw = partial(figures.learning_curves, run.curves, run.get_column(), best_trials)
    yield FigureSpec("learning_curves", "Learning curves", caption, draw)
    if can_compute_importance(run):
        yield FigureSpec(
            "importance",
            "Parameter importance",
            "How much each parameter distinguishes the best quarter of the configurations, by "
            "Optuna's PED-ANOVA. The values sum to 100% even if no parameter has an effect.",
            lambda: figures.parameter_importance(compute_importance(run)),
        )
    if run.family and (row_counts := run.family.notes.get("generated")):
        caption = "The rows that the oversampler added for one trial. They are used only to train."
        draw = partial(figures.generated_rows, row_counts)
        yield FigureSpec("generated_rows", "Generated rows by class", caption, draw)


def _get_best_trial_numbers(run: RunView) -> list[int]:
    return run.select_matching_best(run.varied_parameters)["trial"].tolist()


def _format_structure(run: RunView) -> str:
    """Return the end of a caption that names the best structure, if there are several."""
    text = format_parameters({name: run.best_config[name] for name in run.structure_parameters})
    return f", for {text}" if text else ""


def _describe_limit(count: int, limit: int) -> str:
    return f" The {limit} most frequent of {count} are shown." if count > limit else ""
