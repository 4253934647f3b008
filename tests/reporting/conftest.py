import shutil

import numpy as np
import pandas as pd
import pytest

import raysearch

MARKUP, FORMULA, BROKEN_FORMULA = "<img src=//x/y>", "$5 to $9", r"_$\frac{$"


def make_flows(counts):
    """Each attack type has high values in one column."""
    label = np.repeat(list(counts), list(counts.values()))
    values = np.random.default_rng(0).normal(10, 1, (len(label), 4))
    for column, name in enumerate(list(counts)[1:]):
        values[label == name, column] += 5
    return pd.DataFrame(values, columns=["<b>bold</b>", "$a$", "size", "gap"]).assign(label=label)


@pytest.fixture(scope="session")
def unsafe_names():
    return MARKUP, FORMULA, BROKEN_FORMULA


@pytest.fixture(scope="session")
def classifier_run(in_process_executor, tmp_path_factory, unsafe_names):
    """A cross-validated scan of an ICVAE-DNN, on a file whose names contain HTML and mathtext."""
    directory = tmp_path_factory.mktemp("classifier_run")
    file = directory / "<i>$flows$.csv"
    make_flows({"normal": 400, **dict.fromkeys(unsafe_names, 50)}).to_csv(file, index=False)
    parameters = {"hidden": "16-8", "latent": [2, 4], "icvae_epochs": 1, "batch_size": 64}
    space = {"model": "icvae-dnn", "epochs": 2, "seeds": 1, "folds": 2, "parameters": parameters}
    with in_process_executor():
        return raysearch.scan(file, space=space, out=directory / "run")


@pytest.fixture(scope="session")
def unlabelled_run(in_process_executor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("normal")
    with in_process_executor():
        return raysearch.latent(
            make_flows({"normal": 600}), width=16, trials=6, epochs=3, out=directory
        )


@pytest.fixture(scope="session")
def comparison(demo_scan, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raysearch.workflows.replay_cases.SEARCH_BUDGETS", (4, 8))
        patch.setattr("raysearch.workflows.replay_cases.LATENT_BUDGETS", (4, 8))
        patch.setattr("raysearch.workflows.compare.Parallel", lambda **_: run_sequentially)
        return raysearch.compare(demo_scan, repeats=2, out=tmp_path_factory.mktemp("compare"))


def run_sequentially(calls):
    return [function(*arguments) for function, arguments, _ in calls]


@pytest.fixture
def copy_run_files(tmp_path):
    """A function that copies the named files of a run to a new directory."""

    def copy_files(run, *names):
        (tmp_path / "run").mkdir()
        for name in names:
            shutil.copy(run.path / name, tmp_path / "run")
        return tmp_path / "run"

    return copy_files
