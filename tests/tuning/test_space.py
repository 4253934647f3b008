from collections import Counter

import numpy as np
import pytest

from raysearch import InputError
from raysearch.tuning.space_loader import list_bundled_spaces, load_space
from raysearch.tuning.strategies.grid import GridSearch


def load_space_text(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    return load_space(tmp_path / "space.yaml")


def test_song_space_has_61_configurations():
    sizes = Counter((config.depth, config.width) for config in load_space("song-2021").iter_grid())
    assert sizes == {(5, 32): 15, (5, 64): 31, (7, 64): 15}


@pytest.mark.parametrize("name", list_bundled_spaces())
def test_bundled_space_round_trips_through_json(name):
    space = load_space(name)
    assert load_space(space.model_dump(mode="json")) == space


def test_scalar_is_fixed_list_is_choice_and_omitted_is_default(tmp_path):
    space = load_space_text(
        tmp_path, "parameters: {learning_rate: 1e-4, latent: [2, 40], width: [32, 128]}"
    )
    grid = [(c.width, c.latent, c.learning_rate, c.depth) for c in space.iter_grid()]
    assert sorted(grid) == [(32, 2, 1e-4, 5), (128, 2, 1e-4, 5), (128, 40, 1e-4, 5)]


def test_listed_scores_share_one_training():
    (config,) = load_space({"parameters": {"score": ["mse", "whitened"]}}).iter_grid()
    assert config.score == ("mse", "whitened")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters: {latnet: 3}", "no parameter 'latnet'. Did you mean 'latent'?"),
        ("epoch: 3", "no key 'epoch'. Did you mean 'epochs'?"),
        ("latent: 3", "'latent' belongs under parameters"),
        ("model: AE", "Did you mean 'ae'?"),
        ("parameters: {latent: {low: 1, hihg: 3}}", "'hihg'. Did you mean 'high'?"),
        ("parameters: {latent: {low: 1}}", "latent: high is missing"),
        ("parameters: {latent: {low: 9, high: 3}}", "low (9) is above high (3)"),
        ("parameters: {latent: 2.5}", "latent is 2.5"),
        ("parameters: {depth: 4}", "depth is 4, but it must be odd"),
        (
            "parameters: {scaling: logg}",
            "scaling is 'logg', but it must be 'minmax', 'log', ",
        ),
        ("parameters: {scaling: {low: 1, high: 2}}", "not a range"),
        ("parameters: {learning_rate: .nan}", "learning_rate is nan"),
        ("parameters: {width: []}", "empty list"),
        ("parameters: [latent]", "expected parameter names"),
        ("exclude: [{widht: 3}]", "Did you mean 'width'?"),
        ("epochs: 0", "epochs is 0"),
        ("epochs: 1\nepochs: 2", "'epochs' appears twice"),
        ("objective: class_mcc", "need a classifier"),
        ("parameters: {", "not valid YAML"),
        ("", "must hold keys"),
    ],
)
def test_invalid_space_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError) as raised:
        load_space_text(tmp_path, text)
    assert message in str(raised.value)
    assert "space.yaml" in str(raised.value)


def test_misspelt_bundled_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'song-2021'"):
        load_space("song2021")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"learning_rate": {"low": 1e-4, "high": 1e-2}}, "List its values"),
        ({"latent": 32}, "allows no configuration"),
        ({"latent": {"low": 1, "high": 10**12}}, "the limit is"),
    ],
)
def test_invalid_grid_is_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        GridSearch(load_space({"parameters": parameters}))


@pytest.mark.parametrize(("row_count", "size"), [(5, 32), (1000, 32), (4000, 128), (10**7, 512)])
def test_auto_batch_size_grows_with_row_count(row_count, size):
    assert load_space("ae").resolve_auto_values(row_count, 9).get_values("batch_size") == [size]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("latent", np.arange(1, 4), [1, 2, 3]),
        ("batch_size", np.array([32, 64]), [32, 64]),
        ("learning_rate", np.array([0.01, 0.1]), [0.01, 0.1]),
        ("latent", {"low": 2, "high": 9, "step": 2}, [2, 4, 6, 8]),
        ("noise", {"low": 0, "high": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
    ],
)
def test_arrays_and_stepped_ranges_are_choices(name, values, expected):
    assert load_space({"parameters": {name: values}}).get_values(name) == expected


@pytest.mark.parametrize("step", [0, "x", 1e-9])
def test_invalid_step_is_rejected(step):
    with pytest.raises(InputError, match="a range with a step needs"):
        load_space({"parameters": {"noise": {"low": 0, "high": 0.3, "step": step}}})


def test_exponent_notation_is_an_integer(tmp_path):
    assert load_space_text(tmp_path, "epoch_rows: 1e5").epoch_rows == 100_000
