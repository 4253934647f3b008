"""onnxruntime gives the scores of `predict`, for every kind of member and encoding."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch

import raysearch
from raysearch import Detector, InputError
from raysearch.data import Encoding, load_dataset
from raysearch.detector.ensemble import BOOSTED_TREES, GAUSSIAN, NEIGHBOURS, ModelGroup
from raysearch.detector.onnx_export.model import build_model
from raysearch.engine.stacked_mlp import count_parameters
from raysearch.models.autoencoder.config import AutoencoderConfig
from raysearch.models.boosted_trees import fit_boosted_trees
from raysearch.models.gaussian import fit_gaussian
from raysearch.models.neighbours import fit_neighbours

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ODD_NUMBERS = [np.nan, np.inf, -np.inf, 0, -3, 1e30, 70_000]
ODD_TEXTS = ["unseen", "", "-", "N/A", " TCP ", "'sf'", "6.0", "a.c", "é"]


def insert_odd_values(rows, detector):
    rows, rng = rows.copy(), np.random.default_rng(0)
    for feature in detector.schema.features:
        is_text = feature.kind == "category"
        values = rng.choice(ODD_TEXTS if is_text else ODD_NUMBERS, len(rows))
        column = rows[feature.name].fillna("").astype(str) if is_text else rows[feature.name]
        rows[feature.name] = np.where(rng.random(len(rows)) < 0.05, values, column)
    return rows


def assert_same_scores(detector, rows):
    model, rows = build_model(detector), insert_odd_values(rows, detector)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    types = {"tensor(float)": np.float32, "tensor(string)": object}
    inputs = {i.name: rows[i.name].to_numpy(types[i.type]) for i in session.get_inputs()}
    assert list(inputs) == detector.columns
    (score, attack), expected = session.run(["score", "attack"], inputs), detector.predict(rows)
    assert score == pytest.approx(expected["score"].to_numpy(), rel=1e-3, abs=1e-3)
    is_clear = np.abs(score - detector.threshold) > 1e-3
    np.testing.assert_array_equal(attack[is_clear], expected["attack"][is_clear])


@pytest.mark.parametrize("run_name", ["two_branch_run", "autoencoder_run"])
def test_exported_detector_matches_predict(run_name, generate_connections, request):
    assert_same_scores(
        request.getfixturevalue(run_name).detector, generate_connections(1, 2000, 0.3)
    )


@pytest.mark.parametrize("model", ["ae", "icvae-dnn"])
@pytest.mark.parametrize("command", ["search", "scan"])
def test_format1_detector_matches_predict(format1_directory, model, command):
    detector = Detector.load(format1_directory / f"{model}-{command}/finished")
    assert_same_scores(detector, pd.read_csv(format1_directory / "new-flows.csv"))


def fit_group(model, encoding, dataset):
    x = torch.from_numpy(encoding.encode(dataset.table))
    if model == BOOSTED_TREES:  # Random labels give splits on every input.
        labels = np.random.default_rng(0).random(len(x)) < 0.5
        return ModelGroup.from_model(model, {}, encoding, fit_boosted_trees(x.numpy(), labels, 0))
    if model in (GAUSSIAN, NEIGHBOURS):
        fitted = fit_gaussian(x) if model == GAUSSIAN else fit_neighbours(x, 0)
        return ModelGroup.from_model(model, {}, encoding, fitted)
    config = AutoencoderConfig(score=(model,), scaling=encoding.scaling, activation="relu")
    count = count_parameters(config.get_layer_sizes(x.shape[1]))
    weights = {"weights": torch.randn(count, generator=torch.Generator().manual_seed(0)) / 5}
    return ModelGroup.from_model("ae", config.model_dump(), encoding, weights | fit_gaussian(x))


@pytest.mark.parametrize("scaling", ["minmax", "log", "standard", "log-standard", "quantile"])
def test_each_model_matches_predict_with_each_scaling(
    autoencoder_run, generate_connections, scaling
):
    rows = generate_connections(1, 600).assign(proto=np.resize(["6", "tcp", "a c"], 600))
    rows = rows.astype({"orig_bytes": float})
    rows.loc[::7, "orig_bytes"], rows.loc[::9, "orig_bytes"] = np.inf, -np.inf
    rows["orig_ip_bytes"] *= rows.index % 10 == 0
    dataset = load_dataset(rows)
    clipped = [
        f.model_copy(update={"clipped": f.name.endswith(("pkts", "ip_bytes"))})
        for f in dataset.schema.features
    ]
    schema = dataset.schema.model_copy(update={"features": tuple(clipped)})
    encoding = Encoding.fit(replace(dataset, schema=schema), dataset.train, scaling)
    for model in (GAUSSIAN, NEIGHBOURS, BOOSTED_TREES, "mse", "mae", "cross_entropy", "whitened"):
        groups = [fit_group(model, encoding, dataset)]
        fields = {"groups": groups, "schema": schema, "normal_distribution": None}
        assert_same_scores(replace(autoencoder_run.detector, **fields), rows)


def test_command_writes_a_model_that_needs_only_onnxruntime(autoencoder_run, tmp_path, run_cli):
    assert run_cli("export", autoencoder_run.path, "--out", path := tmp_path / "a.onnx")[0] == 0
    program = """
import sys; sys.modules.update(raysearch=None, torch=None, onnx=None, pandas=None)
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
cells = {"tensor(float)": np.float32([np.nan]), "tensor(string)": np.array(["new"], object)}
print(session.run(["attack"], {i.name: cells[i.type] for i in session.get_inputs()})[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "[1]\n"


def test_other_extension_is_refused(autoencoder_run, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        raysearch.export(autoencoder_run, out=tmp_path / "a.pt")
