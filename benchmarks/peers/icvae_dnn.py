"""The ICVAE-DNN in plain torch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from raysearch.engine.batching import as_tensor
from raysearch.models.base import Scores, TrainingData
from raysearch.models.icvae_dnn import IcvaeDnnConfig

CHUNK_SIZES = {"cpu": 1024, "cuda": 16_384}
"""Rows per forward pass: what fits a CPU's cache, or fills a GPU."""
SAMPLES_PER_ROW = 20


def build_network(sizes: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for shape in pairwise(sizes):
        layers += [linear := nn.Linear(*shape), nn.ReLU6(inplace=True)]
        nn.init.kaiming_normal_(linear.weight)
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*layers[:-1])


class Icvae(nn.Module):
    def __init__(self, sizes: Sequence[int], latent: int, classes: int, is_sigmoid: bool) -> None:
        super().__init__()
        self.is_sigmoid = is_sigmoid
        self.encoder = build_network([*sizes, 2 * latent])
        self.decoder = build_network([classes + latent, *sizes[::-1]])
        self.latent, self.one_hot = latent, nn.Buffer(torch.eye(classes))

    def decode(self, latent: Tensor, classes: Tensor) -> Tensor:
        return self.decoder(torch.cat([self.one_hot[classes], latent], 1))

    def compute_likelihood_loss(self, output: Tensor, x: Tensor, reduction: str) -> Tensor:
        """The likelihood is Bernoulli for a sigmoid output, and a unit Gaussian otherwise."""
        if self.is_sigmoid:
            return binary_cross_entropy_with_logits(output, x, reduction=reduction)
        return mse_loss(output, x, reduction=reduction) / 2

    def compute_loss(self, x: Tensor, classes: Tensor, kl_weight: float) -> Tensor:
        mean, log_variance = self.encoder(x).chunk(2, 1)
        std = (log_variance / 2).exp()
        logits = self.decode(torch.addcmul(mean, std, torch.randn_like(std)), classes)
        kl = (mean.square() + std.square() - log_variance - 1).sum() / 2
        error = self.compute_likelihood_loss(logits, x, "sum")
        return (error + kl_weight * kl) / len(x)

    def compute_errors(self, x: Tensor, label: int) -> Tensor:
        logits = self.decode(
            self.encoder(x)[:, : self.latent], torch.full([len(x)], label, device=x.device)
        )
        return self.compute_likelihood_loss(logits, x, "none").sum(1)

    @torch.no_grad()
    def generate_rows(self, class_rows: Tensor, label: int, target_count: int, k: float) -> Tensor:
        accepted, count, device = [class_rows[:0]], 0, class_rows.device
        chunk_size = CHUNK_SIZES[device.type]
        max_loss = k * max(
            self.compute_errors(chunk, label).max() for chunk in class_rows.split(chunk_size)
        )
        for _ in range(SAMPLES_PER_ROW * target_count // chunk_size + 2):
            x = self.decode(
                torch.randn(chunk_size, self.latent, device=device),
                torch.full([chunk_size], label, device=device),
            )
            x = x.sigmoid_() if self.is_sigmoid else x
            accepted.append(x[self.compute_errors(x, label) < max_loss])
            if (count := count + len(accepted[-1])) >= target_count:
                break
        return torch.cat(accepted)[:target_count]


def balance_classes(y: Tensor) -> Tensor:
    """Return each class's rows, repeated until the class is as large as the largest."""
    counts = y.bincount()
    by_class = y.argsort().split(counts.tolist())
    return torch.cat(
        [
            class_rows[torch.arange(counts.max(), device=y.device) % len(class_rows)]
            for class_rows in by_class
        ]
    )


def sample_batches(rows: Tensor, epoch_rows: int | None, size: int) -> Sequence[Tensor]:
    return rows[torch.randperm(len(rows), device=rows.device)[:epoch_rows]].split(size)


def pretrain_dnn(
    config: IcvaeDnnConfig, x: Tensor, y: Tensor, epoch_rows: int | None
) -> tuple[nn.Sequential, Tensor, Tensor]:
    """Run phases 1 and 2. Return the DNN, initialized from the encoder, and its training rows."""
    sizes, latent = [x.shape[1], *config.widths], config.latent
    by_class = [(y == label).nonzero()[:, 0] for label in range(int(y.max()) + 1)]
    largest = max(map(len, by_class))
    balanced = balance_classes(y)
    icvae = Icvae(sizes, latent, len(by_class), config.has_sigmoid_output).to(x.device)
    optimizer = torch.optim.Adam(icvae.parameters(), config.icvae_learning_rate, fused=True)
    for _ in range(config.icvae_epochs):
        for indices in sample_batches(balanced, epoch_rows, config.batch_size):
            optimizer.zero_grad()
            icvae.compute_loss(x.index_select(0, indices), y[indices], config.kl_weight).backward()
            optimizer.step()

    new = {
        label: icvae.generate_rows(
            x[class_rows], label, min(largest - len(class_rows), epoch_rows or largest), config.k
        )
        for label, class_rows in enumerate(by_class)
        if len(class_rows) < largest
    }
    labels = [y.new_full([len(rows)], label) for label, rows in new.items()]
    dnn = build_network([*sizes, latent, len(by_class)]).to(x.device)
    with torch.no_grad():
        for target, source in zip(dnn[:-1].parameters(), icvae.encoder.parameters(), strict=True):
            target.copy_(source[: len(target)])
    return dnn, torch.cat([x, *new.values()]), torch.cat([y, *labels])


class IcvaeDnn:
    def __init__(self, config: IcvaeDnnConfig, data: TrainingData, device: str = "cpu") -> None:
        self._config = config
        x, y = as_tensor(data.train.x, device), as_tensor(data.train.classes, device)
        self.model, self._x, self._y = pretrain_dnn(config, x, y, data.epoch_rows)
        self._rows, self._epoch_rows = balance_classes(self._y), data.epoch_rows
        self._optimizer = torch.optim.Adam(
            self.model.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
        )

    def scale_learning_rate(self, factor: float) -> None:
        self._optimizer.param_groups[0]["lr"] = factor * self._config.learning_rate

    def train_epoch(self, epoch: int) -> None:
        self.model[:-1].requires_grad_(epoch > self._config.frozen_epochs)
        for indices in sample_batches(self._rows, self._epoch_rows, self._config.batch_size):
            self._optimizer.zero_grad()
            cross_entropy(self.model(self._x.index_select(0, indices)), self._y[indices]).backward()
            self._optimizer.step()

    @torch.no_grad()
    def score(self, x: Tensor) -> list[Scores]:
        logits = torch.cat([self.model(chunk) for chunk in x.split(CHUNK_SIZES[x.device.type])])
        return [Scores((logits[:, 1:].logsumexp(1) - logits[:, 0])[None])]
