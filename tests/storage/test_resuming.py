import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

import raysearch
from raysearch import InputError
from raysearch.errors import Interrupted

SCAN_SPACE = Path(__file__).parents[1] / "quick-scan.yaml"
SCAN_OPTIONS = {"space": SCAN_SPACE, "width": 8, "seeds": 2, "quiet": True}
SPACE = {"epochs": 9, "seeds": 2, "parameters": {"width": 16, "latent": {"low": 1, "high": 7}}}


def assert_same_table(first, second):
    """Rounding can move a row across a threshold, so rates are compared and counts are not."""
    tables = (run.trials.filter(regex="^(?!test_(tp|fp|fn|tn)$)") for run in (first, second))
    pd.testing.assert_frame_equal(*tables, atol=5e-3, rtol=1e-2)


@pytest.fixture(scope="module")
def uninterrupted_run(in_process_executor, tmp_path_factory):
    with in_process_executor():
        return raysearch.scan(**SCAN_OPTIONS, out=tmp_path_factory.mktemp("uninterrupted"))


def test_interrupted_scan_prints_resume_command_and_resumes_to_same_table(
    in_process_executor, uninterrupted_run, tmp_path
):
    with (
        in_process_executor(max_members=2, task_seconds=0, max_tasks=3),
        pytest.raises(Interrupted) as interruption,
    ):
        raysearch.scan(**SCAN_OPTIONS, out=tmp_path)
    command = f"raysearch scan demo --space {SCAN_SPACE} --width 8 --seeds 2 --out {tmp_path}"
    assert command in str(interruption.value)
    assert "paused" in set(pd.read_parquet(tmp_path / "trials.parquet")["state"])

    with (tmp_path / "log.jsonl").open("ab") as log:
        log.write(b'{"seconds":9,"trained":[{"tri')  # A partial write.
    (tmp_path / "trials" / "5-3.safetensors").write_bytes(b"never logged")
    with in_process_executor():
        resumed = raysearch.scan(**SCAN_OPTIONS, out=tmp_path)
    assert_same_table(resumed, uninterrupted_run)
    assert resumed.summary["cost"]["epochs"] == 3 * 2 * 6


def test_interrupted_search_resumes_to_same_table(in_process_executor, tmp_path):
    options = {"space": SPACE, "trials": 12}
    with in_process_executor():
        expected = raysearch.search(**options, out=tmp_path / "uninterrupted")
    with in_process_executor(max_members=3, max_tasks=5), pytest.raises(Interrupted):
        raysearch.search(**options, out=tmp_path / "interrupted")
    with in_process_executor():
        resumed = raysearch.search(**options, out=tmp_path / "interrupted")
    assert_same_table(resumed, expected)


def test_more_seeds_extend_scan_and_keep_its_trials(
    in_process_executor, uninterrupted_run, tmp_path
):
    with in_process_executor():
        first = raysearch.scan(**SCAN_OPTIONS | {"seeds": 1}, out=tmp_path).summary["cost"]
        extended = raysearch.scan(**SCAN_OPTIONS, out=tmp_path)
    assert_same_table(extended, uninterrupted_run)
    assert extended.summary["cost"]["epochs"] == 2 * first["epochs"]
    assert extended.summary["cost"]["seconds"] > first["seconds"]


def test_time_limit_exports_detector_and_larger_limit_resumes(
    in_process_executor, uninterrupted_run, tmp_path
):
    with in_process_executor(max_members=2):
        limited = raysearch.scan(**SCAN_OPTIONS, time=0.001, out=tmp_path)
        assert limited.summary["cost"]["states"] == {"paused": 6}
        assert limited.detector.threshold == limited.summary["best"]["threshold"]
        assert_same_table(
            raysearch.scan(**SCAN_OPTIONS, time="1h", out=tmp_path), uninterrupted_run
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 9}, "epochs was 6 and is now 9"),
        ({"width": 16}, "width was [8] and is now [16]"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"drop": "service"}, "the data's fingerprint was"),
    ],
)
def test_changed_settings_are_refused_by_name_and_run_is_unchanged(
    uninterrupted_run, change, message
):
    before = (uninterrupted_run.path / "run.json").read_bytes()
    with pytest.raises(InputError) as error:
        raysearch.scan(**SCAN_OPTIONS | change, out=uninterrupted_run.path)
    assert message in str(error.value)
    assert (uninterrupted_run.path / "run.json").read_bytes() == before


def zero_middle_bytes(path):
    content = bytearray(path.read_bytes())
    content[-300:-100] = bytes(200)
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [zero_middle_bytes, lambda path: os.truncate(path, 200), os.remove]
)
def test_damaged_checkpoints_are_trained_again(
    in_process_executor, uninterrupted_run, tmp_path, damage
):
    directory = shutil.copytree(uninterrupted_run.path, tmp_path / "run")
    for path in sorted((directory / "trials").iterdir())[1:]:
        damage(path)
    with in_process_executor():
        result = raysearch.scan(**SCAN_OPTIONS, out=directory)
        repeated = raysearch.scan(**SCAN_OPTIONS, out=directory)
    assert_same_table(result, uninterrupted_run)
    expected = uninterrupted_run.summary["best"]["threshold"]
    assert result.detector.threshold == pytest.approx(expected, rel=1e-2)
    # Six trials of six epochs, of which five trained twice.
    assert result.summary["cost"]["epochs"] == repeated.summary["cost"]["epochs"] == (6 + 5) * 6


def test_interrupted_search_with_damaged_checkpoints_resumes_to_same_table(
    in_process_executor, tmp_path
):
    options = {"space": SPACE, "trials": 12}
    with in_process_executor():
        expected = raysearch.search(**options, out=tmp_path / "uninterrupted")
    with in_process_executor(max_members=3, max_tasks=5), pytest.raises(Interrupted):
        raysearch.search(**options, out=tmp_path / "run")
    checkpoints = list((tmp_path / "run/trials").iterdir())
    assert checkpoints
    for path in checkpoints:
        zero_middle_bytes(path)
    with in_process_executor():
        assert_same_table(raysearch.search(**options, out=tmp_path / "run"), expected)


def test_detector_is_unchanged_if_time_limit_prevents_retraining(
    in_process_executor, uninterrupted_run, tmp_path
):
    directory = shutil.copytree(uninterrupted_run.path, tmp_path / "run")
    for path in sorted((directory / "trials").iterdir())[1:]:
        zero_middle_bytes(path)
    with (
        in_process_executor(),
        pytest.raises(InputError, match="5 trials with a damaged checkpoint"),
    ):
        raysearch.scan(**SCAN_OPTIONS, time=0.001, out=directory)
    for name in ("detector/detector.json", "detector/weights.safetensors"):
        assert (directory / name).read_bytes() == (uninterrupted_run.path / name).read_bytes()


def test_resume_keeps_versions_of_earlier_calls(in_process_executor, uninterrupted_run, tmp_path):
    path = shutil.copytree(uninterrupted_run.path, tmp_path / "run") / "run.json"
    metadata = json.loads(path.read_text())
    old_versions = metadata["versions"] | {"torch": "2.11.0"}
    path.write_text(json.dumps(metadata | {"versions": old_versions}))
    for _ in range(2):
        with in_process_executor():
            raysearch.scan(**SCAN_OPTIONS, out=path.parent)
    resumed = json.loads(path.read_text())
    assert (resumed["versions"], resumed["later_versions"]) == (
        old_versions,
        [metadata["versions"]],
    )


def test_second_writer_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        raysearch.scan(**SCAN_OPTIONS, out=tmp_path)


def test_directory_with_other_files_is_unchanged(tmp_path):
    (tmp_path / "summary.json").write_text("unrelated")
    with pytest.raises(InputError, match="neither a run nor empty"):
        raysearch.scan(**SCAN_OPTIONS, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["summary.json"]


def test_newer_format_is_refused(uninterrupted_run, tmp_path):
    metadata = json.loads((uninterrupted_run.path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(metadata | {"format": 99}))
    with pytest.raises(InputError, match="newer raysearch"):
        raysearch.scan(**SCAN_OPTIONS, out=tmp_path)


def test_checkpoint_damaged_during_training_stops_the_run_and_the_resume_recovers(
    in_process_executor, uninterrupted_run, tmp_path, monkeypatch
):
    write_bytes = Path.write_bytes
    with in_process_executor(task_seconds=0):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", lambda p, data: write_bytes(p, data[:-4] + b"flip"))
            with pytest.raises(raysearch.RunError, match=r"checkpoint of trial \d+ is damaged"):
                raysearch.scan(**SCAN_OPTIONS, out=tmp_path)
        assert_same_table(raysearch.scan(**SCAN_OPTIONS, out=tmp_path), uninterrupted_run)
