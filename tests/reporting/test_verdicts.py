"""What the summary says of chance, false positives, unseen types, baselines and families."""

import copy
import io
import json

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import raysearch
from raysearch.data.datasets import demo
from raysearch.reporting.importance import can_compute_importance
from raysearch.reporting.run_view import RunView
from raysearch.storage.summary import RunSummary
from raysearch.terminal.summary import print_trimmed, render_run

FLOWS = pd.DataFrame(demo.generate_flows()).sample(1500, random_state=0)
OPTIONS = {"epochs": 2, "seeds": 1, "quiet": True}


@pytest.fixture(scope="module")
def holdout_search(in_process_executor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("holdout")
    with in_process_executor():
        return raysearch.search(FLOWS, holdout="FLOOD", trials=4, out=directory, **OPTIONS)


def render_text(summary):
    console = Console(file=io.StringIO(), width=400)
    print_trimmed(console, render_run(summary))
    return console.file.getvalue()


def read_page(result):
    return (result.path / "report.html").read_text(encoding="utf-8")


def test_held_out_type_has_its_own_detection_rate(holdout_search):
    test = holdout_search.summary["tests"]["test"]
    known, unseen = test["known"], test["unseen"]
    floods = FLOWS[FLOWS["label"] == "flood"]
    assert (unseen["types"], unseen["rows"]) == (["flood"], len(floods))
    alerts = holdout_search.detector.predict(FLOWS)["attack"]
    assert unseen["tpr"] == pytest.approx(alerts[floods.index].mean())
    assert sum(r["tpr"] * r["rows"] for r in (known, unseen)) == pytest.approx(
        test["figures"]["tp"]
    )
    for text in (render_text(holdout_search.summary), read_page(holdout_search)):
        assert all(f"{r['tpr']:.1%} of {r['rows']} rows detected" in text for r in (known, unseen))
        assert "does not measure new attacks" not in text


def test_resume_with_another_holdout_is_refused(holdout_search):
    with pytest.raises(raysearch.InputError, match="holdout was flood and is now unset"):
        raysearch.search(FLOWS, trials=4, out=holdout_search.path, **OPTIONS)


def test_test_set_of_known_types_is_said_not_to_measure_new_attacks(demo_search):
    assert "unseen" not in demo_search.summary["tests"]["test"]
    for text in (render_text(demo_search.summary), read_page(demo_search)):
        assert "does not measure new attacks. To measure them, pass --holdout" in text
        assert "chance level" not in text


def test_detector_of_random_labels_is_at_chance_and_not_recommended(in_process_executor, tmp_path):
    flows = FLOWS.assign(label=np.resize(["normal"] * 3 + ["dos"], len(FLOWS)))
    with in_process_executor():
        result = raysearch.search(flows, model="ae", trials=1, out=tmp_path, **OPTIONS)
    assert "chance_level" in result.summary["warnings"]
    for text in (render_text(result.summary), read_page(result)):
        assert "at chance level on the test rows, and is not recommended" in text
        assert "The recommended" not in text
        assert "Best ae" not in text


@pytest.mark.parametrize(
    ("fpr", "interval", "expected"),
    [
        (0.055, [0.045, 0.065], None),
        (0.06, [0.055, 0.065], "differ from the validation rows"),
        (0.1, [0.03, 0.24], "too few normal rows"),
    ],
)
def test_fpr_is_flagged_if_significantly_or_far_above_max_fpr(demo_search, fpr, interval, expected):
    summary = copy.deepcopy(demo_search.summary)
    test = summary["tests"]["test"]
    test["figures"]["fpr"], test["intervals"]["fpr"] = fpr, interval
    text = render_text(summary)
    assert (f"exceeds --max-fpr 0.05: false positive rate {fpr:.1%}" in text) == bool(expected)
    assert not expected or expected in text
    assert RunSummary(**summary).find_warnings() == ["fpr_exceeded"] * bool(expected)


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ([(0.01, 0.03), (0.02, 0.04)], ["ahead of PCA"]),
        ([(-0.01, 0.03), (0.02, 0.04)], ["tied with PCA"]),
        ([(-0.03, -0.01), (0.02, 0.04)], ["behind PCA"]),
        ([(0.01, 0.03), (-0.04, -0.02)], ["ahead of PCA", "behind Gaussian"]),
    ],
)
def test_baseline_sentence_follows_the_paired_interval(demo_search, intervals, expected):
    summary = copy.deepcopy(demo_search.summary)
    summary["baselines"] = {name: summary["baselines"][name] for name in ("PCA", "Gaussian")}
    summary["best_baseline"]["name"] = "PCA"
    for baseline, interval in zip(summary["baselines"].values(), intervals, strict=True):
        baseline["differences"]["mcc"] = {"estimate": np.mean(interval), "interval": interval}
    (line,) = (line for line in render_text(summary).splitlines() if line.startswith("Baselines"))
    assert all(phrase in line for phrase in expected)
    assert line.count("95% interval") == len(expected)


def test_baselines_are_compared_on_the_same_rows_and_include_boosting(holdout_search):
    summary = holdout_search.summary
    for baseline in summary["baselines"].values():
        for name, difference in baseline["differences"].items():
            expected = summary["best"]["test"][name] - baseline["test"][name]
            assert difference["estimate"] == pytest.approx(expected, abs=1e-6)
    validation = summary["baselines"]["gradient boosting"]["validation"]
    counts = raysearch.inspect(FLOWS, holdout="flood").class_counts["validation"]
    assert validation["tp"] + validation["fn"] == sum(counts.values()) - counts["normal"]


def test_second_family_has_its_configuration_and_trials_shown(holdout_search):
    best = holdout_search.summary["other_families"]["icvae-dnn"]["best"]
    trials = holdout_search.trials.query("best and model == 'icvae-dnn' and state == 'complete'")
    assert best["mean"] == pytest.approx(trials["val_mcc"].max())
    (line,) = (s for s in render_text(holdout_search.summary).split("\n") if "icvae-dnn:" in s)
    assert f"latent {best['config']['latent']}," in line
    assert "Which ICVAE-DNN?" in read_page(holdout_search)
    assert {"learning_curves", "classifier_learning_curves"} <= set(holdout_search.figures)


def test_members_are_listed_as_text(demo_search, copy_run_files):
    run = copy_run_files(demo_search, "run.json", "trials.parquet")
    summary = copy.deepcopy(demo_search.summary)
    summary["best"]["members"] = [{"branch": "anomaly", "description": "<b>", "gain": 0.125}]
    (run / "summary.json").write_text(json.dumps(summary))
    assert "&lt;b&gt;</th><td>anomaly</td><td>+0.125" in raysearch.report(run).read_text("utf-8")


def test_operating_points_follow_their_test_set_and_no_line_is_padded(demo_search):
    summary = copy.deepcopy(demo_search.summary)
    summary["tests"]["later"] = summary["tests"]["test"] | {"trade": []}
    text = render_text(summary)
    assert text.rindex("with --max-fpr") < text.index("test: later")
    assert " \n" not in text


def test_importance_is_omitted_if_the_configurations_tie(demo_search):
    run = RunView(demo_search.path)
    assert can_compute_importance(run)
    run.best_epochs = run.best_epochs.assign(val_mcc=1.0)
    assert not can_compute_importance(run)
