"""The `StackedMLP` back end for GPUs, bf16 and large networks: one batched matmul per layer.

Activations are (members, units, rows). With rows innermost, every elementwise kernel runs over
long vectors, however narrow the layer. Buffers are allocated once per batch size.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from raysearch.engine.activations import ACTIVATION_OPS, Activation
from raysearch.engine.device import Hardware
from raysearch.engine.kernels.elementwise import ElementwiseOp, Kernel, build_kernel
from raysearch.engine.stacked_mlp import LayerSizes, StackedMLP, count_parameters


class Layer(NamedTuple):
    weight: Tensor  # (members, outputs, inputs)
    bias: Tensor  # (members, outputs, 1)


class _ExecutionPlan(NamedTuple):
    """The buffers and kernels for one batch size and dtype."""

    outputs: list[Tensor]  # For each layer, (members, units, rows)
    forward_kernels: list[Kernel]
    """From the first layer's matmul output to the last hidden layer's activations."""
    backward_kernels: list[Kernel]
    """From the loss gradient, stored in `outputs[-1]`, to `first_gradient`."""
    first_gradient: Tensor


class BatchedMLP(StackedMLP):
    """Every layer is padded to the widest member. A group's first layers form one wide matmul."""

    def __init__(
        self,
        sizes: Sequence[LayerSizes],
        weights: Sequence[Tensor],
        activation: Activation,
        hardware: Hardware,
        active_inputs: Tensor | None = None,
    ) -> None:
        self.member_count, self.device = len(sizes), hardware.device
        self.sizes: LayerSizes = tuple(map(max, zip(*sizes, strict=True)))
        self._active_inputs = active_inputs
        self._active_count = self.sizes[0] if active_inputs is None else len(active_inputs)
        self._first_indices, indices = self._build_indices(sizes, active_inputs)
        element_count = self.member_count * count_parameters(self.sizes)
        super().__init__(sizes, weights, activation, hardware, indices, element_count)
        self._cast_weights = self.weights.to(hardware.dtype)
        self.gradient = torch.zeros_like(self._cast_weights)
        self._layers = {w.dtype: self._view_layers(w) for w in (self._cast_weights, self.weights)}
        self._gradients = self._view_layers(self.gradient)
        self._full_first_weight: Tensor | None = None
        self._plans: dict[tuple[int, torch.dtype], _ExecutionPlan] = {}
        self._loss_kernels: dict[Tensor, Kernel] = {}

    def refresh_weights(self) -> None:
        self._full_first_weight = None
        if self._cast_weights is not self.weights:
            self._cast_weights.copy_(self.weights)

    def select_inputs(self, x: Tensor) -> Tensor:
        return x if self._active_inputs is None else x.index_select(1, self._active_inputs)

    def forward(self, x: Tensor) -> Tensor:
        (weight, bias), outputs = self._layers[x.dtype][-1], self._forward_hidden(x)
        return torch.baddbmm(bias, weight, outputs[-2], out=outputs[-1])

    def backward(self, x: Tensor) -> None:
        torch.sum(self._get_plan(x).outputs[-1], 2, keepdim=True, out=self._gradients[-1].bias)
        self._backward_hidden(x)

    def forward_backward(self, x: Tensor, target: Tensor, loss_gradient: ElementwiseOp) -> None:
        (weight, bias), outputs = self._layers[x.dtype][-1], self._forward_hidden(x)
        torch.bmm(weight, outputs[-2], out=outputs[-1])
        if target not in self._loss_kernels:
            output, bias = (t.unflatten(0, (len(target), -1)) for t in (outputs[-1], bias))
            buffers = [output], [bias, target[:, None]], self._gradients[-1].bias
            self._loss_kernels[target] = build_kernel(self.hardware, loss_gradient, *buffers)
        self._loss_kernels[target]()
        self._backward_hidden(x)

    def get_input_gradient(self, x: Tensor) -> Tensor:
        return torch.bmm(self._layers[x.dtype][0].weight.mT, self._get_plan(x).first_gradient)

    def _view_layers(self, flat: Tensor) -> list[Layer]:
        """View a tensor that has the layout of `weights` as padded layers."""
        layers, offset = [], 0
        for input_count, output_count in pairwise((self._active_count, *self.sizes[1:])):
            unit_count = self.member_count * output_count
            weight = flat[offset : (offset := offset + unit_count * input_count)]
            bias = flat[offset : (offset := offset + unit_count)]
            layers.append(
                Layer(*(t.view(self.member_count, output_count, -1) for t in (weight, bias)))
            )
        return layers

    def _build_indices(
        self, sizes: Sequence[LayerSizes], active_inputs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the indices in `weights` of the first layer's matrices, and of all vectors."""
        count = self.member_count * count_parameters(self.sizes)
        layers = self._view_layers(indices := torch.arange(count, device=self.device))
        if active_inputs is not None:  # The inactive inputs' weights are stored after all layers.
            first = indices.new_empty(self.member_count, self.sizes[1], self.sizes[0])
            is_active = torch.isin(torch.arange(self.sizes[0], device=self.device), active_inputs)
            inactive = first[:, :, ~is_active]
            first[:, :, is_active] = layers[0].weight
            first[:, :, ~is_active] = indices[count - inactive.numel() :].view_as(inactive)
            layers[0] = Layer(first, layers[0].bias)

        widths = torch.tensor(sizes, device=self.device)[:, :, None]
        is_unit = [
            torch.arange(n, device=self.device) < widths[:, i] for i, n in enumerate(self.sizes)
        ]
        masks = [
            mask.flatten(1)
            for is_input, is_output in pairwise(is_unit)
            for mask in (is_output[:, :, None] & is_input[:, None], is_output)
        ]
        padded = torch.cat([tensor.flatten(1) for layer in layers for tensor in layer], 1)
        return layers[0].weight, padded.view(-1)[torch.cat(masks, 1).view(-1)]

    def _forward_hidden(self, x: Tensor) -> list[Tensor]:
        plan, weight = self._get_plan(x), self._layers[x.dtype][0].weight
        if x.shape[1] > self._active_count:
            if self._full_first_weight is None:
                self._full_first_weight = self.weights.take(self._first_indices)
            weight = self._full_first_weight
        torch.bmm(_view_by_group(weight, x), x, out=_view_by_group(plan.outputs[0], x))
        for kernel in plan.forward_kernels:
            kernel()
        return plan.outputs

    def _backward_hidden(self, x: Tensor) -> None:
        plan, gradient = self._get_plan(x), self._gradients[0].weight
        for kernel in plan.backward_kernels:
            kernel()
        torch.bmm(_view_by_group(plan.first_gradient, x), x.mT, out=_view_by_group(gradient, x))

    def _get_plan(self, x: Tensor) -> _ExecutionPlan:
        if (key := (x.shape[2], x.dtype)) not in self._plans:
            self._plans[key] = self._build_plan(x)
        return self._plans[key]

    def _build_plan(self, x: Tensor) -> _ExecutionPlan:
        layers, (forward_op, backward_op) = self._layers[x.dtype], ACTIVATION_OPS[self.activation]
        outputs = [x.new_empty(self.member_count, size, x.shape[2]) for size in self.sizes[1:]]
        hidden = [*enumerate(outputs[:-1])]
        # Only two activation gradients are live at a time, so they alternate between two buffers.
        buffers = x.new_empty(2, max(output.numel() for _, output in hidden))
        deltas = [buffers[i % 2, : t.numel()].view_as(t) for i, t in hidden] + outputs[-1:]

        forward: list[Kernel] = []
        backward: list[Kernel] = []
        for i, output in hidden:
            if i:
                forward.append(partial(torch.bmm, layers[i].weight, outputs[i - 1], out=output))
            forward.append(build_kernel(self.hardware, forward_op, [output], [layers[i].bias]))
        for i, output in reversed(hidden):
            bias_gradient = self._gradients[i].bias
            backward += [
                partial(torch.bmm, deltas[i + 1], output.mT, out=self._gradients[i + 1].weight),
                partial(torch.bmm, layers[i + 1].weight.mT, deltas[i + 1], out=deltas[i]),
                build_kernel(self.hardware, backward_op, [deltas[i]], [output], bias_gradient),
            ]
        return _ExecutionPlan(outputs, forward, backward, deltas[0])


def _view_by_group(stacked: Tensor, x: Tensor) -> Tensor:
    """(members, units, n) -> (groups, members per group * units, n), for the groups of `x`."""
    return stacked.view(x.shape[0], -1, stacked.shape[2])
