"""ICVAE-DNN from a user's table to predictions, on Ray."""

import statistics

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, matthews_corrcoef

import raysearch
from raysearch.errors import InputError

SPACE = {
    "model": "icvae-dnn",
    "epochs": 6,
    "seeds": 2,
    "folds": 3,
    "objective": "class_mcc",
    "threshold": "zero",
    "weighting": "rows",
    "max_fpr": None,
    "parameters": {
        "hidden": ["16-8", "24-12"],
        "latent": 6,
        "learning_rate": 1e-2,
        "icvae_epochs": 4,
        "k": 2,
        "batch_size": 64,
    },
}


def make_flows(counts, seed):
    """Floods have high values in `packets`, and scans in `ports`."""
    label = np.repeat(list(counts), list(counts.values()))
    values = np.random.default_rng(seed).normal(10, 1, (len(label), 4))
    frame = pd.DataFrame(values, columns=["packets", "ports", "size", "gap"]).assign(label=label)
    frame.loc[label == "flood", "packets"] += 6
    frame.loc[label == "scan", "ports"] += 6
    return frame


TRAIN = make_flows({"normal": 600, "flood": 240, "scan": 30}, 0)
TEST = make_flows({"normal": 100, "flood": 50, "scan": 50}, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier") / "run"
    return raysearch.scan(TRAIN, test=TEST, space=SPACE, cpus=1, out=directory, quiet=True)


def test_every_config_trains_on_every_fold_and_best_is_refitted(run):
    trials = run.trials.query("best")
    folds = trials.query("role != 'refit'")
    assert folds.groupby(["hidden", "fold"]).size().tolist() == [2] * 6
    best_hidden = folds.groupby("hidden")["val_class_mcc"].mean().idxmax()
    assert trials.query("role == 'refit'")["hidden"].tolist() == [best_hidden] * 2
    assert run.summary["best"]["config"]["hidden"] == best_hidden


def test_summary_counts_rows_generated_for_refit(run):
    assert run.summary["best"]["notes"]["generated"] == {
        "normal": {"original": 600, "generated": 0, "shortfall": 0},
        "flood": {"original": 240, "generated": 360, "shortfall": 0},
        "scan": {"original": 30, "generated": 570, "shortfall": 0},
    }


def test_predictions_include_class_probabilities_and_cause(run):
    rows = raysearch.predict(run, TEST.drop(columns="label"))
    np.testing.assert_allclose(rows[["p_normal", "p_flood", "p_scan"]].sum(axis=1), 1, atol=1e-5)
    assert rows["attack"].tolist() == (rows["p_normal"] < 0.5).tolist()
    assert (rows["class"] == TEST["label"]).mean() > 0.9
    causes = rows.query("attack == 1").groupby("class")["cause_1"].agg(statistics.mode)
    assert causes.to_dict() == {"flood": "packets", "scan": "ports"}


def test_summary_metrics_match_predictions(run):
    predicted, expected_classes = raysearch.predict(run, TEST)["class"], TEST["label"]
    multiclass = run.summary["tests"]["test"]["multiclass"]
    expected = confusion_matrix(expected_classes, predicted, labels=multiclass["classes"])
    assert multiclass["confusion"] == expected.tolist()
    assert multiclass["mcc"] == pytest.approx(matthews_corrcoef(expected_classes, predicted))
    binary_accuracy = ((predicted == "normal") == (expected_classes == "normal")).mean()
    assert run.summary["best"]["test"]["accuracy"] == pytest.approx(binary_accuracy)


def test_unlabelled_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="no attack rows"):
        raysearch.search(TRAIN.query("label == 'normal'"), model="icvae-dnn", out=tmp_path)
