"""A pack of ICVAE-DNNs. Phases 1 and 2 run when it is created; its epochs are the DNN's."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.engine.adam import Adam
from raysearch.engine.batching import Shuffler, as_tensor
from raysearch.engine.device import Hardware
from raysearch.engine.networks import create_network, create_scoring_network
from raysearch.engine.stacked_mlp import LayerSizes, StackedMLP, count_parameters
from raysearch.engine.trainer import MiniBatch, StepwiseTrainer
from raysearch.models.base import Member, Scores, Tensors, TrainingData
from raysearch.models.icvae_dnn.class_balance import TrainingRows
from raysearch.models.icvae_dnn.classifier import ClassifierScorer
from raysearch.models.icvae_dnn.config import IcvaeDnnConfig
from raysearch.models.icvae_dnn.generation import RowGenerator
from raysearch.models.icvae_dnn.icvae import encode_one_hot, train_icvaes
from raysearch.models.icvae_dnn.oversampling import GENERATOR_KEYS, OversampledData
from raysearch.models.icvae_dnn.rng import Stream, initialize_weights


def build_initial_states(
    members: Sequence[Member[IcvaeDnnConfig]], rows: TrainingRows, hardware: Hardware
) -> list[dict[str, Tensor]]:
    """Run phases 1 and 2. Return each DNN's initial weights, and its generator if it has one."""
    icvaes, states, generating = train_icvaes(members, rows, hardware), [], []
    for member, icvae in zip(members, icvaes, strict=True):
        sizes = member.config.get_dnn_sizes(rows.input_count, rows.class_count)
        states.append({"weights": initialize_weights(sizes, member.seed_key)})
        if icvae and member.config.initialisation == "encoder":
            hidden = _drop_log_variances(icvae.encoder.numpy(), member.config)
            states[-1]["weights"].numpy()[: len(hidden)] = hidden
        if icvae and member.config.oversampler == "icvae":
            generating.append((member, *icvae, states[-1]))
    marker = {"counter_based": torch.ones((), dtype=torch.bool)} if hardware.is_gpu else {}
    for group in hardware.group_members(generating):
        group_members, encoders, decoders, group_states = zip(*group, strict=True)
        generator = RowGenerator(group_members, decoders, rows, hardware, hardware.is_gpu)
        all_attempts = generator.screen_samples(encoders).cpu()
        for state, decoder, attempts in zip(group_states, decoders, all_attempts, strict=True):
            state |= {"decoder": decoder, "attempts": attempts, **marker}
    return states


def _drop_log_variances(encoder: NDArray, config: IcvaeDnnConfig) -> NDArray:
    """Return the encoder's vector with only the latent means in its last layer."""
    fan_out, fan_in = 2 * config.latent, config.widths[-1]
    lower, weight, bias = np.split(encoder, [-fan_out * (fan_in + 1), -fan_out])
    return np.concatenate([lower, weight.reshape(fan_out, fan_in)[::2].ravel(), bias[::2]])


def _train_step(network: StackedMLP, optimizer: Adam, classes: Tensor, batch: MiniBatch) -> None:
    """Minimize the mean cross-entropy. `classes` has the true class of every oversampled row."""
    logits = network.forward(batch.x)
    label = encode_one_hot(classes[batch.indices], logits.shape[1])
    torch.sub(logits.softmax(1, torch.float32), label, out=logits)
    network.backward(batch.x)
    optimizer.step(gradient_scale=1 / batch.x.shape[2])


class IcvaeDnnPack:
    """Phase 3: trains the DNNs on original and additional rows."""

    def __init__(
        self, members: Sequence[Member[IcvaeDnnConfig]], data: TrainingData, hardware: Hardware
    ) -> None:
        configs, rows = [member.config for member in members], TrainingRows(data, hardware.device)
        states: Sequence[Tensors] = [member.state for member in members]
        states = states if states[0] else build_initial_states(members, rows, hardware)
        self._generator_states = [{k: s[k] for k in GENERATOR_KEYS if k in s} for s in states]
        self._data = OversampledData(members, self._generator_states, rows, hardware)

        sizes = [config.get_dnn_sizes(rows.input_count, rows.class_count) for config in configs]
        weights = [state["weights"] for state in states]
        self.network = create_network(sizes, weights, "relu6", hardware)
        decays = [config.weight_decay for config in configs]
        self.optimizer = Adam(self.network, [config.learning_rate for config in configs], decays)
        if members[0].state:
            self.optimizer.load_states(states)
        self._compute_rate_factor = members[0].compute_rate_factor
        self._frozen_epochs = self._expand_frozen_epochs(configs, sizes)
        normal_mean = rows.x[rows.classes == 0].mean(0)
        self._scorer = ClassifierScorer(create_scoring_network(self.network), normal_mean)

        indices = [self._data.get_indices(m).astype(np.int32) for m in range(len(members))]
        counts = [*map(len, indices)]
        seed_keys = [(*member.seed_key, Stream.DNN_ORDER) for member in members]
        self._shuffler = Shuffler(seed_keys, counts, rows.epoch_rows, hardware)
        self._indices = as_tensor(np.concatenate(indices), hardware.device)
        self._offsets = as_tensor(np.cumsum([0, *counts[:-1]])[:, None], hardware.device)
        # A bound method would form a reference cycle, and the large data would outlive its pack.
        step = partial(_train_step, self.network, self.optimizer, self._data.classes)
        batch_size, seed_indices = configs[0].batch_size, range(len(members))
        self._trainer = StepwiseTrainer(self._data.x, seed_indices, batch_size, self.network, step)

    def _expand_frozen_epochs(
        self, configs: list[IcvaeDnnConfig], sizes: list[LayerSizes]
    ) -> Tensor:
        """Return each weight's frozen epochs. Only layers from the encoder have any."""
        epochs, counts = [], []
        for config, layer_sizes in zip(configs, sizes, strict=True):
            epochs += [config.frozen_epochs * (config.initialisation == "encoder"), 0]
            counts += [count_parameters(layer_sizes[:-1]), count_parameters(layer_sizes[-2:])]
        return self.network.expand(epochs, counts)

    def train_epoch(self, epoch: int) -> None:
        is_trainable = self._frozen_epochs < epoch
        self.optimizer.scale_learning_rate(is_trainable * self._compute_rate_factor(epoch))
        positions = self._shuffler.sample_indices(epoch) + self._offsets
        self._trainer.train_epoch(self._indices[positions].long())

    def score(self, x: Tensor) -> list[Scores]:
        self._scorer.network.copy_weights(self.network)
        return [self._scorer.score(x)]

    def get_models(self) -> Tensors:
        weights = self.network.gather(self.network.weights)
        return {"weights": weights, "normal": self._scorer.normal_mean.expand(len(weights), -1)}

    def get_extra_state(self, member: int) -> Tensors:
        return self._generator_states[member]

    def get_notes(self, member: int) -> Mapping[str, Any]:
        return {"generated": self._data.count_rows(member)}
