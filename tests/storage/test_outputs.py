"""No output replaces an input, and each kind of output path is written correctly."""

import io
import os
import shutil
import stat
from pathlib import Path

import pandas as pd
import pytest

import raysearch
from raysearch import InputError
from raysearch.atomic_write import write_atomically
from raysearch.data.datasets import demo

ROW_COUNT = 20


@pytest.fixture(autouse=True)
def working_directory(demo_scan, tmp_path, monkeypatch):
    """A copy of a finished scan in `run`, and rows to score in `captures/day1.csv`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_scan.path, "run")
    Path("captures").mkdir()
    pd.DataFrame(demo.generate_flows()).head(ROW_COUNT).to_csv("captures/day1.csv", index=False)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused_without_changes(message, command, *arguments, **options):
    files = read_all_files()
    with pytest.raises(InputError, match=message):
        command(*arguments, **options)
    assert read_all_files() == files


@pytest.mark.parametrize(
    ("run", "data", "output"),
    [
        ("run", "captures", "captures/day1.csv"),
        ("run", ["captures/day1.csv"], "run/../captures/day1.csv"),
        ("run", "~/captures/day1.csv", "captures/day1.csv"),
        ("run", "captures", "symlink.csv"),
        ("run", "symlink.csv", "captures/day1.csv"),
        ("run", "captures", "run/scores.parquet"),
        ("run", "captures", "run/detector/detector.json"),
        ("run/detector", "captures", "run/detector/weights.safetensors"),
    ],
)
def test_predict_refuses_output_that_is_input(run, data, output, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("symlink.csv").symlink_to("captures/day1.csv")
    assert_refused_without_changes("is the input", raysearch.predict, run, data, out=output)


@pytest.mark.parametrize("link", ["page.html", "figures/roc.svg"])
def test_report_refuses_output_that_links_to_run_file(link):
    Path("figures").mkdir()
    Path(link).symlink_to(Path("run/trials.parquet").resolve())
    options = {"out": "page.html", "figures": "figures"}
    assert_refused_without_changes("is the input", raysearch.report, "run", **options)


def test_run_refuses_input_that_it_would_overwrite():
    options = {"test": "run/scores.parquet", "out": "run"}
    assert_refused_without_changes("is the input", raysearch.scan, "captures", **options)


@pytest.mark.parametrize("name", ["summary.json", "report.html"])
def test_compare_refuses_to_overwrite_unrelated_file(name):
    Path("captures", name).write_text("[]")
    assert_refused_without_changes(
        "not from a comparison", raysearch.compare, "run", out="captures"
    )


def test_failed_prediction_keeps_old_output():
    Path("alerts.csv").write_text("old")
    Path("narrow.csv").write_text("duration,size\n1,2\n")
    assert_refused_without_changes(
        "narrow", raysearch.predict, "run", "narrow.csv", out="alerts.csv"
    )


def test_earlier_predictions_in_run_directory_are_replaced():
    Path("run/alerts.parquet").write_text("old")
    raysearch.predict("run", "captures", out="run/alerts.parquet")
    assert len(pd.read_parquet("run/alerts.parquet")) == ROW_COUNT


def test_symlink_target_is_replaced_and_keeps_its_permissions():
    Path("target.csv").touch(0o600)
    Path("link.csv").symlink_to("target.csv")
    raysearch.predict("run", "captures", out="link.csv")
    assert Path("link.csv").is_symlink()
    assert len(pd.read_csv("target.csv")) == ROW_COUNT
    assert stat.S_IMODE(Path("target.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize(("name", "read"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
def test_fifo_receives_rows(name, read):
    os.mkfifo(name)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        raysearch.predict("run", "captures", out=name)
        assert len(read(io.BytesIO(reader.read()))) == ROW_COUNT
    assert Path(name).is_fifo()


def test_inherited_descriptor_is_appended_to():
    with Path("log.txt").open("a") as log:
        print("earlier line", file=log, flush=True)
        raysearch.predict("run", "captures", out=f"/dev/fd/{log.fileno()}")
    lines = Path("log.txt").read_text().splitlines()
    assert (lines[0], len(lines)) == ("earlier line", ROW_COUNT + 2)


def test_file_is_synced_before_rename_and_directory_after(monkeypatch):
    path, syncs = Path("new.bin"), []

    def record_sync(descriptor):
        syncs.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    write_atomically(path, b"content")
    assert syncs == [(False, False), (True, True)]
