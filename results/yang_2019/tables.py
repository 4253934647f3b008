"""Markdown tables of this project's metrics beside the paper's."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from raysearch.metrics.confusion import ConfusionCounts
from results.icvae_dnn_seeds import format_percent
from results.yang_2019.protocols import Record

PAPER = yaml.safe_load(Path(__file__).with_name("paper.yaml").read_text())
BINARY_METRICS = {
    "Accuracy": "accuracy",
    "Recall": "tpr",
    "Precision": "precision",
    "F1": "f1",
    "FPR": "fpr",
}
CLASS_ACCURACY = "Class accuracy"


def compute_seed_metrics(confusions: Sequence, classes: Sequence[str]) -> dict[str, list[float]]:
    """Return each table column's value for each seed."""
    by_seed = []
    for counts in map(np.array, confusions):
        binary = ConfusionCounts(
            counts[1:, 1:].sum(), counts[0, 1:].sum(), counts[1:, 0].sum(), counts[0, 0]
        )
        by_seed.append(
            dict(zip(classes, counts.diagonal() / counts.sum(1), strict=True))
            | {column: binary.compute_metrics()[name] for column, name in BINARY_METRICS.items()}
            | {CLASS_ACCURACY: counts.trace() / counts.sum()}
        )
    return {column: [values[column] for values in by_seed] for column in by_seed[0]}


def describe_accuracy(by_model: Mapping[str, Mapping[str, list[float]]]) -> str:
    """Compare ICVAE-DNN's accuracy on KDDTest+ with the paper's and the best baseline's."""
    accuracy = {model: 100 * np.mean(values["Accuracy"]) for model, values in by_model.items()}
    icvae_accuracy, table = accuracy.pop("ICVAE-DNN"), PAPER["KDDTest+"]
    best_baseline = max(accuracy, key=accuracy.__getitem__)

    def describe_difference(reference: float) -> str:
        difference = icvae_accuracy - reference
        return f"{abs(difference):.1f} points {'below' if difference < 0 else 'above'}"

    paper_accuracy = table["ICVAE-DNN"][table["columns"].index("Accuracy")]
    return (
        f"accuracy is {describe_difference(paper_accuracy)} the paper's, and "
        f"{describe_difference(accuracy[best_baseline])} that of the best other model, "
        f"{best_baseline}."
    )


def format_aligned_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    alignments = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *rows))


def format_detection_table(
    confusions: Mapping[str, Sequence], classes: Sequence[str], data: str, with_paper: bool = True
) -> str:
    """Format each model's metrics from its `confusions`. `data` names the paper's test set."""
    columns, rows = PAPER[data]["columns"], []
    for model, values in confusions.items():
        metrics = compute_seed_metrics(values, classes)
        rows.append(
            [model, *(format_percent(metrics[column]) for column in (*columns, CLASS_ACCURACY))]
        )
        if with_paper and model in PAPER[data]:
            rows.append(["*in the paper*", *(f"*{value:.2f}*" for value in PAPER[data][model]), ""])
    return format_aligned_table(["Model", *columns, CLASS_ACCURACY], rows)


def format_generation_table(record: Record, data: str) -> str:
    """Format the generated row counts. One that differs between seeds is shown as a range."""

    def format_count(name: str, key: str) -> str:
        values = [table[name][key] for table in record["generated"]]
        return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))

    return format_aligned_table(
        ["Class", "Original", "Generated", "Shortfall", "*Paper: original*", "*Paper: generated*"],
        (
            [name, *(format_count(name, key) for key in ("original", "generated", "shortfall"))]
            + [f"*{count:,}*" for count in paper_counts]
            for name, paper_counts in PAPER[data].items()
        ),
    )
