"""Phase 1: train a pack's ICVAEs, in which only the decoder is conditioned on the class."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raysearch.engine.adam import Adam
from raysearch.engine.batching import Shuffler, as_tensor, group_by_seed, select_cyclic
from raysearch.engine.device import Hardware
from raysearch.engine.losses import cross_entropy_gradient, linear_error_gradient
from raysearch.engine.networks import create_network
from raysearch.engine.rng import derive_keys, sample_normal
from raysearch.engine.stacked_mlp import LayerSizes, StackedMLP
from raysearch.engine.trainer import MiniBatch, StepwiseTrainer
from raysearch.models.base import Member
from raysearch.models.icvae_dnn.class_balance import TrainingRows
from raysearch.models.icvae_dnn.config import IcvaeDnnConfig
from raysearch.models.icvae_dnn.rng import Stream, initialize_weights, sample_host_normal

NOISE_ROWS = 16_384
"""Latent noise cycles through this many rows, because a CUDA graph replays fixed buffers."""


class IcvaeWeights(NamedTuple):
    encoder: Tensor
    decoder: Tensor


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    """(..., rows) -> (..., classes, rows), fp32."""
    classes = torch.arange(class_count, device=labels.device)
    return (labels[..., None, :] == classes[:, None]).float()


def sample_latent_noise(members: Sequence[Member[IcvaeDnnConfig]], hardware: Hardware) -> Tensor:
    """Return (batches, members, latent, batch size). Step n uses batch n, modulo their count.

    A padded latent unit gets no noise, so it stays zero, as `StackedMLP` requires.
    """
    sizes, batch_size = [m.config.latent for m in members], members[0].config.batch_size
    seed_keys = [(*member.seed_key, Stream.ICVAE_NOISE) for member in members]
    shape = max(NOISE_ROWS // batch_size, 2), batch_size
    if hardware.is_gpu:
        counters = torch.arange(max(sizes) * math.prod(shape), device=hardware.device)
        noise = sample_normal(derive_keys(seed_keys, hardware.device)[:, None], counters)
        noise *= counters < counters.new_tensor(sizes)[:, None] * math.prod(shape)
    else:
        samples = [sample_host_normal(k, n, *shape) for k, n in zip(seed_keys, sizes, strict=True)]
        noise = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)
    return noise.view(len(members), -1, *shape).permute(2, 0, 1, 3).contiguous()


class IcvaePack:
    """Minimizes the mean over rows of negative log-likelihood + `kl_weight` x KL divergence.

    The likelihood is Bernoulli for a sigmoid output, and a unit Gaussian for a linear one.
    """

    def __init__(
        self, members: Sequence[Member[IcvaeDnnConfig]], rows: TrainingRows, hardware: Hardware
    ) -> None:
        configs = [member.config for member in members]
        self._rows, self._hardware, self._config = rows, hardware, configs[0]
        self._seed_keys, self._seed_indices = group_by_seed([m.seed_key for m in members])

        def build_network(sizes: list[LayerSizes], is_decoder: bool = False) -> StackedMLP:
            weights = [*map(initialize_weights, sizes, (member.seed_key for member in members))]
            return create_network(sizes, weights, "relu6", hardware, has_input_gradient=is_decoder)

        shape = rows.input_count, rows.class_count
        self._encoder = build_network([c.get_encoder_sizes(rows.input_count) for c in configs])
        self._decoder = build_network([c.get_decoder_sizes(*shape) for c in configs], True)
        rates, decays = [config.icvae_learning_rate for config in configs], [0.0] * len(configs)
        self._optimizers = [Adam(net, rates, decays) for net in (self._encoder, self._decoder)]
        self._kl_weight = rows.x.new_tensor([config.kl_weight for config in configs])[:, None, None]
        self._noise = sample_latent_noise(members, hardware)

    def train(self) -> list[IcvaeWeights]:
        """Train for `icvae_epochs`, and return each member's weights on the host."""
        rows, hardware, config = self._rows, self._hardware, self._config
        balanced = as_tensor(rows.get_balanced_indices(), hardware.device)
        keys = [(*key, Stream.ICVAE_ORDER) for key in self._seed_keys]
        shuffler = Shuffler(keys, [len(balanced)] * len(keys), rows.epoch_rows, hardware)
        trainer = StepwiseTrainer(
            rows.x, self._seed_indices, config.batch_size, self._decoder, self._train_step
        )
        for epoch in range(1, config.icvae_epochs + 1):
            trainer.train_epoch(balanced[shuffler.sample_indices(epoch)])
        networks = self._encoder, self._decoder
        encoders, decoders = hardware.copy_to_host([n.gather(n.weights) for n in networks])
        counts = zip(self._encoder.parameter_counts, self._decoder.parameter_counts, strict=True)
        return [IcvaeWeights(encoders[m, :a], decoders[m, :b]) for m, (a, b) in enumerate(counts)]

    def _train_step(self, batch: MiniBatch) -> None:
        x, class_count = batch.x, self._rows.class_count
        group_count, _, row_count = x.shape
        noise = select_cyclic(self._noise, self._optimizers[0].step_count, self._hardware)
        noise = noise[:, :, :row_count]
        label = encode_one_hot(self._rows.classes[batch.indices], class_count)
        label = label[:, None].expand(-1, len(noise) // group_count, -1, -1).flatten(0, 1)

        encoded = self._encoder.forward(x).unflatten(1, (-1, 2))
        mean, log_variance = encoded.float().unbind(2)
        std = (log_variance / 2).exp_()
        offset = std * noise
        code = torch.cat([label, mean + offset], 1).to(x.dtype)

        loss = cross_entropy_gradient if self._config.has_sigmoid_output else linear_error_gradient
        self._decoder.forward_backward(code, x, loss)
        gradient = self._decoder.get_input_gradient(code)[:, class_count:]
        mean_gradient = torch.addcmul(gradient, self._kl_weight, mean)
        log_variance_gradient = (gradient * offset).addcmul_(self._kl_weight, std.square() - 1) / 2
        encoded[:, :, 0], encoded[:, :, 1] = mean_gradient, log_variance_gradient
        self._encoder.backward(x)
        for optimizer in self._optimizers:
            optimizer.step(gradient_scale=1 / row_count)


def train_icvaes(
    members: Sequence[Member[IcvaeDnnConfig]], rows: TrainingRows, hardware: Hardware
) -> list[IcvaeWeights | None]:
    """Train the ICVAEs that `members` need. Members that differ only in later phases share one."""
    keys = [(m.seed_key, m.config.icvae_key) if m.config.needs_icvae else None for m in members]
    distinct = {key: member for key, member in zip(keys, members, strict=True) if key}
    if not distinct:
        return [None] * len(members)
    trained = IcvaePack([*distinct.values()], rows, hardware).train()
    weights = dict(zip(distinct, trained, strict=True))
    return [weights[key] if key else None for key in keys]
