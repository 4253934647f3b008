"""Adam for a `StackedMLP` whose members differ in learning rate and weight decay."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from raysearch.engine.kernels.elementwise import Kernel, build_kernel
from raysearch.engine.stacked_mlp import StackedMLP

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def adam_update(
    weight: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    learning_rate: Tensor,
    weight_decay: Tensor,
    gradient_scale: Tensor,
    step_count: Tensor,
) -> tuple[Tensor, ...]:
    """Return the new weight, first moment (`mean`) and second moment (`square`)."""
    gradient = gradient * gradient_scale + weight_decay * weight
    mean = torch.lerp(mean, gradient, 1 - BETA1)
    square = torch.lerp(square, gradient * gradient, 1 - BETA2)
    denominator = torch.sqrt(square / (1 - BETA2**step_count)) + EPSILON
    update = mean / (1 - BETA1**step_count) / denominator
    return weight - learning_rate * update, mean, square


class Adam:
    """Applies the update of `torch.optim.Adam(lr=..., weight_decay=...)` to each member.

    The tensor attributes have the layout of the network's weights. Kernels and CUDA graphs hold
    them, so they may be changed only in place. A learning rate of zero freezes a weight.
    """

    def __init__(
        self, network: StackedMLP, learning_rates: Sequence[float], weight_decays: Sequence[float]
    ) -> None:
        self._network = network
        self.learning_rate, self.weight_decay = map(network.expand, (learning_rates, weight_decays))
        self._initial_rate = self.learning_rate.clone()
        self.mean, self.square = (torch.zeros_like(network.weights) for _ in range(2))
        self.step_count = network.weights.new_zeros(())
        self._kernels: dict[float, Kernel] = {}

    def step(self, gradient_scale: float) -> None:
        """Update the weights with the network's gradient times `gradient_scale`."""
        if gradient_scale not in self._kernels:
            self._kernels[gradient_scale] = self._build_kernel(gradient_scale)
        self.step_count += 1
        self._kernels[gradient_scale]()
        self._network.refresh_weights()

    def scale_learning_rate(self, factor: Tensor | float) -> None:
        """Set the learning rate to its initial value times `factor`, a scalar or per weight."""
        torch.mul(self._initial_rate, factor, out=self.learning_rate)

    def get_states(self) -> dict[str, Tensor]:
        """Return the weights, moments and step count, each (members, ...), to resume from."""
        buffers = {"weights": self._network.weights, "mean": self.mean, "square": self.square}
        states = {name: self._network.gather(flat) for name, flat in buffers.items()}
        return {**states, "steps": self.step_count.repeat(self._network.member_count)}

    def load_states(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        """Restore each member's moments. All `states` must have the same step count."""
        self.mean.copy_(self._network.scatter([state["mean"] for state in states]))
        self.square.copy_(self._network.scatter([state["square"] for state in states]))
        self.step_count.copy_(states[0]["steps"])

    def _build_kernel(self, gradient_scale: float) -> Kernel:
        weights = self._network.weights
        gradient = self._network.gradient
        step_count = self.step_count
        rate, decay, mean, square = self.learning_rate, self.weight_decay, self.mean, self.square
        if not self._network.hardware.is_gpu:
            operands = [gradient, rate, decay, weights.new_full([1], gradient_scale), step_count]
            return build_kernel(
                self._network.hardware, adam_update, [weights, mean, square], operands
            )

        # torch's fused kernel takes one learning rate, so it computes the update for a rate of 1.
        # Its decoupled weight decay of 1 clears the previous update.
        update, divisor = torch.zeros_like(weights), weights.new_full([], 1 / gradient_scale)
        options: dict[str, Any] = {"lr": 1, "weight_decay": 1, "amsgrad": False, "maximize": False}
        options |= {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "grad_scale": divisor}

        def run_fused_adam() -> None:
            total = torch.addcmul(gradient, decay, weights, value=1 / gradient_scale)
            torch._fused_adamw_([update], [total], [mean], [square], [], [step_count], **options)
            weights.addcmul_(rate, update)

        return run_fused_adam
