"""Loss gradients for `StackedMLP.forward_backward`, each as an elementwise operation."""

import torch
from torch import Tensor

from raysearch.engine.kernels.elementwise import register_eager_kernel


def linear_error_gradient(matmul_output: Tensor, bias: Tensor, target: Tensor) -> tuple[Tensor]:
    """Of half the squared error of a linear output."""
    return (matmul_output + bias - target,)


def sigmoid_error_gradient(matmul_output: Tensor, bias: Tensor, target: Tensor) -> tuple[Tensor]:
    """Of half the squared error of a sigmoid output."""
    output = torch.sigmoid(matmul_output + bias)
    return ((output - target) * (output - output * output),)


def cross_entropy_gradient(matmul_output: Tensor, bias: Tensor, target: Tensor) -> tuple[Tensor]:
    """Of the Bernoulli cross-entropy of a sigmoid output."""
    return (torch.sigmoid(matmul_output + bias) - target,)


def _apply_sigmoid_error_gradient(matmul_output: Tensor, bias: Tensor, target: Tensor) -> None:
    output = matmul_output.add_(bias).sigmoid_()
    torch.ops.aten.sigmoid_backward(output - target, output, grad_input=output)


register_eager_kernel(linear_error_gradient, lambda x, bias, y: x.add_(bias).sub_(y))
register_eager_kernel(sigmoid_error_gradient, _apply_sigmoid_error_gradient)
register_eager_kernel(cross_entropy_gradient, lambda x, bias, y: x.add_(bias).sigmoid_().sub_(y))
