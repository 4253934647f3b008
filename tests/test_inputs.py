"""Users' data, paths and process state, from the commands' entry points."""

import json
import random
import signal
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import raysearch
from raysearch import Detector, InputError
from raysearch.cli import main
from raysearch.process_state import isolate_run

SPACE = {"epochs": 2, "seeds": 1, "trials": 1, "parameters": {"width": 8, "latent": 2}}
ESCAPED_NAME = "\x1b[31mbytes"


def make_flows(seed=0, row_count=400):
    rng = np.random.default_rng(seed)
    label = rng.choice(["normal", "flood"], row_count, p=[0.8, 0.2])
    packets = rng.uniform(1, 50, row_count)
    columns = {"packets": packets, ESCAPED_NAME: 100 * packets + 9000 * (label == "flood")}
    return pd.DataFrame({**columns, "duration": rng.random(row_count), "label": label})


def run_command(capfd, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code, *capfd.readouterr()


@pytest.fixture(scope="module")
def result(in_process_executor, tmp_path_factory):
    """Its column `rtt` has no value in training."""
    with in_process_executor():
        flows = make_flows().assign(rtt=np.nan)
        return raysearch.search(flows, space=SPACE, out=tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture
def flows_path(tmp_path):
    make_flows(1).to_csv(tmp_path / "flows.csv", index=False)
    return tmp_path / "flows.csv"


def test_search_prints_the_warnings_of_inspect_before_training(
    in_process_executor, tmp_path, capfd
):
    flows = make_flows().astype({"duration": object}).rename(columns={ESCAPED_NAME: "bytes"})
    flows.loc[0, "duration"] = "oops"
    flows["attackDescription"] = flows["label"].map({"normal": "---", "flood": "fast"})
    warnings = raysearch.inspect(flows).list_warnings()
    with in_process_executor():
        raysearch.search(flows, space=SPACE, out=tmp_path)
    before_training = capfd.readouterr().err.partition("Run directory")[0]
    assert len(warnings) == 3
    assert all(warning[1:] in before_training for warning in warnings)


def test_repeated_label_options_reach_the_loader(flows_path, capfd):
    options = ["--normal", "norm*", "--normal", "x", "--ignore-label", "flood"]
    options += ["--rename", "packets=n"]
    _, out, _ = run_command(capfd, "inspect", flows_path, *options, "--json")
    report = json.loads(out)
    assert report["rows"] == (make_flows(1)["label"] == "normal").sum()
    assert report["columns"][0]["name"] == "n"


def test_resumed_run_keeps_the_roles_of_the_first_release(in_process_executor, tmp_path):
    flows = make_flows().assign(**{"Attempted Category": np.arange(400) % 3})
    with in_process_executor():
        first = raysearch.search(flows, space=SPACE, keep="Attempted Category", out=tmp_path)
        stored = json.loads((tmp_path / "run.json").read_text())
        del stored["data"]["roles"]  # That release stored none, and made this column a feature.
        stored["settings"] |= {"keep": [], "normal": None}
        (tmp_path / "run.json").write_text(json.dumps(stored))
        for trial_count in (2, 3):
            resumed = raysearch.search(flows, space=SPACE, trials=trial_count, out=tmp_path)
            assert resumed.detector.columns == first.detector.columns
        with pytest.raises(InputError, match="holds a different run"):
            raysearch.search(flows, space=SPACE, drop="packets", out=tmp_path)


def test_classifier_has_no_output_for_a_class_of_the_test_file(in_process_executor, tmp_path):
    test = make_flows(1).replace("flood", "a new attack")
    options = {"model": "icvae-dnn", "trials": 1, "epochs": 2, "seeds": 1, "out": tmp_path}
    with in_process_executor():
        result = raysearch.search(make_flows(), test=test, **options)
    assert result.detector.classes == ("normal", "flood")
    assert list(result.summary["tests"]["test"]["tpr_by_class"]) == ["a new attack"]


def test_column_that_was_always_missing_does_not_affect_scores(result):
    scores = [result.detector.predict(make_flows(1).assign(rtt=v))["score"] for v in (None, 9e3)]
    pd.testing.assert_series_equal(*scores)


def test_predict_keeps_the_index_and_matches_arrow_columns_by_name(result):
    flows = make_flows(1).set_axis(pd.Index(np.arange(400)[::-1] // 2, name="flow"))
    expected = result.detector.predict(flows)
    assert expected.index.identical(flows.index)
    table = pa.Table.from_pandas(flows.iloc[:, ::-1], preserve_index=False)
    assert result.detector.predict(table)["score"].tolist() == expected["score"].tolist()


def test_predict_warns_of_empty_columns_and_a_renamed_normal_label(result):
    with pytest.warns(UserWarning, match="Empty columns: 'packets'"):
        result.detector.predict(make_flows(1).assign(packets=None))
    with pytest.warns(UserWarning, match="pass --normal 'all good'"):
        result.detector.predict(make_flows(1).replace("normal", "all good"))
    assert "metrics" not in result.detector.predict(make_flows(1).assign(label="No Label")).attrs


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.tsv.xz", "a.TSV", "a.pq"])
def test_output_format_follows_the_extension(result, flows_path, name):
    raysearch.predict(result, flows_path, out=(path := flows_path.with_name(name)))
    separator = "\t" if "tsv" in name.lower() else ","
    written = pd.read_parquet(path) if name == "a.pq" else pd.read_csv(path, sep=separator)
    np.testing.assert_allclose(written["score"], raysearch.predict(result, flows_path)["score"])


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet.gz"])
def test_unknown_output_extension_is_rejected(result, flows_path, name):
    with pytest.raises(InputError, match=r"must end in \.csv"):
        raysearch.predict(result, flows_path, out=flows_path.with_name(name))
    assert not flows_path.with_name(name).exists()


def test_control_characters_never_reach_the_terminal(result, flows_path, capfd):
    code, out, err = run_command(capfd, "predict", result.path, flows_path)
    assert (code, r"\x1b[31mbytes" in out, "\x1b" in out + err) == (0, True, False)
    path = flows_path.with_name("\x1b[2J.csv")
    make_flows().assign(packets=None, duration=None).to_csv(path, index=False)
    code, out, err = run_command(capfd, "predict", result.path, path)
    assert (code, out, "'packets', 'duration'" in err, "\x1b" in err) == (2, "", True, False)


@pytest.mark.parametrize("out", ["~/run", "run-10:30"])
def test_paths_are_resolved_at_the_entry_point(in_process_executor, tmp_path, monkeypatch, out):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with in_process_executor():
        result = raysearch.search(make_flows(), space=SPACE, out=out)
    assert Detector.load(out).threshold == raysearch.Result(out).detector.threshold
    assert raysearch.report(out) == tmp_path / Path(out).name / "report.html"
    monkeypatch.chdir("/")
    assert (len(result.trials), len(result.detector.columns)) == (2, 3)


def test_default_dtype_has_no_effect_and_is_kept(result, in_process_executor, tmp_path):
    expected = result.detector.predict(make_flows(1))
    torch.set_default_dtype(torch.float64)
    try:
        with in_process_executor():
            raysearch.search(make_flows().assign(rtt=np.nan), space=SPACE, out=tmp_path)
        pd.testing.assert_frame_equal(Detector.load(tmp_path).predict(make_flows(1)), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_search_on_ray_keeps_handlers_and_random_states(tmp_path):
    def get_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    received, numbers, states = [], [signal.SIGUSR1, signal.SIGTERM], get_states()
    handlers = [signal.signal(n, lambda number, _: received.append(number)) for n in numbers]
    try:
        raysearch.search(make_flows(), space=SPACE, cpus=1, out=tmp_path, quiet=True)
        for number in numbers:
            signal.raise_signal(number)
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    assert received == numbers
    assert get_states() == states


def test_runs_of_two_threads_do_not_overlap():
    entered = threading.Event()
    thread = threading.Thread(target=isolate_run()(entered.set))
    with isolate_run():
        thread.start()
        assert not entered.wait(0.1)
    thread.join()
    assert entered.is_set()


def test_explicit_log_scale_from_zero_gets_a_warning(in_process_executor, tmp_path):
    parameters = {**SPACE["parameters"], "noise": {"low": 0, "high": 0.1, "log": True}}
    with in_process_executor(), pytest.warns(UserWarning, match="noise has log: true"):
        raysearch.search(make_flows(), space={**SPACE, "parameters": parameters}, out=tmp_path)
