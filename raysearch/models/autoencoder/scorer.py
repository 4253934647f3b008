"""Score rows with trained autoencoders."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from raysearch.engine.batching import iterate_chunks
from raysearch.engine.networks import create_network
from raysearch.engine.stacked_mlp import StackedMLP
from raysearch.models.autoencoder.config import AutoencoderConfig
from raysearch.models.autoencoder.scores import SCORES, Reconstruction
from raysearch.models.base import Scores, Tensors, select_scoring_hardware


class AutoencoderScorer:
    def __init__(self, network: StackedMLP, config: AutoencoderConfig) -> None:
        self.network, self._has_sigmoid_output = network, config.has_sigmoid_output
        self.scores = {name: SCORES[name]() for name in config.score}

    def fit(self, normal: Tensor) -> Tensors:
        """Fit the scores to `normal` (rows, inputs), and return their parameters."""
        parameters: dict[str, Tensor] = {}
        for score in self.scores.values():
            parameters |= score.fit(r.residual[:, :, :n] for r, n in self._reconstruct(normal))
        return parameters

    def score_choices(self, x: Tensor) -> list[Scores]:
        """Score `x` (rows, inputs) with each of the scores."""
        chunks: dict[str, list[Tensor]] = {name: [] for name in self.scores}
        for reconstruction, row_count in self._reconstruct(x):
            for name, score in self.scores.items():
                chunks[name].append(score.compute_values(reconstruction)[:, :row_count])
        return [Scores(torch.cat(values, 1), {"score": name}) for name, values in chunks.items()]

    def score(self, x: Tensor) -> Scores:
        (scores,) = self.score_choices(x)
        return scores

    def compute_attribution(self, x: Tensor) -> Tensor:
        (score,) = self.scores.values()
        chunks = [score.compute_attribution(r).mean(0).T[:n] for r, n in self._reconstruct(x)]
        return torch.cat(chunks)

    def _reconstruct(self, x: Tensor) -> Iterator[tuple[Reconstruction, int]]:
        """Yield each chunk's reconstruction, in reused buffers, with its valid row count."""
        needs_logits = any(score.needs_logits for score in self.scores.values())
        for chunk, row_count in iterate_chunks(x, self.network):
            if needs_logits:
                logits = self.network.forward(chunk)
                residual = (logits.sigmoid() if self._has_sigmoid_output else logits) - chunk
            else:
                logits = residual = self.network.compute_residual(chunk, self._has_sigmoid_output)
            yield Reconstruction(chunk, logits, residual), row_count


def create_scorer(
    configs: Sequence[AutoencoderConfig],
    models: Sequence[Tensors],
    input_count: int,
    device: str = "cpu",
) -> AutoencoderScorer:
    sizes = [config.get_layer_sizes(input_count) for config in configs]
    weights = [model["weights"] for model in models]
    hardware = select_scoring_hardware(configs[0], device)
    network = create_network(sizes, weights, configs[0].activation, hardware)
    scorer = AutoencoderScorer(network, configs[0])
    for score in scorer.scores.values():
        score.load(models, device)
    return scorer
