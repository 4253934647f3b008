"""Score rows with trained DNNs: class logits, the log-odds of attack, and input attribution."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raysearch.engine.batching import iterate_chunks
from raysearch.engine.networks import create_network
from raysearch.engine.stacked_mlp import StackedMLP, count_parameters
from raysearch.models.base import Scores, Tensors, select_scoring_hardware
from raysearch.models.icvae_dnn.config import IcvaeDnnConfig

INTEGRATION_STEPS = 8
"""Gradients per attribution, on the line from the mean normal row to the row."""


class ClassifierScorer:
    """`normal_mean` (inputs,) is the mean normal training row."""

    def __init__(self, network: StackedMLP, normal_mean: Tensor) -> None:
        self.network, self.normal_mean = network, normal_mean

    def score(self, x: Tensor) -> Scores:
        values, logits = [], []
        for chunk, row_count in iterate_chunks(x, self.network):
            output = self.network.forward(chunk)
            values.append((output[:, 1:].logsumexp(1) - output[:, 0])[:, :row_count])
            logits.append(output[:, :, :row_count].clone())
        return Scores(torch.cat(values, 1), logits=torch.cat(logits, 2))

    def compute_attribution(self, x: Tensor) -> Tensor:
        """Use integrated gradients, because a confident network is saturated at the row itself."""
        baseline, chunks = self.normal_mean[:, None], []
        for chunk, row_count in iterate_chunks(x, self.network):
            difference, total = chunk - baseline, torch.zeros_like(chunk)
            for step in range(INTEGRATION_STEPS):
                point = baseline + (step + 0.5) / INTEGRATION_STEPS * difference
                total += self._compute_gradient(point).mean(0)
            chunks.append((total * difference)[0].T[:row_count] / INTEGRATION_STEPS)
        return torch.cat(chunks)

    def _compute_gradient(self, x: Tensor) -> Tensor:
        """(1, inputs, rows) -> (members, inputs, rows): the gradient of the log-odds."""
        logits = self.network.forward(x)
        logits[:, 0], logits[:, 1:] = -1, logits[:, 1:].softmax(1)
        self.network.backward(x)
        return self.network.get_input_gradient(x)


def create_scorer(
    configs: Sequence[IcvaeDnnConfig],
    models: Sequence[Tensors],
    input_count: int,
    device: str = "cpu",
) -> ClassifierScorer:
    weights = [model["weights"] for model in models]
    hidden_count = count_parameters(configs[0].get_dnn_sizes(input_count, 0))
    class_count = (len(weights[0]) - hidden_count) // (configs[0].latent + 1)
    sizes = [config.get_dnn_sizes(input_count, class_count) for config in configs]
    hardware = select_scoring_hardware(configs[0], device)
    network = create_network(sizes, weights, "relu6", hardware, has_input_gradient=True)
    return ClassifierScorer(network, models[0]["normal"].to(device))
