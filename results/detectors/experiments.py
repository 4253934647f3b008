"""The experiments. Each is one run of raysearch or of its peers, and gives a record of metrics."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import raysearch
from raysearch.data import DataOptions, Dataset, Encoding, load_dataset, subsample_evenly
from raysearch.execution.in_process import InProcessExecutor
from raysearch.metrics.binary import select_threshold
from raysearch.models.baselines import fit_nearest_neighbours
from raysearch.problem import Problem
from raysearch.tuning.space_loader import load_space
from raysearch.workflows.run import EXECUTOR_FACTORY

FLOW_SETS = {
    "NSL-KDD": "nsl-kdd",
    "UNSW-NB15": "unsw-nb15",
    "N-BaIoT": "{}/n-baiot-pooled",
    "CICIDS2017": "{}/flows/cicids2017-sample.csv.gz",
    "CIC-DDoS2019": "{}/flows/cic-ddos2019-sample.csv.gz",
    "NF-BoT-IoT": "{}/flows/nf-bot-iot-v2-sample.csv.gz",
    "IoT-23": "{}/flows/iot-23-capture-34.csv.gz",
}
_TABULAR = (
    "annthyroid cardio fault letter magic-gamma mammography optdigits pageblocks waveform wilt"
)
TABULAR_SETS = {name: f"{{}}/tabular/{name}.csv.gz" for name in _TABULAR.split()}
SOURCES = FLOW_SETS | TABULAR_SETS | {"NSL-KDD 20%": "nsl-kdd-20"}
PYOD_DETECTORS = ("KNN", "LOF", "OCSVM", "CBLOF", "IForest")
MAX_PYOD_ROWS = 10_000
"""The training rows of PyOD's detectors, some of which take quadratic time."""

Record = dict[str, Any]


class Experiment(NamedTuple):
    method: str
    """A value of `--model`, `unlabelled` or `pyod`."""
    data: str
    seed: int
    holdout: str = ""

    def load_dataset(self) -> Dataset:
        source = SOURCES[self.data].format(os.environ["RAYSEARCH_DATA"])
        return load_dataset(source, DataOptions(holdout=self.holdout or ()), self.seed)


def iter_experiments(seed: int) -> Iterator[Experiment]:
    yield Experiment("icvae-dnn", "NSL-KDD 20%", seed)
    for method in ("auto", "ae", "unlabelled", "pyod"):
        names = FLOW_SETS if method in ("auto", "ae") else FLOW_SETS | TABULAR_SETS
        yield from (Experiment(method, name, seed) for name in names)
    for name in FLOW_SETS:
        if len(classes := Experiment("auto", name, seed).load_dataset().train_classes[1:]) > 1:
            yield from (Experiment("auto", name, seed, holdout) for holdout in classes)


def remove_attacks(dataset: Dataset) -> Dataset:
    """Return `dataset` with only normal rows to train and validate on."""
    train, validation = (r[dataset.row_type[r] == 0] for r in (dataset.train, dataset.validation))
    return replace(dataset, train=train, validation=validation)


def run_experiment(experiment: Experiment, dataset: Dataset, output_directory: Path) -> Record:
    if experiment.method in ("unlabelled", "pyod"):
        dataset = remove_attacks(dataset)
    if experiment.method == "pyod":
        return {"auc": dict(_iter_pyod_aucs(dataset))}
    model = "auto" if experiment.method == "unlabelled" else experiment.method
    with EXECUTOR_FACTORY.set(InProcessExecutor):
        options = {"model": model, "seed": dataset.seed, "out": output_directory, "quiet": True}
        result = raysearch.search(dataset, **options)
    summary, detector = result.summary, result.detector
    score = detector.score_table(dataset.table, dataset.test).score
    is_normal = dataset.row_type[dataset.test] == 0
    record = {
        "test": summary["best"]["test"],
        "members": summary["best"]["members"],
        "baselines": {name: b["test"] for name, b in summary.get("baselines", {}).items()},
        "best_baseline": summary.get("best_baseline", {}).get("name"),
        "fpr": {
            str(max_fpr): (score[is_normal] > detector.with_max_fpr(max_fpr).threshold).mean()
            for max_fpr in (0.01, 0.05)
            if max_fpr * len(detector.normal_scores) >= 1
        },
    }
    if experiment.method == "auto":
        is_target, fpr = ~is_normal, 0.01
        scores = {"raysearch": score, "gradient boosting": _score_gradient_boosting(dataset)}
        if experiment.holdout:
            is_target = dataset.row_class[dataset.test] == dataset.classes.index(experiment.holdout)
            scores["nearest neighbours"], fpr = _score_nearest_neighbours(dataset), 0.05
        record["tpr"] = {n: compute_tpr(s[is_normal], s[is_target], fpr) for n, s in scores.items()}
    return record


def compute_tpr(normal: NDArray, attacks: NDArray, fpr: float) -> float:
    """Return the point of the test ROC curve with the highest FPR that is at most `fpr`."""
    return float((attacks > np.sort(normal)[-1 - int(fpr * len(normal))]).mean())


def _score_gradient_boosting(dataset: Dataset) -> NDArray:
    """scikit-learn's default settings, on all training rows."""
    encoding = Encoding.fit(dataset, dataset.train, "log-standard")
    train, test = (encoding.encode(dataset.table, r) for r in (dataset.train, dataset.test))
    model = HistGradientBoostingClassifier(random_state=dataset.seed)
    return model.fit(train, dataset.row_type[dataset.train] > 0).decision_function(test)


def _score_nearest_neighbours(dataset: Dataset) -> NDArray:
    """The summary's baseline, with the best of the five scalings on validation rows."""
    problem, fitted = Problem(dataset, load_space("ae"), dataset.seed), {}
    for scaling in problem.list_scalings():
        data = problem.build_training_data(scaling, None)
        score_rows, rows = fit_nearest_neighbours(data.train, dataset.seed), data.validation
        policy = problem.evaluation_config.policy
        metrics = select_threshold(score_rows(rows.x), rows.classes > 0, rows.weight, policy)
        fitted[scaling, score_rows] = metrics.mcc.item()
    scaling, score_rows = max(fitted, key=fitted.__getitem__)
    return score_rows(problem.encode_test(scaling, None).x)


def _iter_pyod_aucs(dataset: Dataset) -> Iterator[tuple[str, float]]:
    from importlib import import_module

    encoding = Encoding.fit(dataset, dataset.train, "log-standard")
    rows = subsample_evenly(dataset.train, MAX_PYOD_ROWS), dataset.test
    train, test = (encoding.encode(dataset.table, r) for r in rows)
    for name in PYOD_DETECTORS:
        model = getattr(import_module(f"pyod.models.{name.lower()}"), name)()
        if "random_state" in model.get_params():
            model.set_params(random_state=dataset.seed)
        score = model.fit(train).decision_function(test)
        yield name, roc_auc_score(dataset.row_type[dataset.test] > 0, score)
