"""The detector of a default search: its two branches, and the faults of real traffic."""

import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import raysearch
from raysearch.data import load_dataset
from raysearch.models import boosted_trees


def generate_traffic(seed, **row_counts):
    """Eight columns with two latent factors. Each attack type shifts its own column."""
    rng, loadings = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 8))
    label = np.repeat([*row_counts], [*row_counts.values()])
    values = rng.normal(size=(len(label), 2)) @ loadings + rng.normal(20, 0.2, (len(label), 8))
    for column, name in enumerate(["flood", "scan", "worm"]):
        values[label == name, column] += 12
    return pd.DataFrame(values).add_prefix("f").assign(label=label)


@pytest.fixture(scope="module")
def search(in_process_executor, tmp_path_factory):
    def run_search(data, **options):
        options = {"trials": 3, "seeds": 1, "epochs": 8} | options
        with in_process_executor(), pytest.MonkeyPatch.context() as patch:
            patch.setattr("raysearch.workflows.run.try_write_report", str)
            return raysearch.search(data, out=tmp_path_factory.mktemp("run"), **options)

    return run_search


@pytest.fixture(scope="module")
def result(search):
    return search(generate_traffic(0, normal=3000, flood=300, scan=300, worm=100), holdout="worm")


def test_alert_names_its_branch_class_and_cause(result):
    fresh = generate_traffic(1, normal=2000, flood=100, scan=100, worm=100)
    predictions = result.detector.predict(fresh)
    assert list(predictions)[:3] == ["score", "attack", "class"]
    assert list(predictions)[-8:-5] == ["cause_3", "branch", "observed_1"]
    described = predictions[["attack", "branch", "class", "cause_1"]].fillna("")
    expected = {
        "normal": (0, "", "normal", ""),
        "flood": (1, "classifier", "flood", "f0"),
        "scan": (1, "classifier", "scan", "f1"),
        "worm": (1, "anomaly", "", "f2"),
    }
    for label, row in expected.items():
        assert described[fresh["label"] == label].value_counts(normalize=True)[row] > 0.9, label


@pytest.mark.parametrize("max_fpr", [0.02, 0.1])
def test_fresh_normal_rows_keep_max_fpr(result, max_fpr):
    alerts = result.detector.predict(generate_traffic(2, normal=5000), max_fpr=max_fpr)["attack"]
    # Above the kth highest of n scores lies a fraction with the distribution Beta(k, n + 1 - k).
    row_count = len(result.detector.normal_scores)
    rank = int(max_fpr * row_count) + 1
    low, high = stats.beta(rank, row_count + 1 - rank).interval(0.99)
    assert low < alerts.mean() < high


def test_summary_lists_members_of_both_branches(result):
    best = result.summary["best"]
    assert [m["branch"] for m in best["members"]] == ["anomaly"] * 3 + ["classifier"] * 2
    assert best["network_gains"] == pytest.approx({"anomaly": 0, "classifier": 0}, abs=0.01)
    assert result.summary["tests"]["test"]["unseen"]["tpr"] == 1


def test_gradient_boosting_is_fitted_once_for_detector_and_baseline(search, monkeypatch):
    fit_booster = Mock(wraps=boosted_trees.fit_booster)
    monkeypatch.setattr(boosted_trees, "fit_booster", fit_booster)
    summary = search(generate_traffic(0, normal=1000, flood=200), trials=2).summary
    assert summary["baselines"]["gradient boosting"]["test"]["auc"] > 0.99
    assert fit_booster.call_count == 1


def test_anomaly_alerts_are_a_column_of_the_confusion_matrix_but_no_row(result):
    multiclass = result.summary["tests"]["test"]["multiclass"]
    assert multiclass["classes"][-2:] == ["worm", "(anomaly)"]
    assert np.shape(multiclass["confusion"]) == (4, 5)
    assert multiclass["confusion"][-1][-1] > 90
    assert "(anomaly)" in raysearch.report(result).read_text()


def test_copied_detector_repeats_the_stored_test_scores(result, tmp_path):
    shutil.copytree(result.path / "detector", tmp_path / "copy")
    data = generate_traffic(0, normal=3000, flood=300, scan=300, worm=100)
    rows = load_dataset(data, raysearch.options.DataOptions(holdout="worm")).test
    actual = raysearch.Detector.load(tmp_path / "copy").predict(data.iloc[rows])["score"]
    expected = pd.read_parquet(result.path / "scores.parquet")["score"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_folds_give_both_branches_and_count_each_row_once(search):
    result = search(generate_traffic(0, normal=1000, flood=200), folds=2, trials=2)
    assert "refitted" in result.summary["best"]["detector"]
    validation = result.summary["best"]["validation"]
    assert (validation["tp"] + validation["fn"], validation["fp"] + validation["tn"]) == (160, 800)
    assert set(result.detector.calibrations) == {"anomaly", "classifier"}


def test_autoencoder_folds_count_each_attack_once(search):
    result = search(generate_traffic(0, normal=1000, flood=200), folds=3, trials=1, model="ae")
    assert sum(result.summary["best"]["validation"][name] for name in ("tp", "fn")) == 160


@pytest.mark.filterwarnings("ignore:Columns whose values")
def test_one_trial_still_gives_a_classifier_branch(search):
    detector = search(generate_traffic(0, normal=500, flood=200), trials=1).detector
    predictions = detector.predict(generate_traffic(1, flood=50))
    assert set(predictions["branch"]) == {"classifier"}
    assert "class" not in predictions


def repeat_one_row(rows):
    rows.loc[(rows.index % 5 < 2) & (rows["label"] == "normal"), "f0":"f7"] = 20.0


def add_huge_cell(rows):
    rows.loc[(rows.index < 4) & (len(rows) == 3000), "f0"] = 2.0**32


def replace_signal_by_missing_value(rows):
    is_attack = rows["label"] != "normal"
    rows.loc[is_attack, "f0"] = np.nan


@pytest.mark.filterwarnings("ignore:Columns whose values")
@pytest.mark.parametrize("damage", [repeat_one_row, add_huge_cell, replace_signal_by_missing_value])
def test_unlabelled_search_survives_fault(search, damage):
    train, fresh = generate_traffic(0, normal=3000), generate_traffic(1, normal=2000, flood=200)
    damage(train)
    damage(fresh)
    metrics = search(train.drop(columns="label")).detector.predict(fresh).attrs["metrics"]
    assert metrics["tpr"] > 0.99
    assert metrics["fpr"] < 0.075


def test_unlabelled_attacks_in_training_rows_are_still_detected(search):
    result = search(generate_traffic(0, normal=3000, flood=27).drop(columns="label"), epochs=24)
    fresh = generate_traffic(1, normal=2000, flood=200)
    metrics = result.detector.predict(fresh, max_fpr=0.01).attrs["metrics"]
    assert metrics["tpr"] > 0.9
    assert metrics["fpr"] < 0.015
    assert 10 < result.summary["outlier_rows"] <= 27


def test_narrow_structure_gets_latent_sizes_below_the_default_range(search):
    result = search(generate_traffic(0, normal=300, flood=60), depth=7, width=16, epochs=1)
    assert set(result.trials["latent"]) <= {1, 2, 3}


def test_attacks_that_only_validation_rows_have_still_give_a_detector(search):
    rows = generate_traffic(0, normal=900, flood=100)
    rows["ts"] = 1.7e9 + np.r_[np.linspace(0, 1000, 900), np.linspace(700, 1000, 100)].round()
    assert search(rows, time_column="ts", trials=2).summary["best"]["test"]["mcc"] > 0.95
