"""Phase 2: decode latent samples into rows of a class, and keep those with a low loss.

Each row to generate has its own sequence of samples, and takes the first that passes. So a sample
that passes on one machine and narrowly fails on another changes one row, not all later rows, and
one byte per row (its attempt number) is enough to decode the rows again.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from raysearch.engine.batching import as_tensor, iterate_chunks
from raysearch.engine.device import Hardware
from raysearch.engine.networks import create_network
from raysearch.engine.rng import derive_keys, hash_counters, sample_normal
from raysearch.engine.stacked_mlp import StackedMLP
from raysearch.models.base import Member
from raysearch.models.icvae_dnn.class_balance import TrainingRows
from raysearch.models.icvae_dnn.config import IcvaeDnnConfig
from raysearch.models.icvae_dnn.icvae import encode_one_hot
from raysearch.models.icvae_dnn.rng import Stream, sample_host_normal

SAMPLES_PER_ROW, MIN_SAMPLE_BUDGET = 20, 2000
"""A class's sample budget is the first number per row to generate, or the second if larger."""
MAX_ATTEMPTS = 255


class RowGenerator:
    """Generates rows with the trained decoders of `members`, in fp32.

    A GPU screens with counter-based samples. A CPU uses torch's generator, for a single member.
    Either kind can be decoded again on any device.
    """

    def __init__(
        self,
        members: Sequence[Member[IcvaeDnnConfig]],
        decoders: Sequence[Tensor],
        rows: TrainingRows,
        hardware: Hardware,
        is_counter_based: bool,
    ) -> None:
        self._configs, self._rows = [member.config for member in members], rows
        self._seed_keys = [(*member.seed_key, Stream.OVERSAMPLING) for member in members]
        self._keys = derive_keys(self._seed_keys, hardware.device) if is_counter_based else None
        self._hardware = replace(hardware, precision="fp32")
        sizes = [c.get_decoder_sizes(rows.input_count, rows.class_count) for c in self._configs]
        self._decoder = create_network(sizes, decoders, "relu6", self._hardware)

    def screen_samples(self, encoders: Sequence[Tensor]) -> Tensor:
        """Return (members, rows of all classes): the attempt that passed, or 0 if none did."""
        sizes = [config.get_encoder_sizes(self._rows.input_count) for config in self._configs]
        encoder = create_network(sizes, encoders, "relu6", self._hardware)
        return torch.cat([self._screen_class(encoder, c) for c in range(self._rows.class_count)], 1)

    def decode_rows(self, attempts: Tensor, out: Tensor) -> None:
        """Decode `attempts` into `out` (members, rows, inputs). A failed row is arbitrary."""
        attempts, counts = attempts.to(out.device), self._rows.target_counts.tolist()
        for label, (numbers, target) in enumerate(
            zip(*(t.split(counts, 1) for t in (attempts, out)), strict=True)
        ):
            indices = torch.arange(counts[label], device=out.device).expand_as(numbers)
            for chunk, count in iterate_chunks(self._sample_latent(label, numbers, indices)):
                target[:, :count] = self._generate(chunk, label)[:, :, :count].mT
                target = target[:, count:]

    def _screen_class(self, encoder: StackedMLP, label: int) -> Tensor:
        shape = len(self._configs), int(self._rows.target_counts[label])
        attempts = self._rows.x.new_zeros(shape, dtype=torch.uint8)
        if not attempts.numel():
            return attempts
        x = self._rows.x[as_tensor(self._rows.by_class[label], self._hardware.device)]
        losses = [
            self._compute_loss(encoder, c, label)[:, :n] for c, n in iterate_chunks(x, encoder)
        ]
        max_loss = x.new_tensor([c.k for c in self._configs]) * torch.cat(losses, 1).amax(1)
        is_pending, budget = attempts == 0, max(SAMPLES_PER_ROW * shape[1], MIN_SAMPLE_BUDGET)
        sample_counts = self._rows.classes.new_zeros(shape[0])
        for attempt in range(1, MAX_ATTEMPTS + 1):
            if not (width := int((pending_counts := is_pending.sum(1)).max())):
                break
            indices = is_pending.byte().argsort(dim=1, descending=True, stable=True)[:, :width]
            latent = self._sample_latent(label, torch.full_like(indices, attempt), indices)
            losses = [
                self._compute_loss(encoder, self._generate(chunk, label), label)[:, :count]
                for chunk, count in iterate_chunks(latent)
            ]
            is_low = torch.cat(losses, 1) < max_loss[:, None]
            has_passed = torch.zeros_like(is_pending).scatter_(1, indices, is_low) & is_pending
            attempts.masked_fill_(has_passed, attempt)
            sample_counts += pending_counts
            is_pending &= ~has_passed & (sample_counts < budget)[:, None]
        return attempts

    def _sample_latent(self, label: int, attempts: Tensor, indices: Tensor) -> Tensor:
        """Return (members, n, latent): for the rows `indices`, their samples number `attempts`."""
        size = max(config.latent for config in self._configs)
        if self._keys is not None:
            row_counters = (
                indices * (MAX_ATTEMPTS + 1) + attempts
            ) * self._rows.class_count + label
            row_keys = hash_counters(self._keys[:, None], row_counters)
            return sample_normal(row_keys[:, :, None], torch.arange(size, device=indices.device))
        (seed_key,), (attempts,), (indices,) = self._seed_keys, attempts.cpu(), indices.cpu()
        latent, row_count = torch.zeros(len(indices), size), self._rows.target_counts[label]
        for attempt in attempts[attempts > 0].unique().tolist():
            selected = (attempts == attempt).nonzero()[:, 0]
            samples = sample_host_normal([*seed_key, label, attempt], row_count, size)
            latent[selected] = samples[indices[selected]]
        return latent[None].to(self._hardware.device)

    def _generate(self, latent: Tensor, label: int) -> Tensor:
        """(members, latent, rows) -> (members, inputs, rows): the decoder's mean."""
        output = self._decode(latent, label)
        return output.sigmoid() if self._configs[0].has_sigmoid_output else output.clone()

    def _decode(self, latent: Tensor, label: int) -> Tensor:
        """(members, latent, rows) -> logits (members, inputs, rows), valid until the next call."""
        one_hot = encode_one_hot(torch.full_like(latent[:, 0], label), self._rows.class_count)
        return self._decoder.forward(torch.cat([one_hot, latent], 1))

    def _compute_loss(self, encoder: StackedMLP, x: Tensor, label: int) -> Tensor:
        """(groups, inputs, rows) -> (members, rows): the loss of the decoded latent mean."""
        logits = self._decode(encoder.forward(x)[:, ::2], label)
        loss = binary_cross_entropy_with_logits if self._configs[0].has_sigmoid_output else mse_loss
        return loss(logits, x.expand_as(logits), reduction="none").sum(1)
