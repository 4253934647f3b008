"""The content of a report, and how it is written."""

import html
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import raysearch
from raysearch.cli import main
from raysearch.reporting import page

STORED_SCAN_FILES = "run.json", "trials.parquet", "summary.json"


def read_report_text(directory):
    markup = (directory / "report.html").read_text(encoding="utf-8")
    text = re.sub(r"<style.*?</style>|<[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


def test_search_report_starts_with_main_results(demo_search):
    summary = demo_search.summary
    overview = read_report_text(demo_search.path).split(" Detection ")[0]
    best = summary["best"]
    tp, fp, fn, tn = (best["test"][count] for count in ("tp", "fp", "fn", "tn"))

    assert f"Detects {tp / (tp + fn):.1%} of attacks" in overview
    assert f"false positives on {fp / (fp + tn):.1%}" in overview
    assert f"latent {best['config']['latent']} " in overview
    assert "95% interval" in overview
    assert summary["best_baseline"]["name"] in overview
    assert f"{summary['cost']['epochs']:,} epochs" in overview


def test_each_command_has_its_figures(demo_search, demo_scan, classifier_run, comparison):
    common = {"scores", "roc", "detection_by_type", "confusion", "latent_mcc", "latent_auc"}
    common |= {"learning_curves"}
    scan_figures = common | {"latent_test_mcc", "latent_detection"}

    assert set(demo_search.figures) == common | {"heat_map", "importance"}
    assert set(demo_scan.figures) == scan_figures
    assert set(classifier_run.figures) == scan_figures | {"generated_rows"}
    assert set(comparison.figures) == {"regret"}


def test_generated_data_is_marked_on_page_and_in_every_figure(
    demo_scan, comparison, classifier_run
):
    for result in (demo_scan, comparison):
        text = read_report_text(result.path)
        assert "Generated data:" in text
        assert text.count("generated data") == len(result.figures)
    assert "generated data" not in read_report_text(classifier_run.path).lower()


def test_synthetic_anomaly_metrics_are_labelled_as_such(unlabelled_run):
    text = read_report_text(unlabelled_run.path)

    assert "detection is unknown" in text
    assert "stand-in MCC" in text
    assert not re.search(r"(validation|test) (MCC|AUC)|Detects", text, re.IGNORECASE)
    assert {"roc", "confusion"}.isdisjoint(unlabelled_run.figures)


def test_label_leakage_warning_precedes_headline(classifier_run, copy_run_files):
    run = copy_run_files(classifier_run, *STORED_SCAN_FILES)
    metadata = json.loads((run / "run.json").read_text())
    leaking_flows = pd.DataFrame(
        {
            "size": [n**0.5 for n in range(200)],
            "verdict": [0, 1] * 100,
            "label": ["normal", "x"] * 100,
        }
    )
    data_report = raysearch.inspect(leaking_flows, label="label", keep="verdict")
    metadata["data"]["reading"] = data_report.model_dump(mode="json")
    (run / "run.json").write_text(json.dumps(metadata))
    raysearch.report(run)

    assert "The column verdict tells every attack" in read_report_text(run).split("Detects")[0]


def test_stored_scan_has_report_without_scores(demo_scan, copy_run_files):
    run = copy_run_files(demo_scan, *STORED_SCAN_FILES)
    raysearch.report(run)

    assert set(raysearch.Result(run).figures) == set(demo_scan.figures) - {"scores", "roc"}
    assert f"best: {demo_scan.summary['latent']['size']}" in read_report_text(run)
    assert "raysearch predict" not in read_report_text(run)


def test_report_imports_neither_torch_nor_ray_nor_pyplot(demo_scan, copy_run_files):
    script = "import raysearch, sys; raysearch.report(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, copy_run_files(demo_scan, *STORED_SCAN_FILES)]
    module_names = subprocess.check_output(command, text=True).split()

    assert "matplotlib" in module_names
    assert {"torch", "ray", "matplotlib.pyplot"}.isdisjoint(module_names)


def test_running_run_is_reported_from_committed_log_lines(demo_search, copy_run_files):
    run = copy_run_files(demo_search, "run.json")
    lines = (demo_search.path / "log.jsonl").read_bytes().splitlines(keepends=True)
    log = b"".join(lines[:3]) + lines[3][:40]
    (run / "log.jsonl").write_bytes(log)
    raysearch.report(run)

    text = read_report_text(run)
    assert "This run is unfinished" in text
    assert "The best autoencoder so far" in text
    assert "Learning curves" in text
    assert f"--out {run}" in text
    assert (run / "log.jsonl").read_bytes() == log
    assert {file.name for file in run.iterdir()} == {"run.json", "log.jsonl", "report.html"}


def test_run_without_results_is_reported_as_such(demo_search, copy_run_files):
    run = copy_run_files(demo_search, "run.json")
    raysearch.report(run)

    assert "No trial has given a result yet." in read_report_text(run)


def test_report_failure_does_not_fail_run(in_process_executor, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page, "render_svg", lambda figure: 1 / 0)
    with in_process_executor():
        result = raysearch.scan(space={"epochs": 1, "seeds": 1}, out=tmp_path)

    assert result.detector.threshold == result.summary["best"]["threshold"]
    assert not (tmp_path / "report.html").exists()
    assert f"raysearch report {tmp_path}" in capsys.readouterr().err


def test_report_command_rebuilds_same_page_and_saves_figures(comparison, tmp_path, capsys):
    output_path, figures = tmp_path / "page.html", tmp_path / "figures"
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(comparison.path), "--out", str(output_path), "--figures", str(figures)])

    assert capsys.readouterr().out == f"{output_path}\n"
    assert output_path.read_bytes() == (comparison.path / "report.html").read_bytes()
    assert "tpe + asha" in ElementTree.parse(figures / "regret.svg").getroot().itertext()
    assert imread(figures / "regret.png").std() > 0


def test_invalid_report_input_raises_input_error(demo_scan, comparison, copy_run_files, tmp_path):
    damaged = copy_run_files(demo_scan, "run.json", "summary.json")
    for run, options, message in (
        (tmp_path / "nothing", {}, "is not a run directory"),
        (damaged, {}, "trials.parquet is missing or damaged"),
        (comparison, {"out": damaged / "run.json"}, r"must end in \.html"),
        (comparison, {"figures": damaged / "run.json"}, "Cannot write"),
    ):
        with pytest.raises(raysearch.InputError, match=message):
            raysearch.report(run, **options)


def test_result_and_figures_display_in_notebook(classifier_run):
    card, figure = classifier_run._repr_html_(), classifier_run.figures["confusion"]

    assert "Detects" in card
    assert "<svg" in card
    assert "&lt;i&gt;$flows$" in card
    assert isinstance(figure, Figure)
    assert figure is classifier_run.figures["confusion"]
    assert ElementTree.fromstring(figure._repr_svg_()).tag.endswith("svg")
