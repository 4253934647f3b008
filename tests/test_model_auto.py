"""`--model auto`: two families in one run, and the stored spaces of a resumed run."""

import io
import json
import shutil

import pandas as pd
import pytest

import raysearch
from raysearch import InputError
from raysearch.data.datasets import demo
from raysearch.evaluation.members import BOOSTED_TREES
from raysearch.options import SearchOptions
from raysearch.storage import trials_table
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning import space_loader
from raysearch.tuning.space import Space
from raysearch.workflows.search import split_trial_count
from raysearch.workflows.spaces import resolve_spaces

FLOWS = pd.DataFrame(demo.generate_flows()).sample(1200, random_state=0)
OPTIONS = {"epochs": 2, "seeds": 1, "quiet": True}


@pytest.fixture(scope="module")
def auto_search(in_process_executor, tmp_path_factory):
    with in_process_executor():
        return raysearch.search(FLOWS, trials=4, **OPTIONS, out=tmp_path_factory.mktemp("auto"))


def test_families_share_trial_numbers_and_have_separate_studies(auto_search):
    trials = auto_search.trials.query("best")
    assert trials["trial"].tolist() == list(range(4))
    assert list(auto_search.studies) == ["ae", "icvae-dnn"]
    for model, study in auto_search.studies.items():
        numbers = trials[trials["model"] == model]["trial"].tolist()
        assert [trial.user_attrs["trial"] for trial in study.trials] == numbers != []
    assert auto_search.study.best_params["width"] == auto_search.summary["best"]["config"]["width"]
    assert trials["width"].dtype == "Int64"
    assert (auto_search.path / "report.html").exists()


@pytest.mark.parametrize(
    ("trial_count", "expected"), [(None, [32, 48]), (1, [1, 0]), (2, [1, 1]), (20, [8, 12])]
)
def test_trials_are_split_in_proportion_to_the_spaces(trial_count, expected):
    spaces = {"ae": Space(trials=32), "icvae-dnn": Space(trials=48)}
    assert [*split_trial_count(spaces, SearchOptions(trials=trial_count)).values()] == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"objective": "class_mcc"}, {"ae": "mcc", "icvae-dnn": "class_mcc"}),
        ({"width": 32}, {"ae": "mcc"}),
        ({"model": "auto", "space": {"epochs": 3}}, {"ae": "mcc"}),
        ({"space": "icvae-dnn", "objective": "auc"}, {"icvae-dnn": "auc"}),
    ],
)
def test_options_select_families_and_objectives(options, expected):
    spaces = resolve_spaces("search", SearchOptions(**options))
    assert {space.model: space.objective for space in spaces} == expected


def test_scan_refuses_auto():
    with pytest.raises(InputError, match="--model is auto, but scan takes ae or icvae-dnn"):
        raysearch.scan(model="auto")


def test_run_finishes_without_a_classifier_trial(in_process_executor, tmp_path):
    with in_process_executor():
        result = raysearch.search(FLOWS, time=0.001, **OPTIONS, out=tmp_path)
    assert set(result.trials.query("epoch > 0")["model"]) == {"ae"}


def test_resume_uses_stored_spaces_and_refuses_conflicting_options(
    auto_search, in_process_executor, tmp_path, monkeypatch
):
    directory = shutil.copytree(auto_search.path, tmp_path / "run")
    for model in ("ae", "icvae-dnn"):
        (tmp_path / f"{model}.yaml").write_text(f"model: {model}")
    monkeypatch.setattr(space_loader, "BUNDLED_DIRECTORY", tmp_path)
    with in_process_executor():
        resumed = raysearch.search(FLOWS, trials=4, **OPTIONS, out=directory)
    pd.testing.assert_frame_equal(resumed.trials, auto_search.trials)
    with pytest.raises(InputError, match="model was ae with icvae-dnn and is now ae"):
        raysearch.search(FLOWS, model="ae", **OPTIONS, out=directory)


def test_default_space_leaves_out_whitening_for_wide_data(
    in_process_executor, tmp_path, monkeypatch
):
    monkeypatch.setattr("raysearch.workflows.spaces.MAX_INPUTS", 10)
    with in_process_executor():
        for _ in range(2):  # The second call resumes.
            result = raysearch.scan(FLOWS, width=4, **OPTIONS, out=tmp_path)
    assert json.loads((result.path / "run.json").read_text())["space"]["parameters"]["score"] == [
        ["mse", "mae"]
    ]


def test_time_limit_ends_the_baselines_with_a_warning(in_process_executor, tmp_path, monkeypatch):
    monkeypatch.setattr("raysearch.evaluation.finalize.OVERTIME_SECONDS", 0)
    with in_process_executor():
        summary = raysearch.search(FLOWS, model="ae", time=0.001, **OPTIONS, out=tmp_path).summary
    assert len(summary["baselines"]) == 1
    assert "before every baseline was fitted" in summary["warnings"][-1]


@pytest.mark.parametrize(("seconds", "has_classifier"), [(0.001, False), (3600, True)])
def test_time_limit_leaves_out_boosting_for_wide_data(
    seconds, has_classifier, in_process_executor, tmp_path, monkeypatch
):
    monkeypatch.setattr("raysearch.evaluation.export.MAX_INPUTS", 10)
    with in_process_executor():
        result = raysearch.search(FLOWS, trials=2, time=seconds, **OPTIONS, out=tmp_path)
    models = {group.metadata.model for group in result.detector.groups}
    assert BOOSTED_TREES not in models
    assert ("icvae-dnn" in models) == has_classifier


@pytest.mark.parametrize("trained_count", [1, 4])
def test_table_does_not_depend_on_the_chunk_size(auto_search, trained_count, monkeypatch):
    run, tables = RunDirectory(auto_search.path), []
    for trial in run.state.trials[trained_count:]:
        trial.curve, trial.state = {}, "running"
    for size in (100, 1):
        monkeypatch.setattr(trials_table, "TRIAL_CHUNK_SIZE", size)
        content = trials_table.serialize_trials_table(run.state, run.metadata)
        tables.append(pd.read_parquet(io.BytesIO(content)))
    pd.testing.assert_frame_equal(*tables)
