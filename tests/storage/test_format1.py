"""Run directories and detectors of the first release open, score, report, resume and extend.

Every expected value was written by that release: see format1/generate.py.
"""

import json
import os
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import raysearch

ARCHIVE = Path(__file__).with_name("format1") / "runs.tar.xz"
CASES = [
    f"{model}-{command}"
    for model in ("ae", "icvae-dnn")
    for command in ("search", "scan", "latent")
]
# Another CPU rounds differently, which can swap the order of a few validation rows.
AUC_TOLERANCE = 5e-3


@pytest.fixture(params=CASES)
def case(request, tmp_path, monkeypatch):
    """The directory of one model and command, in a working directory that holds the data."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path(request.param)


def read_json(path):
    return json.loads(path.read_text())


def repeat_command(case, directory_name, **overrides):
    command = getattr(raysearch, case.name.rpartition("-")[2])
    options = read_json(case / "options.json")["options"] | overrides
    return command("flows.csv", **options, out=case / directory_name)


def assert_same_predictions(detector, case):
    expected = pd.read_parquet(case / "predictions.parquet")
    actual = detector.predict("new-flows.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-3, atol=1e-3)


def assert_trains_like_release(case, trials, stored_trials, expected_trials):
    """Stored evaluations are unchanged, and new ones have the AUC that the release reached.

    An adaptive strategy may choose other trials on another CPU, so only a scan must have them all.
    """
    stored = stored_trials.query("epoch > 0")[["trial", "epoch", "latent", "seed", "val_auc"]]
    assert len(trials.merge(stored)) == len(stored) > 0
    assert "paused" not in set(trials["state"])
    common = trials.merge(expected_trials, on=["latent", "seed", "epoch"], suffixes=("", "_old"))
    assert len(common) > len(stored)
    assert common["val_auc"].tolist() == pytest.approx(
        common["val_auc_old"].tolist(), abs=AUC_TOLERANCE
    )
    if case.name.endswith("scan"):
        assert len(common) == len(trials) == len(expected_trials)


def test_finished_run_opens(case):
    result = raysearch.Result(case / "finished")
    assert result.summary == read_json(case / "finished/summary.json")
    assert result.detector.threshold == result.summary["best"]["threshold"]
    best_rows = result.trials.query("best")
    assert [trial.value for trial in result.study.trials] == best_rows["val_mcc"].tolist()


def test_detector_gives_release_predictions(case):
    assert_same_predictions(raysearch.Detector.load(case / "finished/detector"), case)


def test_finished_and_interrupted_runs_are_reported(case):
    test_metrics = read_json(case / "finished/summary.json")["best"]["test"]
    assert f"Detects {test_metrics['tpr']:.1%}" in raysearch.report(case / "finished").read_text()
    assert "unfinished" in raysearch.report(case / "interrupted").read_text()


def test_repeating_finished_command_exports_same_detector(case, in_process_executor):
    expected = read_json(case / "finished/summary.json")
    with in_process_executor():
        result = repeat_command(case, "finished")
    assert result.summary["cost"]["epochs"] == expected["cost"]["epochs"]
    new_defaults = {"decay_fraction": 0, "checkpoint": "best"}
    assert result.summary["best"]["config"] == expected["best"]["config"] | new_defaults
    assert result.summary["best"]["test"] == pytest.approx(expected["best"]["test"], abs=1e-3)
    assert_same_predictions(result.detector, case)


def test_interrupted_run_resumes(case, in_process_executor):
    stored = pd.read_parquet(case / "interrupted/trials.parquet")
    assert len(stored.query("state == 'paused' and epoch > 0"))
    with in_process_executor():
        trials = repeat_command(case, "interrupted").trials
    expected = pd.read_parquet(case / "finished/trials.parquet")
    assert_trains_like_release(case, trials, stored, expected)


@pytest.mark.parametrize("case", ["ae-scan"], indirect=True)
def test_truncated_checkpoints_without_checksum_are_trained_again(case, in_process_executor):
    for path in (case / "finished/trials").iterdir():
        os.truncate(path, 200)
    with in_process_executor():
        assert_same_predictions(repeat_command(case, "finished").detector, case)


def test_finished_run_extends(case, in_process_executor):
    stored = pd.read_parquet(case / "finished/trials.parquet")
    with in_process_executor():
        result = repeat_command(case, "finished", **read_json(case / "options.json")["extend"])
    expected = pd.read_parquet(case / "extended.parquet")
    assert_trains_like_release(case, result.trials, stored, expected)
