"""The autoencoder in plain torch: tensor slicing, fused Adam, and scoring in cache-sized chunks."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from raysearch.engine.batching import as_tensor
from raysearch.engine.device import Hardware
from raysearch.models.autoencoder import AutoencoderConfig
from raysearch.models.autoencoder.pack import MAX_FIT_ROWS, sample_input_noise
from raysearch.models.base import Scores, TrainingData
from raysearch.models.gaussian import Whitening

CHUNK_SIZE = 1024


class Autoencoder:
    def __init__(self, config: AutoencoderConfig, data: TrainingData, device: str = "cpu") -> None:
        self._config, self._epoch_rows = config, data.epoch_rows
        self._normal = as_tensor(data.train.x, device)
        activation = nn.ReLU if config.activation == "relu" else nn.LeakyReLU
        layers: list[nn.Module] = []
        for shape in pairwise(config.get_layer_sizes(self._normal.shape[1])):
            layers += [linear := nn.Linear(*shape), activation(inplace=True)]
            nn.init.xavier_uniform_(linear.weight)
            nn.init.constant_(linear.bias, 0.01)
        self.model = nn.Sequential(*layers[:-1]).to(device)
        self._output = nn.Sigmoid() if config.has_sigmoid_output else nn.Identity()
        self._optimizer = torch.optim.Adam(
            self.model.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
        )
        if config.noise:  # Sampled once, as in raysearch.
            is_varying = as_tensor(data.train.bounds[0] < data.train.bounds[1], device)
            samples = sample_input_noise(is_varying, config.batch_size, Hardware(device))
            self._noise = config.noise * samples.mT.contiguous()

    def scale_learning_rate(self, factor: float) -> None:
        self._optimizer.param_groups[0]["lr"] = factor * self._config.learning_rate

    def train_epoch(self, epoch: int) -> None:
        order = torch.randperm(len(self._normal), device=self._normal.device)[: self._epoch_rows]
        for step, indices in enumerate(order.split(self._config.batch_size)):
            x = batch = self._normal.index_select(0, indices)
            if self._config.noise:
                x = batch + self._noise[step % len(self._noise), : len(batch)]
            self._optimizer.zero_grad()
            mse_loss(self._output(self.model(x)), batch).backward()
            self._optimizer.step()

    @torch.no_grad()
    def score(self, x: Tensor) -> list[Scores]:
        names, chunk_size = self._config.score, CHUNK_SIZE if x.is_cpu else len(x)
        if "whitened" in names:
            sample = self._normal[:: -(-len(self._normal) // MAX_FIT_ROWS)].split(chunk_size)
            matrix, offset = Whitening.fit(
                (self._output(self.model(p)) - p).T[None] for p in sample
            )
        chunks: dict[str, list[Tensor]] = {name: [] for name in names}
        for chunk in x.split(chunk_size):
            residual = self._output(logits := self.model(chunk)) - chunk
            for name, values in chunks.items():
                if name == "whitened":
                    terms = torch.addmm(offset[0].T, residual, matrix[0].T).square_()
                elif name == "cross_entropy":
                    target = chunk.clamp(0, 1)
                    terms = binary_cross_entropy_with_logits(logits, target, reduction="none")
                else:
                    terms = residual.abs() if name == "mae" else residual.square()
                values.append(terms.mean(1))
        return [Scores(torch.cat(values)[None], {"score": name}) for name, values in chunks.items()]
