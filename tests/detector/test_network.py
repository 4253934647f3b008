"""`to_torch`, `encode` and `embed`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from raysearch import Detector


def test_module_repeats_the_autoencoder_score(autoencoder_run, generate_connections):
    detector, rows = autoencoder_run.detector, generate_connections(1, 300)
    state, network = torch.get_rng_state(), detector.to_torch()
    assert torch.get_rng_state().equal(state)
    assert all(type(module).__module__.startswith("torch.nn") for module in network.modules())
    x, metadata = torch.from_numpy(detector.encode(rows)), detector.groups[0].metadata
    errors = (network(x) - x).square().mean(1).detach().numpy()
    expected = detector.predict(rows)["score"].to_numpy()
    assert (errors - metadata.means[0]) / metadata.stds[0] == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(detector.embed(rows), network.encoder(x).detach(), atol=1e-5)


def test_module_repeats_the_class_probabilities_of_a_format1_classifier(format1_directory):
    detector = Detector.load(format1_directory / "icvae-dnn-scan/finished")
    detector = replace(
        detector,
        groups=[
            replace(g := detector.groups[0], models=g.models[:1]).with_metadata(means=[0], stds=[1])
        ],
    )
    path = format1_directory / "new-flows.csv"
    logits = detector.to_torch()(torch.from_numpy(detector.encode(path)))
    expected = detector.predict(path).filter(regex="^p_")
    np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=1e-5)
    assert detector.embed(path).shape == (len(expected), g.metadata.config["latent"])


def test_best_network_is_saved_without_being_a_member(
    two_branch_run, generate_connections, tmp_path
):
    detector, rows = two_branch_run.detector, generate_connections(1, 50)
    assert detector.embed(rows).shape == (50, two_branch_run.summary["best"]["config"]["latent"])
    network = detector.network or next(g for g in detector.groups if g.metadata.is_network)
    groups = [group for group in detector.groups if group.metadata.model != "ae"]
    replace(detector, groups=groups, network=network).save(tmp_path)
    loaded = Detector.load(tmp_path)
    assert len(loaded.groups) == len(groups)
    np.testing.assert_array_equal(loaded.embed(rows), detector.embed(rows))


def test_used_detector_can_be_pickled(two_branch_run, generate_connections):
    detector, rows = two_branch_run.detector, generate_connections(1, 50, 0.5)
    detector.warm_up()
    assert pickle.loads(pickle.dumps(detector)).predict(rows).equals(detector.predict(rows))
