"""The packed ICVAE-DNN against plain autograd, which shares only its random samples."""

import gc
import sys
import weakref
from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.metrics import matthews_corrcoef, roc_auc_score
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from raysearch.data import load_dataset
from raysearch.engine.batching import Shuffler
from raysearch.engine.device import Hardware
from raysearch.engine.serialization import deserialize_checkpoint, serialize_checkpoint
from raysearch.errors import InputError
from raysearch.metrics.thresholds import ThresholdPolicy
from raysearch.models import icvae_dnn
from raysearch.models.base import EncodedSplit, Member, TrainingData
from raysearch.models.icvae_dnn.class_balance import TrainingRows
from raysearch.models.icvae_dnn.generation import RowGenerator
from raysearch.models.icvae_dnn.icvae import sample_latent_noise, train_icvaes
from raysearch.models.icvae_dnn.oversampling import OversampledData
from raysearch.models.icvae_dnn.pack import build_initial_states
from raysearch.models.icvae_dnn.rng import Stream, initialize_weights
from raysearch.models.trainer import EpochRange, train_pack
from raysearch.models.validation import EvaluationConfig
from raysearch.problem import ALL_ROWS, Problem
from raysearch.tuning.space_loader import load_space

INPUT_COUNT, CLASS_COUNT, FP32 = 12, 3, Hardware()
on_both_paths = pytest.mark.parametrize(
    "hardware", [FP32, Hardware(emulate_gpu=True)], ids=["cpu", "gpu"]
)
OVERSAMPLERS = ["icvae", "random", "smote", "adasyn", "none"]


def make_blobs(counts, seed=0):
    """Return one Gaussian cluster per class, with some overlap."""
    centres = np.random.default_rng(9).uniform(0.2, 0.8, (len(counts), INPUT_COUNT))
    classes = np.repeat(np.arange(len(counts)), counts)
    x = np.random.default_rng(seed).normal(centres[classes], 0.25).clip(0, 1)
    return EncodedSplit(x.astype(np.float32), classes)


def make_data(counts=(100, 40, 10), epoch_rows=None):
    names = ("normal", *"abcdef")[: len(counts)]
    return TrainingData(make_blobs(counts), make_blobs([50] * len(counts), 1), names, epoch_rows)


def make_member(seed=0, **parameters):
    defaults = {"hidden": "16-8", "latent": 3, "batch_size": 64, "icvae_epochs": 3}
    return Member(icvae_dnn.CONFIG(**defaults | parameters), (0, seed))


def make_mixed_members(scaling="minmax"):
    members = [
        make_member(0),
        make_member(0, hidden="20-10", latent=6, kl_weight=0.3, icvae_learning_rate=1e-2, k=1.2),
        make_member(1, latent=1, learning_rate=5e-3, weight_decay=1e-2, frozen_epochs=2),
        make_member(1, hidden="9-7", initialisation="random"),
    ]
    return [Member(m.config.model_copy(update={"scaling": scaling}), m.seed_key) for m in members]


def train_members(members, data, target_epoch=4, start_epoch=0, hardware=FP32):
    return train_pack(
        icvae_dnn,
        members,
        data,
        EpochRange(start_epoch, target_epoch),
        EvaluationConfig(ThresholdPolicy("zero")),
        hardware,
    )


def count_generated_rows(member, data):
    return icvae_dnn.create_pack([member], data, FP32).get_notes(0)["generated"]


def get_column(table, name):
    return [row[name] for row in table.values()]


def build_reference_network(sizes, weights):
    layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.ReLU6())]
    network = nn.Sequential(*layers[:-1])
    vector_to_parameters(weights.clone(), network.parameters())
    return network


def build_reference_icvae(config, encoder, decoder):
    return (
        build_reference_network((INPUT_COUNT, *config.widths, 2 * config.latent), encoder),
        build_reference_network(
            (CLASS_COUNT + config.latent, *config.widths[::-1], INPUT_COUNT), decoder
        ),
    )


def compute_reconstruction_loss(decoder, latent, classes, x, scaling="minmax"):
    logits = decoder(torch.cat([one_hot(classes, CLASS_COUNT), latent], 1))
    if scaling == "standard":
        return -Normal(logits, 1).log_prob(x).sum(1)
    return binary_cross_entropy_with_logits(logits, x, reduction="none").sum(1)


def get_batches(rows, indices, member, stream, epoch, hardware):
    shuffler = Shuffler([(*member.seed_key, stream)], [len(indices)], rows.epoch_rows, hardware)
    return torch.tensor(indices)[shuffler.sample_indices(epoch)[0]].split(member.config.batch_size)


@on_both_paths
@pytest.mark.parametrize("scaling", ["minmax", "standard"])
def test_packed_icvaes_match_autograd(hardware, scaling):
    members, rows = make_mixed_members(scaling), TrainingRows(make_data())
    for member, packed in zip(members, train_icvaes(members, rows, hardware), strict=True):
        config, noise = member.config, iter(sample_latent_noise([member], hardware)[:, 0])
        sizes = (
            config.get_encoder_sizes(INPUT_COUNT),
            config.get_decoder_sizes(INPUT_COUNT, CLASS_COUNT),
        )
        encoder, decoder = build_reference_icvae(
            config, *(initialize_weights(s, member.seed_key) for s in sizes)
        )
        parameters = [*encoder.parameters(), *decoder.parameters()]
        adam = torch.optim.Adam(parameters, config.icvae_learning_rate)
        for epoch in range(1, config.icvae_epochs + 1):
            for index in get_batches(
                rows, rows.get_balanced_indices(), member, Stream.ICVAE_ORDER, epoch, hardware
            ):
                x = rows.x[index]
                posterior = Normal(encoder(x)[:, ::2], (encoder(x)[:, 1::2] / 2).exp())
                latent = posterior.loc + posterior.scale * next(noise).T[: len(x)]
                loss = compute_reconstruction_loss(decoder, latent, rows.classes[index], x, scaling)
                loss += config.kl_weight * kl_divergence(posterior, Normal(0, 1)).sum(1)
                adam.zero_grad()
                loss.mean().backward()
                adam.step()
        assert_close(torch.cat(packed), parameters_to_vector(parameters), atol=2e-5, rtol=0)


@on_both_paths
def test_packed_dnns_match_autograd(hardware):
    members, data = make_mixed_members(), make_data()
    rows, pack = TrainingRows(data), icvae_dnn.create_pack(members, data, hardware)
    starts = build_initial_states(members, rows, hardware)
    oversampled = OversampledData(members, starts, rows, hardware)
    for epoch in range(1, 5):
        pack.train_epoch(epoch)

    for number, (member, start) in enumerate(zip(members, starts, strict=True)):
        config = member.config
        dnn = build_reference_network(
            (INPUT_COUNT, *config.widths, config.latent, CLASS_COUNT), start["weights"]
        )
        groups = [{"params": dnn[:-1].parameters()}, {"params": dnn[-1].parameters()}]
        adam = torch.optim.Adam(groups, config.learning_rate, weight_decay=config.weight_decay)
        for epoch in range(1, 5):
            frozen = config.initialisation == "encoder" and epoch <= config.frozen_epochs
            adam.param_groups[0]["lr"] = 0 if frozen else config.learning_rate
            for index in get_batches(
                rows, oversampled.get_indices(number), member, Stream.DNN_ORDER, epoch, hardware
            ):
                adam.zero_grad()
                cross_entropy(dnn(oversampled.x[index]), oversampled.classes[index]).backward()
                adam.step()
        expected = parameters_to_vector(dnn.parameters())
        assert_close(
            pack.get_models()["weights"][number, : len(expected)], expected, atol=2e-5, rtol=0
        )


def test_dnn_is_initialized_from_encoder_means():
    member, rows = make_member(), TrainingRows(make_data())
    (icvae,) = train_icvaes([member], rows, FP32)
    dnn = build_reference_network(
        (INPUT_COUNT, 16, 8, 3, CLASS_COUNT),
        build_initial_states([member], rows, FP32)[0]["weights"],
    )
    encoder, _ = build_reference_icvae(member.config, *icvae)
    assert_close(dnn[:-2](rows.x), encoder(rows.x)[:, ::2])


def test_icvae_sees_every_class_equally_often():
    rows = TrainingRows(make_data())
    balanced = rows.get_balanced_indices()
    order = torch.cat(get_batches(rows, balanced, make_member(), Stream.ICVAE_ORDER, 1, FP32))
    assert np.bincount(rows.classes[order]).tolist() == [100, 100, 100]
    assert len(order.unique()) == 150


@torch.no_grad()
@on_both_paths
def test_accepted_rows_are_under_class_bound_and_others_are_resampled(hardware):
    members = [make_member(k=k, latent=n, icvae_epochs=20) for k, n in ((0.9, 3), (0.95, 5))]
    members, rows = hardware.group_members(members)[0], TrainingRows(make_data())
    encoders, decoders = zip(*train_icvaes(members, rows, hardware), strict=True)
    generator = RowGenerator(members, decoders, rows, hardware, hardware.is_gpu)
    attempts = generator.screen_samples(encoders)
    labels = torch.arange(CLASS_COUNT).repeat_interleave(torch.tensor(rows.target_counts))

    def get_pass_mask(index, numbers):
        config = members[index].config
        encoder, decoder = build_reference_icvae(config, encoders[index], decoders[index])

        def compute_loss(x, classes):
            return compute_reconstruction_loss(decoder, encoder(x)[:, ::2], classes, x)

        losses = compute_loss(rows.x, rows.classes)
        bounds = torch.stack([config.k * losses[indices].max() for indices in rows.by_class])
        generator.decode_rows(numbers, x := torch.empty(*numbers.shape, INPUT_COUNT))
        return compute_loss(x[index], labels) < bounds[labels]

    assert attempts.max() > 1
    for index, numbers in enumerate(attempts):
        assert get_pass_mask(index, attempts)[numbers > 0].all()
        assert get_pass_mask(index, torch.ones_like(attempts)).equal(numbers == 1)


@pytest.mark.parametrize("oversampler", ["icvae", "random", "smote"])
def test_oversampling_balances_classes(oversampler):
    data, member = make_data(), make_member(oversampler=oversampler, k=2)
    pack = icvae_dnn.create_pack([member], data, FP32)
    table = pack.get_notes(0)["generated"]
    assert [get_column(table, name) for name in ("original", "generated", "shortfall")] == [
        [100, 40, 10],
        [0, 60, 90],
        [0, 0, 0],
    ]
    oversampled = OversampledData([member], [pack.get_extra_state(0)], TrainingRows(data), FP32)
    assert oversampled.classes[oversampled.get_indices(0)].bincount().tolist() == [100, 100, 100]


def test_class_whose_samples_all_fail_has_shortfall():
    (result,) = train_members([make_member(k=1e-3)], make_data())
    assert get_column(result.notes["generated"], "generated") == [0, 0, 0]
    assert get_column(result.notes["generated"], "shortfall") == [0, 60, 90]
    assert not result.diverged


@pytest.mark.parametrize("oversampler", OVERSAMPLERS)
def test_classes_with_one_or_no_row_train(oversampler):
    (result,) = train_members([make_member(oversampler=oversampler)], make_data((60, 0, 1, 2)))
    assert result.notes["generated"]["a"] == {"original": 0, "generated": 0, "shortfall": 0}
    assert not result.diverged


def test_epoch_rows_limits_steps_and_generated_rows_but_classes_stay_balanced():
    data, member = make_data(epoch_rows=70), make_member(k=2)
    (result,) = train_members([member], data, target_epoch=3)
    assert result.state["steps"] == 3 * 2
    assert get_column(result.notes["generated"], "generated") == [0, 60, 70]
    oversampled = OversampledData([member], [result.state], TrainingRows(data), FP32)
    assert oversampled.classes[oversampled.get_indices(0)].bincount().tolist() == [100, 100, 100]


def test_validation_rows_affect_neither_generation_nor_training():
    data = make_data()
    other = TrainingData(data.train, make_blobs([5, 5, 5], 7), data.class_names)
    (first,), (second,) = (train_members([make_member()], variant) for variant in (data, other))
    assert_close(first.state, second.state, atol=0, rtol=0)


@on_both_paths
def test_member_matches_the_same_trial_trained_alone(hardware):
    members = [*make_mixed_members(), *(make_member(2, oversampler=name) for name in OVERSAMPLERS)]
    for member, packed in zip(
        members, train_members(members, make_data(), hardware=hardware), strict=True
    ):
        (alone,) = train_members([member], make_data(), hardware=hardware)
        assert_close(packed.state, alone.state, atol=1e-4, rtol=0)
        assert packed.notes == alone.notes


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_result_does_not_depend_on_task_boundaries(precision):
    data, hardware = make_data(), Hardware("cpu", precision)
    members = [make_member(oversampler=name, frozen_epochs=2) for name in OVERSAMPLERS]
    uninterrupted = train_members(members, data, hardware=hardware)
    for start_epoch, target_epoch in pairwise([0, 1, 3, 4]):
        results = train_members(members, data, target_epoch, start_epoch, hardware)
        states = [
            deserialize_checkpoint(serialize_checkpoint({}, result.state), "state")
            for result in results
        ]
        members = [Member(m.config, m.seed_key, s) for m, s in zip(members, states, strict=True)]
    assert_close([r.state for r in results], [r.state for r in uninterrupted], atol=0, rtol=0)
    assert [r.notes for r in results] == [r.notes for r in uninterrupted]


def test_diverged_icvae_does_not_affect_other_members():
    diverged, healthy = train_members(
        [make_member(icvae_learning_rate=1e30), make_member()], make_data()
    )
    assert diverged.diverged
    assert_close(
        healthy.state, train_members([make_member()], make_data())[0].state, atol=1e-4, rtol=0
    )


def test_finished_pack_frees_its_rows_without_the_garbage_collector():
    pack = icvae_dnn.create_pack([make_member()], make_data(), FP32)
    pack.train_epoch(1)
    rows = weakref.ref(pack._data.x)
    gc.disable()
    try:
        del pack
        assert rows() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_saved_model_reproduces_validation_metrics_of_scikit_learn(precision):
    data, member = (
        make_data((100, 60, 40)),
        make_member(latent=6, learning_rate=1e-2, icvae_epochs=30),
    )
    (result,) = train_members([member], data, 20, hardware=Hardware("cpu", precision))
    x, true_classes = torch.from_numpy(data.validation.x), data.validation.classes
    scores = icvae_dnn.create_scorer([member.config], [result.model], INPUT_COUNT).score(x)
    probabilities = (
        build_reference_network((INPUT_COUNT, 16, 8, 6, CLASS_COUNT), result.model["weights"])(x)
        .double()
        .softmax(1)
    )
    assert_close(scores.values[0].double().sigmoid(), 1 - probabilities[:, 0], atol=1e-5, rtol=0)

    predicted = torch.where(probabilities[:, 0] < 0.5, probabilities[:, 1:].argmax(1) + 1, 0)
    assert result.best["auc"] == pytest.approx(roc_auc_score(true_classes > 0, scores.values[0]))
    assert result.best["mcc"] == pytest.approx(matthews_corrcoef(true_classes > 0, predicted > 0))
    assert result.best["class_mcc"] == pytest.approx(matthews_corrcoef(true_classes, predicted))
    assert result.best["class_mcc"] > 0.6


def test_attribution_is_highest_for_input_that_defines_attack():
    x = np.random.default_rng(0).uniform(0, 0.4, (300, INPUT_COUNT)).astype(np.float32)
    classes = np.repeat([0, 1, 2], 100)
    x[classes == 1, 4] = x[classes == 2, 9] = 1
    data = TrainingData(EncodedSplit(x, classes), EncodedSplit(x, classes), ("normal", "a", "b"))
    member = make_member(latent=6, learning_rate=1e-2)
    (result,) = train_members([member], data, 15)
    scorer = icvae_dnn.create_scorer(
        [member.config], [{**result.model, **result.state}], INPUT_COUNT
    )
    assert (
        scorer.compute_attribution(torch.from_numpy(x[100:])).argmax(1).tolist()
        == [4] * 100 + [9] * 100
    )


@pytest.mark.parametrize("hidden", [80, [80, 40], "80,40", "80-0", "9000-40"])
def test_ambiguous_hidden_layers_are_refused(hidden):
    with pytest.raises(InputError, match="hidden is"):
        load_space({"model": "icvae-dnn", "parameters": {"hidden": hidden}})


def test_smote_without_its_library_is_refused_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "imblearn", None)
    with pytest.raises(InputError, match="pip install imbalanced-learn"):
        load_space({"model": "icvae-dnn", "parameters": {"oversampler": ["icvae", "smote"]}})
    # Neither the bundled spaces nor a detector's metadata need it.
    for name in ("icvae-dnn", "icvae-dnn-latent", "yang-2019"):
        load_space(name)
    icvae_dnn.CONFIG(oversampler="smote")


def test_refit_on_the_twenty_percent_subset_generates_the_papers_table_4(data_dir):
    space = load_space("yang-2019")
    config = space.build_config({"hidden": "80-40-20", "latent": 10})
    data = Problem(load_dataset("nsl-kdd-20"), space, 0).build_training_data("minmax", ALL_ROWS)
    table = count_generated_rows(
        Member(config.model_copy(update={"icvae_epochs": 2}), (0, 0)), data
    )
    assert list(table) == ["normal", "Probe", "DoS", "U2R", "R2L"]
    assert get_column(table, "original") == [13_449, 2289, 9234, 11, 209]
    assert get_column(table, "generated") == [0, 11_160, 4215, 13_438, 13_240]


@on_both_paths
def test_balanced_classes_need_no_generated_rows(hardware):
    results = train_members([make_member(), make_member(1)], make_data((40, 40)), hardware=hardware)
    assert [get_column(r.notes["generated"], "generated") for r in results] == [[0, 0], [0, 0]]
    assert not any(result.diverged for result in results)
