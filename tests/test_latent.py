"""`latent` from its recipe to its summary."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import raysearch
from raysearch import InputError
from raysearch.terminal.summary import render_run
from raysearch.tuning.space_loader import load_space


@pytest.fixture(autouse=True)
def train_in_process(in_process_executor):
    with in_process_executor():
        yield


def render_text(result):
    console = Console(width=100, record=True, quiet=False)
    console.print(render_run(result.summary))
    return console.export_text().strip()


@pytest.mark.parametrize(
    ("input_count", "width", "sizes"),
    [
        (1, 64, [1, 2]),
        (6, 64, [1, 2, 3, 5]),
        (21, 64, [1, 2, 3, 5, 7, 10, 15, 20]),
        (122, 64, [1, 2, 3, 5, 7, 10, 15, 22, 31, 44, 63]),
        (300, 128, [1, 2, 3, 5, 7, 10, 15, 22, 31, 44, 63, 90, 127]),
    ],
)
def test_default_sizes_and_width_follow_the_input_count(input_count, width, sizes):
    space = load_space("ae-latent").resolve_auto_values(1000, input_count)
    assert [(c.width, c.latent) for c in space.iter_grid()] == [(width, size) for size in sizes]


@pytest.mark.parametrize("checkpoint", ["best", "last"])
def test_detector_is_the_checkpoint_that_the_table_marks(in_process_executor, tmp_path, checkpoint):
    """The AUC falls as the network learns to copy any row. Each epoch is a task of its own."""
    rng, is_attack = np.random.default_rng(0), np.arange(2000) % 5 == 0
    flows = rng.uniform(-1, 1, (2000, 2))
    flows[is_attack] = rng.choice([-1, 1], (400, 2)) * rng.uniform(0.6, 0.9, (400, 2))
    parameters = {"depth": 3, "latent": 8, "batch_size": 32, "scaling": "standard"}
    parameters["checkpoint"] = checkpoint
    space = {"epochs": 8, "seeds": 1, "blend": False, "parameters": parameters}
    with in_process_executor(task_seconds=0):
        result = raysearch.scan((flows, is_attack), space=space, out=tmp_path)
    aucs = result.trials.set_index("epoch")["val_auc"]
    assert aucs.max() > aucs[8] + 0.001
    epoch = 8 if checkpoint == "last" else aucs.idxmax()
    assert result.trials.query("best")["epoch"].tolist() == [epoch]
    assert result.summary["best"]["validation"]["auc"] == pytest.approx(aucs[epoch], abs=1e-4)


def test_answer_leads_the_summary_and_the_report(tmp_path):
    result = raysearch.latent(width=16, epochs=9, out=tmp_path)
    latent, text = result.summary["latent"], render_text(result)
    lead = text[: text.index("Best ae")]
    assert re.search(rf"recommended (latent )?size is {latent['size']}\.", text.splitlines()[0])
    assert re.search(rf"Smallest tie +{latent['smallest']} ", lead)
    assert re.search(rf"Expected loss +{latent['at_stake']:.3f} ", lead)
    assert re.search(rf"Trainings saved +{7 * 20 - latent['trainings']} ", lead)
    assert lead.count("●") == 7
    header = html.unescape((tmp_path / "report.html").read_text().split("</header>")[0])
    assert f"size is {latent['size']}.</h1>" in header
    assert "runner-up" not in header
    assert all(part in header for part in ("smallest tie", "trainings saved", "figure-latent_mcc"))


def test_size_that_does_not_matter_stops_early_and_says_so(tmp_path):
    rng, is_attack = np.random.default_rng(0), np.arange(1200) % 6 == 0
    flows = pd.DataFrame(rng.normal(size=(1200, 12)) + 50 * is_attack[:, None]).add_prefix("x")
    result = raysearch.latent(flows.assign(label=is_attack * 1), epochs=3, out=tmp_path)
    assert (result.summary["latent"]["matters"], result.summary["cost"]["trials"]) == (False, 4)
    assert "Latent size does not matter" in render_text(result)
    assert "It stopped after 4 trainings" in render_text(result)


def test_recipe_is_the_winner_of_a_search(demo_search, tmp_path):
    result = raysearch.latent(space=demo_search, trials=4, out=tmp_path)
    winner, config = (run.summary["best"]["config"] for run in (demo_search, result))
    assert config | {"latent": 0} == winner | {"latent": 0}
    assert result.trials["latent"].nunique() > 1
    assert result.trials["epoch"].max() == 9
    with pytest.raises(InputError, match=r"--model is icvae-dnn, but .* has only ae"):
        raysearch.latent(space=demo_search, model="icvae-dnn")
    with pytest.raises(InputError, match="which only latent and scan accept"):
        raysearch.search(space=demo_search)


@pytest.mark.parametrize(
    ("parameters", "sizes"),
    [({}, [1, 2, 3, 4]), ({"latent": 3}, [1, 2, 3, 4]), ({"latent": [2, 20]}, [2, 20])],
)
def test_own_recipe_has_sizes_below_the_inputs_unless_it_lists_others(tmp_path, parameters, sizes):
    flows = np.random.default_rng(0).normal(size=(400, 5))
    result = raysearch.latent(flows, space={"epochs": 1, "parameters": parameters}, out=tmp_path)
    assert result.summary["latent"]["structures"][0]["curve"]["sizes"] == sizes
