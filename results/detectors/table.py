"""Format the experiments' records as one table."""

from collections.abc import Iterator, Sequence

import pandas as pd

from results.detectors.experiments import FLOW_SETS, PYOD_DETECTORS, TABULAR_SETS, Record
from results.markdown import format_table

SAME_SOURCE_SETS = [name for name in FLOW_SETS if name != "NSL-KDD"]
MIN_NORMAL_ROWS = {"0.05": 1, "0.01": 2000}
"""The normal test rows that a set needs for its FPR at each `--max-fpr` to be listed."""
BASELINES = ("nearest neighbours", "Gaussian", "PCA", "isolation forest")
INTRODUCTION = """\
# The default detectors

`python -m results.detectors` writes this page, and [the results](README.md#the-default-search)
give its method. A cell is the mean ± standard deviation over run seeds, on test rows. The last
column covers ten general tabular sets.

"""


def format_page(records: Sequence[Record]) -> str:
    for record in records:
        record["selected"] = record.get("baselines", {}).get(record.get("best_baseline"), {})
    runs = pd.json_normalize(list(records))
    # A seed counts for a data set only if it has every withheld type.
    type_counts = runs.groupby(["method", "data", "seed"])["holdout"].transform("size")
    is_complete = type_counts == type_counts.groupby([runs["method"], runs["data"]]).transform(
        "max"
    )
    runs = runs[is_complete | (runs["holdout"] == "")]
    table = format_table(["", *FLOW_SETS, "Flow sets", "Tabular"], _iter_rows(runs))
    return f"{INTRODUCTION}{table}\n{_describe_seed_counts(runs)}\n"


def _describe_seed_counts(runs: pd.DataFrame) -> str:
    """Name the experiments that have fewer seeds than the others."""
    groups = runs["method"].where(runs["holdout"] == "", "withheld types")
    data = runs["data"].where(~runs["data"].isin([*TABULAR_SETS]), "the tabular sets")
    counts = runs.groupby([groups, data])["seed"].nunique()
    exceptions = [
        f"{name} on {data}, {n}" for (name, data), n in counts.items() if n < counts.max()
    ]
    text = f"There are {counts.max()} run seeds."
    return f"{text} These have fewer: {'; '.join(exceptions)}." if exceptions else text


def _iter_rows(runs: pd.DataFrame) -> Iterator[list[str]]:
    withheld = runs.query("holdout != ''")
    by_method = dict(list(runs.query("holdout == ''").groupby("method")))
    auto, ae, unlabelled = (by_method[method] for method in ("auto", "ae", "unlabelled"))
    yield ["**Known attacks detected at 1% FPR**"]
    for name in ("raysearch", "gradient boosting"):
        yield _format_row(name, auto.query("data in @SAME_SOURCE_SETS"), f"tpr.{name}", ".1%")
    yield ["**Withheld types detected at 5% FPR**"]
    for name in ("raysearch", "gradient boosting", "nearest neighbours"):
        yield _format_row(name, withheld, f"tpr.{name}", ".1%")
    yield ["**The default search, at its own threshold**"]
    for name, format_spec in {"mcc": ".3f", "tpr": ".1%", "fpr": ".1%"}.items():
        yield _format_row(name.upper(), auto, f"test.{name}", format_spec)
    for metric in ("mcc", "auc"):
        yield [f"**`--model ae`: {metric.upper()}**"]
        yield _format_row("raysearch", ae, f"test.{metric}")
        yield _format_row("best cheap baseline on validation", ae, f"selected.{metric}")
        yield from (_format_row(n, ae, f"baselines.{n}.{metric}") for n in BASELINES[:2])
    yield ["**Without attack labels: AUC**"]
    yield _format_row("raysearch", unlabelled, "test.auc")
    yield _format_row("best cheap baseline on validation", unlabelled, "selected.auc")
    yield from (_format_row(n, unlabelled, f"baselines.{n}.auc") for n in BASELINES[:2])
    yield from (_format_row(f"PyOD {n}", by_method["pyod"], f"auc.{n}") for n in PYOD_DETECTORS)
    for max_fpr, min_count in MIN_NORMAL_ROWS.items():
        yield [f"**FPR with `--max-fpr {max_fpr}`**"]
        for name, rows in {"default": auto, "`--model ae`": ae, "no labels": unlabelled}.items():
            has_enough = rows["test.fp"] + rows["test.tn"] >= min_count
            rows = rows[has_enough.groupby(rows["data"]).transform("all")]
            yield _format_row(name, rows, f"fpr.{max_fpr}", ".1%", with_highest=True)
    yield ["**`--model icvae-dnn` on the 20% subset**"]
    classifier = by_method["icvae-dnn"].assign(data="NSL-KDD")
    for name, title in {"accuracy": "accuracy", "fpr": "FPR"}.items():
        yield _format_row(title, classifier, f"test.{name}", ".1%")[:2]


def _format_row(
    title: str,
    runs: pd.DataFrame,
    column: str,
    format_spec: str = ".3f",
    with_highest: bool = False,
) -> list[str]:
    """Average over withheld types first, so that each set and seed counts once."""
    values = runs.pivot_table(column, "seed", "data")

    def format_cell(names: Sequence[str]) -> str:
        if (selected := values.filter(names)).empty:
            return ""
        if with_highest and len(names) > 1:
            return f"at most {selected.mean().max():{format_spec}}"
        mean, std = selected.mean().mean(), selected.dropna().mean(axis=1).std()
        text = f"{mean:{format_spec}}"
        return text if pd.isna(std) else f"{text.rstrip('%')} ± {std:{format_spec}}"

    flow_sets = SAME_SOURCE_SETS if with_highest else [*FLOW_SETS]
    cells = [*([name] for name in FLOW_SETS), flow_sets, [*TABULAR_SETS]]
    return [title, *map(format_cell, cells)]
