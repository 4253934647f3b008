"""The `StackedMLP` back end for fp32 on a CPU: compiled passes over tiles of rows.

A member's forward and backward pass over one tile stay in the core's cache. Activations are
(rows, units) in memory, and hidden layers are padded only to whole vectors.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.engine.activations import ACTIVATION_OPS, Activation
from raysearch.engine.device import Hardware
from raysearch.engine.kernels.batch_loading import load_batches, transpose_tiles
from raysearch.engine.kernels.elementwise import ElementwiseOp
from raysearch.engine.kernels.elementwise_loops import compile_flat_kernel
from raysearch.engine.kernels.matmul import TRANSPOSE_BLOCK, compile_matmul_kernels
from raysearch.engine.kernels.native import compile_function, get_address
from raysearch.engine.kernels.tile_passes import (
    BATCH_FIELDS,
    LAYER_FIELDS,
    PLAN_FIELDS,
    create_records,
    run_passes,
)
from raysearch.engine.kernels.vectors import VECTOR_UNIT
from raysearch.engine.losses import cross_entropy_gradient, linear_error_gradient
from raysearch.engine.stacked_mlp import LayerSizes, StackedMLP

TILE_ROWS = 96
CACHE_LINE_FLOATS, MIN_CONFLICTING_STRIDE = 16, 128


_Storage = Literal["all", "last", "none"]
"""The layers whose outputs a plan stores for all rows. The others keep only the current tile."""
_NO_LOSS = 0, 0, 0
_load_batches, _transpose_tiles, _run_passes = map(
    compile_function, (load_batches, transpose_tiles, run_passes)
)


class _Plan(NamedTuple):
    """The arguments of `run_passes` for one shape of batch, and the buffers that they address."""

    settings: NDArray
    layers: NDArray
    batches: NDArray
    output: Tensor  # (members, outputs, rows), if the plan stores it
    input_gradient: Tensor  # (members, inputs, rows), if the network computes it
    buffers: list[Tensor]


class TiledMLP(StackedMLP):
    """The layout of `weights` has one (1 + inputs, stride) matrix per member and layer.

    Its first row is the bias. In a first layer, the active inputs come before the others.
    """

    is_tiled = True

    def __init__(
        self,
        sizes: Sequence[LayerSizes],
        weights: Sequence[Tensor],
        activation: Activation,
        hardware: Hardware,
        active_inputs: Tensor | None = None,
        has_input_gradient: bool = False,
    ) -> None:
        self._units = np.array(sizes)  # (members, layers), with the inputs as layer 0
        self._units[:, [0, -1]] = self._units[:, [0, -1]].max(0)
        self._strides = _compute_strides(self._units)
        block_sizes = (1 + _round_up(self._units[:, :-1], TRANSPOSE_BLOCK)) * self._strides[:, 1:]
        self._offsets = block_sizes.cumsum().reshape(block_sizes.shape) - block_sizes

        inputs = np.arange(self._units[0, 0])
        self._active_columns = inputs if active_inputs is None else active_inputs.numpy()
        self._columns = np.r_[self._active_columns, np.delete(inputs, self._active_columns)]
        indices = torch.from_numpy(self._build_indices(sizes))
        super().__init__(sizes, weights, activation, hardware, indices, int(block_sizes.sum()))
        self.gradient = torch.zeros_like(self.weights)

        forward_op, backward_op = ACTIVATION_OPS[activation]
        self._kernels = (
            *compile_matmul_kernels(VECTOR_UNIT),
            compile_flat_kernel(forward_op, has_bias=True),
            compile_flat_kernel(backward_op, has_bias=False),
        )
        self._has_input_gradient = has_input_gradient
        self._plans: dict[tuple[torch.Size, _Storage], _Plan] = {}
        self._targets: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        plan = self._load_inputs(x, self._columns, "all")
        _run_passes(*plan[:3], True, *_NO_LOSS, False)
        return plan.output

    def compute_residual(self, x: Tensor, has_sigmoid_output: bool) -> Tensor:
        plan = self._load_inputs(x, self._columns, "last")
        op = cross_entropy_gradient if has_sigmoid_output else linear_error_gradient
        _run_passes(*plan[:3], True, *self._load_loss(op, x, x.shape[2]), False)
        return plan.output

    def backward(self, x: Tensor) -> None:
        self._latest_plan = plan = self._plans[x.shape, "all"]
        _transpose_tiles(plan.batches, len(self._columns), x.shape[2], TILE_ROWS)
        _run_passes(*plan[:3], False, *_NO_LOSS, True)

    def forward_backward(self, x: Tensor, target: Tensor, loss_gradient: ElementwiseOp) -> None:
        self._latest_plan = plan = self._load_inputs(x, self._active_columns, "none")
        _transpose_tiles(plan.batches, len(self._active_columns), x.shape[2], TILE_ROWS)
        _run_passes(*plan[:3], True, *self._load_loss(loss_gradient, target, x.shape[2]), True)

    def get_input_gradient(self, x: Tensor) -> Tensor:
        return self._latest_plan.input_gradient

    def _build_indices(self, sizes: Sequence[LayerSizes]) -> NDArray:
        parts, input_rows = [], self._columns.argsort()
        for member_sizes, offsets, strides in zip(sizes, self._offsets, self._strides, strict=True):
            for layer, (input_count, output_count) in enumerate(pairwise(member_sizes)):
                rows = np.arange(input_count) if layer else input_rows[:input_count]
                bias = offsets[layer] + np.arange(output_count)
                parts += [np.add.outer(bias, (1 + rows) * strides[layer + 1]).ravel(), bias]
        return np.concatenate(parts)

    def _load_inputs(self, x: Tensor, columns: NDArray, storage: _Storage) -> _Plan:
        _check_float32(x)
        if (plan := self._plans.get(key := (x.shape, storage))) is None:
            self._check_shape("x", x.shape, (len(self._columns), x.shape[-1]))
            plan = self._plans[key] = self._build_plan(len(x), x.shape[2], len(columns), storage)
        _load_batches(plan.batches, columns, get_address(x), *x.stride(), x.shape[2])
        return plan

    def _load_loss(self, op: ElementwiseOp, target: Tensor, row_count: int) -> tuple:
        """Copy `target` to the layout of the last layer, and return the loss's arguments."""
        if (padded := self._targets.get(target.shape)) is None or padded.shape[2] != row_count:
            self._check_shape("target", target.shape, (self._units[0, -1], row_count))
            buffer = torch.zeros(len(target), row_count, self._strides[0, -1], dtype=torch.float32)
            padded = self._targets[target.shape] = buffer.mT[:, : target.shape[1]]
        padded.copy_(target)
        return compile_flat_kernel(op, has_bias=True).address, get_address(padded), len(target)

    def _check_shape(self, name: str, shape: torch.Size, expected: tuple[int, int]) -> None:
        """The compiled passes do not check their indices."""
        if shape[1:] != expected or self.member_count % shape[0]:
            raise ValueError(
                f"{name} has the shape {tuple(shape)}, but it must be (groups, {expected[0]}, "
                f"{expected[1]}), where groups divides the member count {self.member_count}"
            )

    def _build_plan(
        self, group_count: int, row_count: int, input_count: int, storage: _Storage
    ) -> _Plan:
        """All members share the buffers that hold only a tile."""
        buffers: list[Tensor] = []
        strides, tile_rows = self._strides, min(TILE_ROWS, row_count)
        widths, members = strides.max(0), np.arange(self.member_count)

        def allocate(*shape: int) -> int:
            buffers.append(self.weights.new_zeros(shape))
            return get_address(buffers[-1])

        def allocate_all_rows(index: int) -> NDArray:
            address = allocate(self.member_count, row_count, widths[index])
            return address + members * row_count * widths[index]

        layers = create_records(LAYER_FIELDS, strides.shape)
        layers["unit_count"], layers["stride"] = self._units, strides
        layers["unit_count"][:, 0] = input_count
        layers["column_count"] = _round_up(self._units, VECTOR_UNIT.lane_count)
        layers["parameters"][:, 1:] = get_address(self.weights) + self._offsets
        layers["gradient"][:, 1:] = get_address(self.gradient) + self._offsets
        # Only two activation gradients are live at a time, so they alternate between two buffers.
        deltas = [allocate(tile_rows, widths[1:-1].max(initial=1)) for _ in range(2)]
        for index, layer in enumerate(layers.T[1:], 1):
            if index > 1 or self._has_input_gradient:
                layer["transposed"] = allocate(widths[index], widths[index - 1])
            layer["delta"] = deltas[index % 2]
            if storage == "none" or (storage == "last" and index < len(widths) - 1):
                layer["output"] = allocate(tile_rows, widths[index])
            else:
                layer["output"], layer["output_step"] = allocate_all_rows(index), layer["stride"]
        last, output = layers[:, -1], buffers[-1].mT[..., : self._units[0, -1], :]
        last["delta"], last["delta_step"] = last["output"], last["output_step"]
        input_gradient = output[:0]
        if self._has_input_gradient:
            layers["delta"][:, 0], layers["delta_step"][:, 0] = allocate_all_rows(0), strides[:, 0]
            input_gradient = buffers[-1].mT[:, :input_count]

        batches = create_records(BATCH_FIELDS, group_count)
        start_count = 1 + max(row_count, -(-row_count // tile_rows) * input_count)
        for name in BATCH_FIELDS[1:]:
            size = start_count if name.endswith("starts") else row_count * input_count
            batches[name] = allocate(group_count, size) + size * np.arange(group_count)

        settings = create_records(PLAN_FIELDS, 1)
        constants = allocate(widths.max()), allocate(1)
        buffers[-1].fill_(1)
        settings[0] = *(k.address for k in self._kernels), row_count, tile_rows, *constants
        return _Plan(settings, layers, batches, output, input_gradient, buffers)


def _round_up(counts: NDArray, multiple: int) -> NDArray:
    return -(-counts // multiple) * multiple


def _compute_strides(units: NDArray) -> NDArray:
    """Rows that are an even number of cache lines apart would compete for a few cache sets."""
    columns = _round_up(units, VECTOR_UNIT.lane_count)
    is_even = (columns >= MIN_CONFLICTING_STRIDE) & (columns % (2 * CACHE_LINE_FLOATS) == 0)
    return columns + CACHE_LINE_FLOATS * is_even


def _check_float32(x: Tensor) -> None:
    if x.dtype != torch.float32 or not x.is_cpu:
        raise ValueError(f"x is {x.dtype} on {x.device}, but it must be torch.float32 on the CPU")
