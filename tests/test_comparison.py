import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import raysearch
from raysearch import InputError
from raysearch.execution.replay import ReplayExecutor
from raysearch.storage.stored_scan import StoredScan
from raysearch.tuning.strategies.grid import GridSearch
from raysearch.tuning.strategies.latent_size import LatentSizeSearch
from raysearch.tuning.strategies.shortlist import build_fixed_size_search
from raysearch.workflows.compare import run_replays
from raysearch.workflows.replay_cases import ReplayCase
from raysearch.workflows.replay_summary import summarise_replays

SCANS = Path(__file__).parents[1] / "results/latent/scans"


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    for name in ("LATENT_BUDGETS", "SEARCH_BUDGETS"):
        monkeypatch.setattr(f"raysearch.workflows.replay_cases.{name}", (2,))


def test_live_latent_run_matches_its_replay(demo_scan, in_process_executor, tmp_path):
    with in_process_executor():
        live = raysearch.latent(
            space=Path(__file__).with_name("quick-scan.yaml"), width=16, trials=10, out=tmp_path
        )
    scan = StoredScan.read(demo_scan.path)
    strategy = LatentSizeSearch(scan.space, 10)
    trials = ReplayExecutor(scan.curves, range(4)).execute(strategy)
    table = live.trials.query("best")
    assert [(t.config.latent, t.seed) for t in trials] == list(
        zip(table["latent"], table["seed"], strict=True)
    )
    assert [t.get_metric("mcc") for t in trials] == pytest.approx(
        table["val_mcc"].tolist(), abs=2e-3
    )
    assert strategy.select_best(trials).latent == live.summary["latent"]["size"]
    assert live.summary["best"]["config"]["latent"] == live.summary["latent"]["size"]


def test_full_scan_of_the_visible_seeds_has_zero_regret(demo_scan):
    scan = StoredScan.read(demo_scan.path)
    full_scan = GridSearch(scan.space, seed_count=2)
    replays = run_replays([scan], [[ReplayCase("all", 14, full_scan, repeat_count=6)]])
    assert replays["regret"].tolist() == [0] * 6
    assert replays["epochs"].tolist() == [7 * 2 * 6] * 6


def test_replays_stop_their_worker_processes(demo_scan):
    scan = StoredScan.read(demo_scan.path)
    case = ReplayCase("one", 1, build_fixed_size_search(scan.space, 3), repeat_count=2)
    run_replays([scan], [[case, case]])
    assert not multiprocessing.active_children()


def test_compare_needs_only_the_scan_tables(demo_scan, tmp_path):
    for name in ("run.json", "trials.parquet", "summary.json"):
        shutil.copy(demo_scan.path / name, tmp_path)
    table = raysearch.compare(tmp_path, repeats=2, out=tmp_path / "compared").table
    samplers = {name + pruner for name in ("random", "tpe", "gp") for pruner in ("", " + asha")}
    assert set(table["strategy"]) >= {
        "latent",
        "largest size",
        "8 sizes x 3 seeds",
        "TwoNN",
        *samplers,
    }


def test_summary_has_the_t_interval_of_the_mean_regret(demo_scan):
    regrets = np.random.default_rng(0).normal(0.01, 0.02, 7)
    replays = pd.DataFrame({"strategy": "a", "budget": 8, "regret": regrets, "repeat": range(7)})
    replays = replays.assign(scan=0, epochs=1, random_regret=0)
    (row,) = summarise_replays([StoredScan.read(demo_scan.path)], replays)["strategies"]
    assert row["regret"] == pytest.approx(regrets.mean())
    assert row["interval"] == pytest.approx(
        list(stats.ttest_1samp(regrets, 0).confidence_interval())
    )


def test_several_scans_give_paired_intervals_over_data_sets():
    names = "nsl-kdd-ae", "nsl-kdd-icvae-dnn", "unsw-nb15-ae", "n-baiot-ae"
    scans = [StoredScan.read(SCANS / name) for name in names]
    regrets = np.random.default_rng(0).normal(0.01, 0.02, (2, 4, 5))  # (strategy, scan, repeat)
    index = pd.MultiIndex.from_product([["a", "b"], range(4), range(5)])
    replays = index.to_frame(index=False, name=["strategy", "scan", "repeat"])
    replays = replays.assign(regret=regrets.ravel(), budget=8, epochs=1, random_regret=0)
    summary = summarise_replays(scans, replays)
    by_scan = regrets.mean(2)
    first, second = np.c_[by_scan[:, :2].mean(1), by_scan[:, 2:]]  # NSL-KDD counts once.
    row = summary["strategies"][1]
    assert (summary["scan"]["data_sets"], row["regret"]) == (3, pytest.approx(second.mean()))
    assert row["difference_interval"] == pytest.approx(
        list(stats.ttest_rel(second, first).confidence_interval())
    )
    assert row["worst"] == pytest.approx(by_scan[1].max())


def test_compare_takes_several_scans_without_attack_labels(tmp_path):
    scans = [SCANS / "cardio-unlabelled", SCANS / "fault-unlabelled"]
    comparison = raysearch.compare(scans, repeats=2, out=tmp_path)
    assert comparison.table.iloc[0][["strategy", "budget"]].tolist() == ["latent", 8]
    text = (comparison.path / "report.html").read_text()
    assert "over 2 data sets" in text
    assert "stand-in AUC lost" in text


def test_compare_rejects_scans_with_different_objectives():
    with pytest.raises(InputError, match=r"different objectives: mcc in .*cardio-ae and auc in"):
        raysearch.compare([SCANS / "cardio-ae", SCANS / "cardio-unlabelled"])


def test_compare_rejects_a_search_run(demo_search):
    with pytest.raises(InputError, match="needs a scan"):
        raysearch.compare(demo_search)
