"""Train a pack of autoencoders."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysearch.engine.adam import Adam
from raysearch.engine.batching import Shuffler, as_tensor, group_by_seed, select_cyclic
from raysearch.engine.device import Hardware
from raysearch.engine.losses import linear_error_gradient, sigmoid_error_gradient
from raysearch.engine.networks import create_network, create_scoring_network
from raysearch.engine.rng import derive_keys, sample_normal
from raysearch.engine.stacked_mlp import LayerSizes
from raysearch.engine.trainer import EpochTrainer, MiniBatch, StepwiseTrainer
from raysearch.models.autoencoder.config import AutoencoderConfig
from raysearch.models.autoencoder.scorer import AutoencoderScorer
from raysearch.models.base import Member, Scores, Tensors, TrainingData

MAX_FIT_ROWS = 8192
"""Scores are fitted to at most this many training rows."""
NOISE_ROWS = 8192
"""Input noise cycles through this many rows, because fresh samples would cost half a step."""


def initialize_weights(sizes: LayerSizes, seed_key: Sequence[int]) -> Tensor:
    """Return Xavier-uniform weights and biases of 0.01, as one member's vector."""
    rng, parts = np.random.default_rng([*seed_key, 0, *sizes]), []
    for fan_in, fan_out in pairwise(sizes):
        bound = np.sqrt(6 / (fan_in + fan_out))
        parts += [rng.uniform(-bound, bound, fan_in * fan_out), np.full(fan_out, 0.01)]
    return torch.from_numpy(np.concatenate(parts, dtype=np.float32))


def sample_input_noise(is_varying: Tensor, batch_size: int, hardware: Hardware) -> Tensor:
    """Return (batches, inputs, batch_size) of unit noise, zero on inputs that are constant.

    Noise on a constant input would train the model to ignore what often reveals an attack.
    """
    shape = (max(NOISE_ROWS // batch_size, 2), len(is_varying), batch_size)
    if hardware.is_gpu:
        counters = torch.arange(math.prod(shape), device=hardware.device).view(shape)
        return sample_normal(derive_keys([(0,)], hardware.device), counters) * is_varying[:, None]
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * is_varying[:, None]


class AutoencoderPack:
    """Minimizes the mean squared error of a sigmoid or a linear output."""

    def __init__(
        self, members: Sequence[Member[AutoencoderConfig]], data: TrainingData, hardware: Hardware
    ) -> None:
        configs, shared = [member.config for member in members], members[0].config
        self._x, row_count = as_tensor(data.train.x, hardware.device), len(data.train.x)
        seed_keys, seed_indices = group_by_seed([member.seed_key for member in members])
        epoch_rows = min(row_count, data.epoch_rows or row_count)
        self._shuffler = Shuffler(seed_keys, [row_count] * len(seed_keys), epoch_rows, hardware)

        sizes = [config.get_layer_sizes(self._x.shape[1]) for config in configs]
        weights = [
            member.state["weights"] if member.state else initialize_weights(size, member.seed_key)
            for member, size in zip(members, sizes, strict=True)
        ]
        low, high = data.train.bounds
        active = np.flatnonzero((low != 0) | (high != 0))
        active_inputs = torch.from_numpy(active) if 0 < len(active) < len(low) else None
        self.network = create_network(sizes, weights, shared.activation, hardware, active_inputs)
        decays = [config.weight_decay for config in configs]
        self.optimizer = Adam(self.network, [config.learning_rate for config in configs], decays)
        if members[0].state:
            self.optimizer.load_states([member.state for member in members])
        self._scorer = AutoencoderScorer(create_scoring_network(self.network), shared)
        self._compute_rate_factor = members[0].compute_rate_factor
        self._loss_gradient = (
            sigmoid_error_gradient if shared.has_sigmoid_output else linear_error_gradient
        )
        self._fitted: Tensors = {}

        self._noise: tuple[Tensor, Tensor] | None = None
        if any(config.noise for config in configs):
            is_varying = as_tensor(low < high, hardware.device)
            samples = sample_input_noise(is_varying, shared.batch_size, hardware)
            samples = self.network.select_inputs(samples).to(hardware.dtype)
            samples = samples.mT.contiguous().mT if self.network.is_tiled else samples
            self._noise = samples, samples.new_tensor([config.noise for config in configs])

        batches = self._x, seed_indices, shared.batch_size
        self._trainer: EpochTrainer = StepwiseTrainer(*batches, self.network, self._train_step)

    def train_epoch(self, epoch: int) -> None:
        self.optimizer.scale_learning_rate(self._compute_rate_factor(epoch))
        self._trainer.train_epoch(self._shuffler.sample_indices(epoch))

    def _train_step(self, batch: MiniBatch) -> None:
        inputs = self._add_noise(self.network.select_inputs(batch.x))
        self.network.forward_backward(inputs, batch.x, self._loss_gradient)
        # Scaling the weight gradient is cheaper than scaling the much larger output gradient.
        self.optimizer.step(gradient_scale=2 / math.prod(batch.x.shape[1:]))

    def _add_noise(self, x: Tensor) -> Tensor:
        """(groups, inputs, rows) -> (members, inputs, rows), or `x` when no member has noise."""
        if self._noise is None:
            return x
        samples, levels = self._noise[0], self._noise[1].view(len(x), -1, 1, 1)
        noise = select_cyclic(samples, self.optimizer.step_count, self.network.hardware)
        return torch.addcmul(x[:, None], levels, noise[:, : x.shape[2]]).flatten(0, 1)

    def score(self, x: Tensor) -> list[Scores]:
        self._scorer.network.copy_weights(self.network)
        self._fitted = self._scorer.fit(self._x[:: math.ceil(len(self._x) / MAX_FIT_ROWS)])
        return self._scorer.score_choices(x)

    def get_models(self) -> Tensors:
        return {"weights": self.network.gather(self.network.weights), **self._fitted}

    def get_extra_state(self, member: int) -> Tensors:
        return {}

    def get_notes(self, member: int) -> Mapping[str, Any]:
        return {}
