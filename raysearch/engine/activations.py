"""Activation functions, each as a forward and a backward elementwise operation."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, leaky_relu_

from raysearch.engine.kernels.elementwise import ElementwiseOp, register_eager_kernel

Activation = Literal["relu", "leaky_relu", "relu6"]

NEGATIVE_SLOPE = 0.01


def _relu_forward(matmul_output: Tensor, bias: Tensor) -> tuple[Tensor]:
    return (torch.clamp(matmul_output + bias, 0, torch.inf),)


def _relu_backward(gradient: Tensor, output: Tensor) -> tuple[Tensor]:
    return (torch.where(output > 0, gradient, 0),)


def _leaky_relu_forward(matmul_output: Tensor, bias: Tensor) -> tuple[Tensor]:
    return (leaky_relu(matmul_output + bias, NEGATIVE_SLOPE),)


def _leaky_relu_backward(gradient: Tensor, output: Tensor) -> tuple[Tensor]:
    return (torch.where(output > 0, gradient, gradient * NEGATIVE_SLOPE),)


def _relu6_forward(matmul_output: Tensor, bias: Tensor) -> tuple[Tensor]:
    return (torch.clamp(matmul_output + bias, 0, 6),)


def _relu6_backward(gradient: Tensor, output: Tensor) -> tuple[Tensor]:
    return (torch.where((output > 0) & (output < 6), gradient, 0),)


_aten = torch.ops.aten
for op, kernel in {
    _relu_forward: lambda x, bias: x.add_(bias).relu_(),
    _leaky_relu_forward: lambda x, bias: leaky_relu_(x.add_(bias), NEGATIVE_SLOPE),
    _relu6_forward: lambda x, bias: x.add_(bias).clamp_(0, 6),
    _relu_backward: lambda g, y: _aten.threshold_backward(g, y, 0, grad_input=g),
    _leaky_relu_backward: lambda g, y: _aten.leaky_relu_backward(
        g, y, NEGATIVE_SLOPE, True, grad_input=g
    ),
    _relu6_backward: lambda g, y: _aten.hardtanh_backward(g, y, 0, 6, grad_input=g),
}.items():
    register_eager_kernel(op, kernel)

ACTIVATION_OPS: dict[Activation, tuple[ElementwiseOp, ElementwiseOp]] = {
    "relu": (_relu_forward, _relu_backward),
    "leaky_relu": (_leaky_relu_forward, _leaky_relu_backward),
    "relu6": (_relu6_forward, _relu6_backward),
}
