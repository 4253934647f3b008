"""A pack's forward and backward pass, one member and one tile of rows at a time.

numba compiles these functions. They get records of addresses and sizes, and check none of them.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from raysearch.engine.kernels.native import (
    JIT_OPTIONS,
    call_native,
    view_floats,
)

LAYER_FIELDS = (
    "unit_count",
    "column_count",  # `unit_count`, rounded up to whole vectors
    "stride",  # of the rows of the next four
    "parameters",  # (1 + inputs, stride): the bias, then the weights
    "gradient",  # like `parameters`
    "output",  # (rows, stride)
    "delta",  # (rows, stride): the loss gradient at `output`
    "output_step",  # `stride` if `output` holds all rows, or 0 if it holds only the current tile
    "delta_step",
    "transposed",  # (units, the previous layer's stride): a buffer for the transposed weights
)
"""Layer 0 stands for the inputs. Its `delta` is 0 unless the gradient at the inputs is needed."""
PLAN_FIELDS = (
    *("multiply_dense", "multiply_sparse", "transpose_matrix"),
    *("activate", "differentiate_activation"),
    *("row_count", "tile_rows"),
    "zeros",  # as many as the largest stride
    "one",
)
BATCH_FIELDS = (
    "is_sparse",
    *("values", "indices", "starts"),  # (rows, inputs): dense in `values`, or in CSR format
    *("tile_values", "tile_indices", "tile_starts"),  # (tiles x inputs, tile rows) in CSR format
)
"""A group's inputs. For a backward pass, sparse inputs also have each tile's transpose."""


def create_records(fields: tuple[str, ...], shape: int | tuple[int, ...]) -> NDArray:
    return np.zeros(shape, [(name, np.int64) for name in fields])


def run_passes(
    plans: NDArray,
    layers: NDArray,
    batches: NDArray,
    runs_forward: bool,
    loss: int,
    targets: int,
    target_count: int,
    runs_backward: bool,
) -> None:
    """`layers` is (members, layers). Equal runs of members share a batch, and likewise a target.

    `loss` is 0, or a flat kernel to apply to the last layer with `targets` (targets, rows, stride).
    """
    plan, (member_count, layer_count) = plans[0], layers.shape
    for member in range(member_count):
        network, batch = layers[member], batches[member * len(batches) // member_count]
        last, first_target_row = network[layer_count - 1], member * target_count // member_count
        first_target_row *= plan.row_count
        if runs_backward:
            _prepare_backward(plan, network)
        for start in range(0, plan.row_count, plan.tile_rows):
            row_count = min(plan.tile_rows, plan.row_count - start)
            if runs_forward:
                _run_forward(plan, network, batch, start, row_count)
            if loss:
                output = last.output + start * last.output_step
                target = targets + (first_target_row + start) * last.stride
                call_native((loss, output, target, row_count * last.stride))
            if runs_backward:
                _run_backward(plan, network, batch, start, row_count)


@register_jitable(**JIT_OPTIONS)
def _prepare_backward(plan: Any, network: NDArray) -> None:
    """Clear the gradient, and transpose the weights through which it propagates."""
    for index in range(1, len(network)):
        below, layer = network[index - 1], network[index]
        gradient = view_floats(layer.gradient)
        for element in range((1 + below.unit_count) * layer.stride):
            gradient[element] = 0
        if below.delta:
            source = layer.parameters + layer.stride, layer.stride
            shape = below.unit_count, layer.unit_count
            call_native((plan.transpose_matrix, layer.transposed, below.stride, source, shape))


@register_jitable(**JIT_OPTIONS)
def _run_forward(plan: Any, network: NDArray, batch: Any, start: int, row_count: int) -> None:
    for index in range(1, len(network)):
        layer, input_count = network[index], network[index - 1].unit_count
        output, bias = layer.output + start * layer.output_step, layer.parameters
        right = bias + layer.stride, layer.stride
        if index == 1 and batch.is_sparse:
            left = batch.starts + start, batch.indices, batch.values
            shape = row_count, layer.column_count
            call_native((plan.multiply_sparse, output, bias, 0, left, right, shape))
        else:
            inputs = _locate_inputs(network, index, batch, start)
            sizes = row_count, input_count, layer.column_count
            call_native((plan.multiply_dense, output, bias, 0, inputs, 1, right, sizes))
        if index < len(network) - 1:
            call_native((plan.activate, output, 0, row_count * layer.stride))


@register_jitable(**JIT_OPTIONS)
def _run_backward(plan: Any, network: NDArray, batch: Any, start: int, row_count: int) -> None:
    for index in range(len(network) - 1, 0, -1):
        below, layer = network[index - 1], network[index]
        delta = layer.delta + start * layer.delta_step, layer.stride
        bias, weights = layer.gradient, layer.gradient + layer.stride
        shape = row_count, layer.column_count
        inputs, input_stride = _locate_inputs(network, index, batch, start)
        call_native((plan.multiply_dense, bias, bias, 0, plan.one, 0, 0, delta, 1, shape))
        out = weights, weights, layer.stride
        if index == 1 and batch.is_sparse:
            starts = batch.tile_starts + start // plan.tile_rows * below.unit_count
            left = starts, batch.tile_indices, batch.tile_values
            call_native((plan.multiply_sparse, out, left, delta, below.unit_count, shape[1]))
        else:
            transposed = inputs, 1, input_stride
            call_native((plan.multiply_dense, out, transposed, delta, below.unit_count, shape))
        if below.delta:
            result, right = below.delta + start * below.delta_step, (layer.transposed, below.stride)
            sizes = row_count, layer.unit_count, below.column_count
            call_native((plan.multiply_dense, result, plan.zeros, 0, delta, 1, right, sizes))
            if index > 1:
                call_native(
                    (plan.differentiate_activation, result, inputs, row_count * below.stride)
                )


@register_jitable(**JIT_OPTIONS)
def _locate_inputs(network: NDArray, index: int, batch: Any, start: int) -> tuple[int, int]:
    """Return the address and the stride of the dense inputs of layer `index`."""
    below = network[index - 1]
    if index == 1:
        return batch.values + start * below.unit_count, below.unit_count
    return below.output + start * below.output_step, below.stride
