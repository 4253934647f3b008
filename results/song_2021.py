"""Song's tables and figures from a scan of one of his spaces.

    python -m results.song_2021 SCAN [--figures DIR]

For nsl-kdd-song, the tables include the paper's rows.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from raysearch.data import NORMAL, load_dataset
from raysearch.evaluation.export import export_detector
from raysearch.problem import Problem
from raysearch.reporting.figures import style
from raysearch.reporting.figures.latent import against_latent, detection_against_latent
from raysearch.reporting.figures.scores import score_densities
from raysearch.storage.run_directory import RunDirectory
from raysearch.storage.summary import read_summary
from results.markdown import format_table

DATA = "nsl-kdd-song"
METRICS = ["threshold_z", *(f"test_{n}" for n in ("accuracy", "tpr", "fpr", "mcc", "f1", "auc"))]
COUNTS = [f"test_{name}" for name in ("tp", "fp", "fn", "tn")]
HEADINGS = ["Threshold", "Accuracy", "TPR", "FPR", "MCC", "F1", "AUC"]

# Song, Hyun and Cheong 2021, Tables 5 to 7: latent size, mean metrics, best seed, its counts.
PAPER = {
    (5, 32): (
        4,
        (2.846, 0.840, 0.757, 0.051, 0.705, 0.842, 0.960),
        (2.120, 0.887, 0.851, 0.066, 0.778, 0.895, 0.961),
        (10_920, 636, 1913, 9075),
    ),
    (5, 64): (
        3,
        (2.488, 0.848, 0.782, 0.065, 0.712, 0.853, 0.960),
        (2.090, 0.885, 0.859, 0.081, 0.771, 0.894, 0.961),
        (11_019, 768, 1814, 8925),
    ),
    (7, 64): (
        9,
        (2.840, 0.847, 0.777, 0.061, 0.711, 0.852, 0.959),
        (2.340, 0.882, 0.826, 0.045, 0.774, 0.888, 0.971),
        (10_604, 428, 2229, 9283),
    ),
}


def format_tables(best_epochs: pd.DataFrame, paper: dict) -> Iterator[str]:
    """Sizes and seeds are selected by validation MCC. The paper's size is shown as well."""
    means, seeds, counts = [], [], []
    for (depth, width), structure_trials in best_epochs.groupby(["depth", "width"]):
        name = f"({depth},{width})"
        sizes = {"ours": structure_trials.groupby("latent")["val_mcc"].mean().idxmax()}
        if published := paper.get((depth, width)):
            size, mean, seed, confusion = published
            means.append([name, "paper", size, *(f"{value:.3f}" for value in mean)])
            seeds.append([name, "paper", size, *(f"{value:.3f}" for value in seed)])
            counts.append([name, "paper", size, *confusion])
            sizes["ours, at the paper's size"] = size
        for source, size in sizes.items():
            trials = structure_trials[structure_trials["latent"] == size]
            key = [name, source, size]
            best_trial = trials.loc[trials["val_mcc"].idxmax()]
            means.append(
                [*key, *(f"{trials[n].mean():.3f} ± {trials[n].std():.3f}" for n in METRICS)]
            )
            seeds.append([*key, *(f"{best_trial[name]:.3f}" for name in METRICS)])
            counts.append([*key, *best_trial[COUNTS].astype(int)])
    seed_count = best_epochs["seed"].nunique()
    key_headings = ["Structure", "Source", "Latent"]
    yield f"## Mean over {seed_count} seeds\n\n{format_table([*key_headings, *HEADINGS], means)}"
    yield f"## The best seed\n\n{format_table([*key_headings, *HEADINGS], seeds)}"
    count_headings = [*key_headings, "TP", "FP", "FN", "TN"]
    yield f"## Its confusion matrix\n\n{format_table(count_headings, counts)}"


def format_size_effect(best_epochs: pd.DataFrame) -> str:
    rows = []
    for (depth, width), structure_trials in best_epochs.groupby(["depth", "width"]):
        by_size = structure_trials.groupby("latent")["test_mcc"]
        means = by_size.mean()
        validation_means = structure_trials.groupby("latent")["val_mcc"].mean()
        rows.append(
            [
                f"({depth},{width})",
                *(f"{means[size]:.3f} at {size}" for size in (means.idxmin(), means.idxmax())),
                f"{by_size.var().mean() ** 0.5:.3f}",
                f"{stats.f_oneway(*(seeds for _, seeds in by_size)).pvalue:.2g}",
                f"{means.corr(validation_means, method='spearman'):.2f}",
            ]
        )
    headings = [
        "Lowest",
        "Highest",
        "Standard deviation between seeds",
        "ANOVA p",
        "Rank correlation with validation",
    ]
    return f"## Mean test MCC over latent sizes\n\n{format_table(['Structure', *headings], rows)}"


def plot_against_size(best_epochs: pd.DataFrame) -> Figure:
    """Song's Figures 4 to 6: a row per structure."""
    structures = best_epochs.groupby(["depth", "width"])
    figure = Figure((9, 2.6 * len(structures)), layout="constrained")
    panels = figure.subplots(len(structures), 2, squeeze=False)
    for ((depth, width), structure_trials), (left, right) in zip(structures, panels, strict=True):
        against_latent(structure_trials, "test_mcc", axes=left)
        left.set_ylabel(f"test MCC of ({depth},{width})")
        detection_against_latent(structure_trials, axes=right)
    return figure


def plot_r2l_scores(scan: Path) -> Figure:
    """Song's Figure 7: the (5,64) model at his best and worst sizes, each with its best seed."""
    directory = RunDirectory(scan)
    problem = Problem(load_dataset(DATA), directory.space, directory.metadata.settings["seed"])
    dataset, figure = problem.dataset, Figure((9, 2.4), layout="constrained")
    names = np.array(dataset.classes)[dataset.row_class[dataset.test]]
    for size, axes in zip((3, 1), figure.subplots(1, 2), strict=True):
        config = problem.space.build_config({"depth": 5, "width": 64, "latent": size})
        detector = export_detector({"ae": problem}, directory, {"ae": config}).selected.detector
        score = detector.score_table(dataset.table, dataset.test).score
        scores = pd.DataFrame({"class": names, "score": score})[np.isin(names, [NORMAL, "R2L"])]
        score_densities(scores, detector.threshold, axes=axes)
        axes.set_xlabel(f"z score at latent size {size}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--figures", type=Path, help="save the figures in this directory")
    arguments = parser.parse_args()
    trials = pd.read_parquet(arguments.scan / "trials.parquet")
    best_epochs = trials.query("best and state == 'complete'")
    paper = PAPER if read_summary(arguments.scan)["data"]["name"] == DATA else {}
    print(*format_tables(best_epochs, paper), format_size_effect(best_epochs), sep="\n")
    if arguments.figures:
        style.save(plot_against_size(best_epochs), arguments.figures / "against-size")
        if paper and (arguments.scan / "trials").exists():  # A stored scan has no weights.
            style.save(plot_r2l_scores(arguments.scan), arguments.figures / "r2l-scores")


if __name__ == "__main__":
    main()
