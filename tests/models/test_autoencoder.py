from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from raysearch.engine.batching import Shuffler
from raysearch.engine.device import Hardware, use_fastest_fp32_matmul
from raysearch.engine.serialization import deserialize_checkpoint, serialize_checkpoint
from raysearch.models import autoencoder
from raysearch.models.autoencoder import AutoencoderConfig
from raysearch.models.autoencoder.pack import initialize_weights, sample_input_noise
from raysearch.models.base import EncodedSplit, Member, TrainingData
from raysearch.models.trainer import EpochRange, TrainingResult, train_pack
from raysearch.models.validation import EvaluationConfig

INPUT_COUNT = 13


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    normal = (rng.random((230, 3)) @ rng.random((3, INPUT_COUNT)) / 3).astype(np.float32)
    normal[:, [2, 9]] = 0  # Like the one-hot inputs that only attacks set.
    attacks = rng.random((40, INPUT_COUNT), np.float32)
    validation = EncodedSplit(np.r_[normal[150:], attacks], np.repeat([0, 1], [80, 40]))
    return TrainingData(
        EncodedSplit(normal[:150], np.zeros(150, int)), validation, ("normal", "attack")
    )


def make_member(seed=0, **config):
    return Member(
        AutoencoderConfig(**{"width": 16, "latent": 3, "batch_size": 64} | config),
        (7, seed),
        total_epochs=10,
    )


def get_weights(pack, index):
    return pack.get_models()["weights"][index, : pack.network.parameter_counts[index]]


def build_reference_model(member, weights):
    sizes, layers = member.config.get_layer_sizes(INPUT_COUNT), []
    for inputs, outputs in pairwise(sizes):
        activation = nn.ReLU() if member.config.activation == "relu" else nn.LeakyReLU()
        layers += [nn.Linear(inputs, outputs), activation]
    model = nn.Sequential(*layers[:-1], *[nn.Sigmoid()] * (member.config.scaling == "minmax"))
    nn.utils.vector_to_parameters(weights.clone(), model.parameters())
    return model


def train_reference_model(member, x, epochs, hardware):
    """Yield the weights after each epoch of plain autograd and torch.optim.Adam."""
    config, x = member.config, torch.from_numpy(x)
    model = build_reference_model(
        member, initialize_weights(config.get_layer_sizes(INPUT_COUNT), member.seed_key)
    )
    adam = torch.optim.Adam(
        model.parameters(), config.learning_rate, weight_decay=config.weight_decay
    )
    samples, step = sample_input_noise(x.std(0) > 0, config.batch_size, hardware), 0
    rate_factors = {0: [1] * 10, 0.4: [1] * 6 + [7 / 8, 5 / 8, 3 / 8, 1 / 8]}[config.decay_fraction]
    for epoch in range(1, epochs + 1):
        adam.param_groups[0]["lr"] = config.learning_rate * rate_factors[epoch - 1]
        order = Shuffler([member.seed_key], [len(x)], len(x), hardware).sample_indices(epoch)[0]
        for batch in x[order].split(config.batch_size):
            noise = config.noise * samples[step % len(samples)].T[: len(batch)]
            adam.zero_grad()
            nn.functional.mse_loss(model(batch + noise), batch).backward()
            adam.step()
            step += 1
        yield nn.utils.parameters_to_vector(model.parameters()).detach()


PACKS = {
    "alone": [make_member()],
    "one seed, as in a scan": [make_member(latent=size) for size in (1, 4, 7)],
    "two seeds in pairs": [make_member(seed, latent=size) for seed in (0, 1) for size in (2, 5)],
    "different in every parameter": [
        make_member(0, width=8, latent=1, learning_rate=1e-2, weight_decay=0),
        make_member(0, width=24, latent=9, learning_rate=1e-4, weight_decay=1e-2, noise=0.1),
        make_member(5, width=13, latent=4, noise=0.3),
    ],
    "deep with relu": [make_member(s, depth=7, width=32, activation="relu") for s in (0, 1)],
    "linear output and a decaying rate": [
        make_member(scaling="quantile", decay_fraction=0.4, learning_rate=r) for r in (1e-3, 4e-3)
    ],
    "shallow": [make_member(depth=3, latent=size) for size in (2, 15)],
    "one step an epoch": [make_member(batch_size=150, latent=size) for size in (2, 5)],
}


@pytest.mark.parametrize("members", PACKS.values(), ids=PACKS)
@pytest.mark.parametrize("hardware", [Hardware(), Hardware(emulate_gpu=True)], ids=["cpu", "gpu"])
def test_packed_member_matches_unpacked_model(members, data, hardware):
    pack = autoencoder.create_pack(members, data, hardware)
    references = [
        list(train_reference_model(member, data.train.x, 10, hardware)) for member in members
    ]
    for epoch in range(1, 11):
        with use_fastest_fp32_matmul():
            pack.train_epoch(epoch)
        for index, reference in enumerate(references):
            weights = get_weights(pack, index)
            torch.testing.assert_close(weights, reference[epoch - 1], atol=2e-5, rtol=1e-4)


def test_bf16_stays_close_to_fp32_and_scores_in_fp32(data):
    scores = []
    for precision in ("fp32", "bf16"):
        pack = autoencoder.create_pack(
            PACKS["two seeds in pairs"], data, Hardware("cpu", precision)
        )
        for epoch in range(1, 6):
            pack.train_epoch(epoch)
        scores.append(pack.score(torch.from_numpy(data.validation.x))[0].values)
    torch.testing.assert_close(*scores, rtol=0.03, atol=0)
    assert not torch.equal(*scores)


@pytest.mark.parametrize("scaling", ["minmax", "standard"])
def test_every_score_equals_its_definition(data, scaling):
    names = ("mse", "mae", "whitened", *["cross_entropy"] * (scaling == "minmax"))
    member = make_member(score=names, scaling=scaling)
    pack, x = (
        autoencoder.create_pack(
            [make_member(1, score=names, scaling=scaling), member], data, Hardware()
        ),
        data.validation.x,
    )
    pack.train_epoch(1)
    scores = {s.choice["score"]: s.values[1].numpy() for s in pack.score(torch.from_numpy(x))}

    model = build_reference_model(member, get_weights(pack, 1)).requires_grad_(False)
    output = model(torch.from_numpy(x)).numpy()
    normal = model(torch.from_numpy(data.train.x)).numpy() - data.train.x
    covariance = np.cov(normal.T, bias=True)
    covariance += 0.01 * covariance.diagonal().mean() * np.eye(INPUT_COUNT)
    deviation = output - x - normal.mean(0)
    expected = {
        "mse": np.square(output - x),
        "mae": np.abs(output - x),
        "whitened": deviation * np.linalg.solve(covariance, deviation.T).T,
    }
    if "cross_entropy" in names:
        expected["cross_entropy"] = -x * np.log(output) - (1 - x) * np.log1p(-output)
    for name, terms in expected.items():
        np.testing.assert_allclose(scores[name], terms.mean(1), rtol=2e-3, err_msg=name)


def train_members(members, data, epochs, previous=None):
    return train_pack(autoencoder, members, data, epochs, EvaluationConfig(), Hardware(), previous)


@pytest.mark.parametrize("score", ["mse", "whitened"])
def test_diverging_member_does_not_affect_others(data, score):
    healthy, diverging_member = (
        make_member(score=(score,)),
        make_member(score=(score,), learning_rate=1e30),
    )
    (alone,) = train_members([healthy], data, EpochRange(0, 4))
    diverged, packed = train_members([diverging_member, healthy], data, EpochRange(0, 4))
    assert diverged.diverged
    assert not packed.diverged
    torch.testing.assert_close(packed.state["weights"], alone.state["weights"])


def test_member_resumed_in_another_pack_matches_uninterrupted_training(data):
    member = make_member(noise=0.1)
    (uninterrupted,) = train_members([member], data, EpochRange(0, 6))
    first, _ = train_members([member, make_member(1, width=20)], data, EpochRange(0, 2))
    checkpoint = serialize_checkpoint(first.model, first.state)
    resumed = Member(member.config, member.seed_key, deserialize_checkpoint(checkpoint, "state"))
    (second,) = train_members(
        [resumed],
        data,
        EpochRange(2, 6),
        [TrainingResult(first.best, deserialize_checkpoint(checkpoint, "model"))],
    )
    torch.testing.assert_close(dict(second.state), dict(uninterrupted.state))
    assert second.best["epoch"] == uninterrupted.best["epoch"]


def test_returned_model_is_from_epoch_with_best_auc(data):
    member = make_member(learning_rate=0.3)
    (result,) = train_members([member], data, EpochRange(0, 12))
    aucs = [evaluation["auc"] for evaluation in result.evaluations]
    epoch = int(np.argmax(aucs)) + 1
    assert result.best["epoch"] == epoch < 12
    (shorter,) = train_members([member], data, EpochRange(0, epoch))
    torch.testing.assert_close(result.model["weights"], shorter.state["weights"])


def test_timeout_stops_training_at_next_validation(data):
    (result,) = train_members(
        [make_member()], data, EpochRange(0, 50, validate_every=4, timeout_seconds=0)
    )
    assert [evaluation["epoch"] for evaluation in result.evaluations] == [4]
