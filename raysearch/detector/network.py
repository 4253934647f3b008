"""A stored network as plain layers, and as a `torch.nn.Module`."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from raysearch.detector.ensemble import ModelGroup
from raysearch.engine.activations import NEGATIVE_SLOPE, Activation
from raysearch.engine.stacked_mlp import count_parameters
from raysearch.models import get_family

_ACTIVATIONS: dict[Activation, Any] = {"relu": nn.ReLU, "relu6": nn.ReLU6}
_ACTIVATIONS["leaky_relu"] = partial(nn.LeakyReLU, NEGATIVE_SLOPE)


@dataclass(frozen=True, eq=False)
class Network:
    layers: Sequence[tuple[Tensor, Tensor]]
    """Each weight (outputs, inputs) and bias. Every layer but the last has `activation`."""
    activation: Activation
    encoder_depth: int
    """The number of layers up to and including the latent one."""
    is_classifier: bool
    has_sigmoid_output: bool

    @classmethod
    def from_group(cls, group: ModelGroup, model_index: int = 0) -> Self:
        family, weights = get_family(group.metadata.model), group.models[model_index]["weights"]
        config: Any = family.CONFIG(**group.metadata.config)
        input_count = group.metadata.encoding.input_count
        if family.SUPERVISED:
            hidden_count = count_parameters(config.get_dnn_sizes(input_count, 0))
            class_count = (len(weights) - hidden_count) // (config.latent + 1)
            sizes = config.get_dnn_sizes(input_count, class_count)
        else:
            sizes = config.get_layer_sizes(input_count)
        parts = weights.split([n for m, k in pairwise(sizes) for n in (m * k, k)])
        layers = [(w.view(len(b), -1), b) for w, b in zip(parts[::2], parts[1::2], strict=True)]
        if family.SUPERVISED:
            return cls(layers, "relu6", len(layers) - 1, True, False)
        return cls(layers, config.activation, len(layers) // 2, False, config.has_sigmoid_output)

    def forward(self, x: Tensor, depth: int | None = None) -> Tensor:
        """(rows, inputs) -> the outputs of the first `depth` layers, in the dtype of `x`."""
        activation = _ACTIVATIONS[self.activation](inplace=True)
        for number, (weight, bias) in enumerate(self.layers[:depth], 1):
            x = torch.addmm(bias.to(x.dtype), x, weight.to(x.dtype).T)
            if number < len(self.layers):
                x = activation(x)
            elif self.has_sigmoid_output:
                x = x.sigmoid_()
        return x

    def build_module(self) -> nn.Sequential:
        """Return a copy with the parts `encoder` and either `decoder` or `classifier`."""
        modules: list[nn.Module] = []
        for weight, bias in self.layers:
            linear = nn.utils.skip_init(nn.Linear, *weight.shape[::-1], dtype=weight.dtype)
            linear.load_state_dict({"weight": weight, "bias": bias})
            modules += [linear, _ACTIVATIONS[self.activation]()]
        modules[-1:] = [nn.Sigmoid()] * self.has_sigmoid_output
        split, name = 2 * self.encoder_depth, "classifier" if self.is_classifier else "decoder"
        parts = {"encoder": nn.Sequential(*modules[:split]), name: nn.Sequential(*modules[split:])}
        return nn.Sequential(OrderedDict(parts)).eval()
