"""The outputs of a run, and their consistency with each other."""

import numpy as np
import pandas as pd
import pytest
from optuna.trial import TrialState

import raysearch
from raysearch import InputError
from raysearch.data import load_dataset
from raysearch.data.datasets import demo
from raysearch.problem import Problem
from raysearch.tuning.space_loader import load_space

TINY_SPACE = {"epochs": 6, "seeds": 2, "parameters": {"width": 16, "latent": [2, 5]}}


def test_table_study_and_summary_agree(demo_search):
    table, study, cost = demo_search.trials, demo_search.study, demo_search.summary["cost"]
    assert not table.duplicated(["trial", "epoch"]).any()
    assert cost["epochs"] == table.groupby("trial")["epoch"].max().sum()
    best = table.loc[table.groupby("trial")["val_auc"].idxmax()]
    assert best["best"].all()
    assert [t.user_attrs["seed_value"] for t in study.trials] == best["val_mcc"].tolist()
    assert study.best_params.items() <= demo_search.summary["best"]["config"].items()
    assert study.best_value == pytest.approx(
        demo_search.summary["best"]["seeds"]["validation"]["mcc"]["mean"]
    )
    pruned = [trial.number for trial in study.get_trials(states=[TrialState.PRUNED])]
    assert pruned == best.query("state == 'pruned'")["trial"].tolist() != []


def test_only_complete_trials_keep_checkpoint(demo_search):
    stored = {int(path.stem.split("-")[0]) for path in (demo_search.path / "trials").iterdir()}
    assert stored == set(demo_search.trials.query("state == 'complete'")["trial"])


def test_search_detects_attacks_within_max_fpr(demo_search):
    summary = demo_search.summary
    assert summary["data"]["generated"]
    assert summary["best"]["validation"]["fpr"] <= 0.05
    assert summary["best"]["test"]["auc"] > 0.9
    assert summary["best"]["seeds"]["test"]["mcc"]["std"] > 0
    assert [row["max_fpr"] for row in summary["tests"]["test"]["trade"]] == [0.01, 0.05]
    assert set(summary["baselines"]) == {
        "Gaussian",
        "PCA",
        "nearest neighbours",
        "isolation forest",
    }
    assert not any(name.startswith("test_") for name in demo_search.trials)


def test_scan_worker_and_detector_give_same_test_metrics(demo_scan):
    best = demo_scan.summary["best"]
    best_trials = demo_scan.trials.query(
        "best and latent == @best_size", local_dict={"best_size": best["config"]["latent"]}
    )
    assert best_trials["test_mcc"].mean() == pytest.approx(
        best["seeds"]["test"]["mcc"]["mean"], abs=2e-3
    )


def test_scan_selects_latent_size_with_best_validation_mean(demo_scan):
    means = demo_scan.trials.query("best").groupby("latent")["val_mcc"].mean()
    assert demo_scan.summary["latent"]["size"] == means.idxmax()


def test_values_of_test_rows_influence_no_selection(in_process_executor, tmp_path):
    """The test file is replaced before loading, so a leak through the encoding would show too."""
    flows = pd.DataFrame(demo.generate_flows()).sample(3000, random_state=0)
    train, test = flows[:2000], flows[2000:]
    shifted = test.assign(**(test.select_dtypes("float") * 1000 + 1))
    summaries = []
    for name, test_rows in {"original": test, "shifted": shifted}.items():
        with in_process_executor():
            options = {"space": TINY_SPACE, "trials": 3, "out": tmp_path / name}
            summaries.append(raysearch.search(train, test=test_rows, **options).summary)
    original, changed = summaries
    assert original["best"]["test"] != changed["best"]["test"]
    for key in ("config", "detector", "threshold", "validation"):
        assert original["best"][key] == changed["best"][key]
    assert original["best_baseline"] == changed["best_baseline"]


def test_attack_types_have_equal_weight_and_training_attacks_validate():
    dataset = load_dataset("demo")
    split = Problem(dataset, load_space("ae"), 0).get_split(None)
    weights = np.bincount(dataset.row_type[split.validation], split.weight)
    assert weights == pytest.approx([1, 0.25, 0.25, 0.25, 0.25])
    assert not dataset.row_type[split.train].any()
    assert np.isin(split.validation, dataset.train).any()
    assert not np.isin(split.validation, np.r_[split.train, dataset.tests["test"]]).any()


def test_folds_validate_every_row_once_and_refit_trains_on_all(in_process_executor, tmp_path):
    with in_process_executor():
        result = raysearch.scan(
            space=TINY_SPACE | {"weighting": "rows"}, folds=3, seeds=1, out=tmp_path
        )
    roles = result.trials.query("best").groupby(["role", "fold"], dropna=False).size()
    assert roles.tolist() == [2, 2, 2, 1]
    dataset, validation = load_dataset("demo"), result.summary["best"]["validation"]
    assert sum(validation[n] for n in ("tp", "fp", "fn", "tn")) == len(dataset.train) + len(
        dataset.validation
    )
    assert result.summary["best"]["test"]["auc"] > 0.7
    normal_rows = dataset.validation[dataset.row_type[dataset.validation] == 0]
    assert result.detector.score_table(dataset.table, normal_rows).attack.mean() <= 0.05


def test_unlabelled_data_gives_detector_without_attack_metrics(in_process_executor, tmp_path):
    rng = np.random.default_rng(0)
    mixing = rng.random((2, 8))
    normal, unseen = (pd.DataFrame(rng.random((1500, 2)) @ mixing).add_prefix("v") for _ in "ab")
    with in_process_executor():
        result = raysearch.search(normal, trials=4, epochs=12, out=tmp_path)
    best = result.summary["best"]
    assert [best[split][n] for split in ("validation", "test") for n in ("auc", "mcc")] == [
        None
    ] * 4
    assert not any(name.startswith("val_") for name in result.trials)
    assert result.detector.predict(unseen)["attack"].mean() == pytest.approx(0.05, abs=0.03)
    assert result.detector.predict(unseen.assign(v0=unseen["v0"] + 1))["attack"].mean() > 0.95


def test_diverged_trial_is_recorded(in_process_executor, tmp_path):
    space = {"epochs": 2, "seeds": 1, "parameters": {"learning_rate": [1e-3, 1e30]}}
    with in_process_executor():
        result = raysearch.scan(space=space, out=tmp_path / "some")
        assert result.trials.groupby("learning_rate")["state"].last().tolist() == [
            "complete",
            "diverged",
        ]
        with pytest.raises(InputError, match="Every trial diverged"):
            raysearch.scan(
                space=space | {"parameters": {"learning_rate": 1e30}}, out=tmp_path / "all"
            )


def test_song_space_reaches_published_auc_on_nsl_kdd(data_dir, in_process_executor, tmp_path):
    space = load_space("song-2021", {"depth": 5, "width": 64, "latent": 3}).model_dump(mode="json")
    with in_process_executor():
        best = raysearch.scan("nsl-kdd-song", space=space, seeds=1, out=tmp_path).summary["best"]
    assert best["test"]["auc"] >= 0.94
    assert sum(best["test"][count] for count in ("tp", "fp", "fn", "tn")) == 22_544
