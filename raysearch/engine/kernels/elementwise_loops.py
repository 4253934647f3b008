"""Compile an `ElementwiseOp` to a loop over vectors. It computes in fp32, also on bf16 tensors."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba.core.ccallback import CFunc
from torch import Tensor

from raysearch.engine.kernels.native import compile_native, emit_pointer
from raysearch.engine.kernels.tracing import TracedValue
from raysearch.engine.kernels.vectors import (
    FLOAT,
    INT32,
    INT64,
    VectorBuilder,
    call_intrinsic,
    convert_type,
)

BF16_BITS = ir.IntType(16)
INTERLEAVED_VECTORS = 4
"""Independent vectors per iteration, which hide the latency of a long operation."""


class _Operand(NamedTuple):
    is_bf16: bool
    is_scalar: bool
    """Whether it has one value per row."""


def compile_kernel(
    op: Callable, targets: Sequence[Tensor], operands: Sequence[Tensor], sums: Tensor | None
) -> Callable[[], None]:
    """View each tensor as rows along the last axis, or as one scalar per row, and bind the loop."""
    *leading_shape, width = targets[0].shape
    tensors = [*targets, *operands, *([] if sums is None else [sums.view(*leading_shape, 1)])]
    addresses, kinds = [], []
    for tensor in tensors:
        if not tensor.is_contiguous() or tensor.dtype not in (torch.float32, torch.bfloat16):
            raise ValueError(f"{op.__name__} needs contiguous fp32 or bf16 tensors")
        *shape, length = tensor.shape or (1,)
        rows = np.arange(math.prod(shape)).reshape(shape) * length * tensor.element_size()
        addresses.append(np.broadcast_to(tensor.data_ptr() + rows, leading_shape).ravel())
        kinds.append(_Operand(tensor.dtype == torch.bfloat16, length != width))
    table = np.column_stack(addresses)
    run_loop = compile_native(_emit_row_loop, op, tuple(kinds), sums is not None).ctypes
    arguments = table.ctypes.data, len(table), width
    # The default argument keeps the addressed memory alive.
    return lambda buffers=(table, tensors): run_loop(*arguments)  # type: ignore[misc]


def compile_flat_kernel(op: Callable, has_bias: bool) -> CFunc:
    """Compile `op` as a native function of a target's address, an operand's address and a count.

    `op` takes the target, then a bias of zero if `has_bias`, then the operand if it has one.
    """
    return compile_native(_emit_flat_loop, op, has_bias)


def _emit_flat_loop(
    op: Callable,
    has_bias: bool,
    builder: ir.IRBuilder,
    target: ir.Value,
    operand: ir.Value,
    count: ir.Value,
) -> None:
    target, operand = (emit_pointer(builder, address, FLOAT) for address in (target, operand))
    arguments = [target, *[FLOAT(0)] * has_bias, operand]
    _emit_loop(builder, op, arguments[: len(inspect.signature(op).parameters)], count, None)


def _emit_row_loop(
    op: Callable,
    kinds: tuple[_Operand, ...],
    has_sums: bool,
    builder: ir.IRBuilder,
    table: ir.Value,
    row_count: ir.Value,
    width: ir.Value,
) -> None:
    """`table` (rows, operands) holds byte addresses, and is itself given as one."""
    vectors, table = VectorBuilder(builder), builder.inttoptr(table, INT64.as_pointer())
    with vectors.loop(INT64(0), row_count) as row:
        pointers = []
        for index, kind in enumerate(kinds):
            entry = builder.gep(table, [vectors.add_terms((row, len(kinds)), index)])
            element = BF16_BITS if kind.is_bf16 else FLOAT
            pointers.append(builder.inttoptr(builder.load(entry), element.as_pointer()))
        sums = pointers.pop() if has_sums else None
        arguments = [
            _load(builder, pointer, FLOAT) if kind.is_scalar else pointer
            for pointer, kind in zip(pointers, kinds, strict=False)
        ]
        _emit_loop(builder, op, arguments, width, sums)


def _emit_loop(
    builder: ir.IRBuilder, op: Callable, arguments: list, width: ir.Value, sums: ir.Value | None
) -> None:
    """`arguments` are scalars, or pointers to `width` elements. The first ones are the targets."""
    vectors, start = VectorBuilder(builder), INT64(0)
    total = TracedValue(builder, FLOAT(0))
    for step in (INTERLEAVED_VECTORS * vectors.lane_count, vectors.lane_count, 1):
        vector_type = ir.VectorType(FLOAT, step)
        lane_totals = vectors.create_variable(vector_type(0))
        with vectors.loop(start, width, step) as column:
            located = [a if a.type == FLOAT else builder.gep(a, [column]) for a in arguments]
            values = [a if a.type == FLOAT else _load(builder, a, vector_type) for a in located]
            results = op(*(TracedValue(builder, value) for value in values))
            for pointer, result in zip(located, results, strict=False):
                _store(builder, result.value, pointer)
            builder.store(builder.fadd(builder.load(lane_totals), results[0].value), lane_totals)
        total += TracedValue(builder, vectors.sum_lanes(builder.load(lane_totals)))
        start = vectors.skip_steps(start, width, step)
    if sums is not None:
        _store(builder, total.value, sums)


def _load(builder: ir.IRBuilder, pointer: ir.Value, float_type: ir.Type) -> ir.Value:
    stored_type = convert_type(float_type, pointer.type.pointee)
    value = builder.load(builder.bitcast(pointer, stored_type.as_pointer()), align=2)
    if stored_type == float_type:
        # LLVM would turn a select of this value into a masked store, which is slow on AMD cores.
        return call_intrinsic(builder, "arithmetic.fence", value)
    bit_type = convert_type(float_type, INT32)
    return builder.bitcast(builder.shl(builder.zext(value, bit_type), bit_type(16)), float_type)


def _store(builder: ir.IRBuilder, value: ir.Value, pointer: ir.Value) -> None:
    """bf16 is rounded to nearest, with ties to even."""
    if (stored_type := convert_type(value.type, pointer.type.pointee)) != value.type:
        bits = builder.bitcast(value, bit_type := convert_type(value.type, INT32))
        parity = builder.and_(builder.lshr(bits, bit_type(16)), bit_type(1))
        rounded = builder.add(builder.add(bits, bit_type(0x7FFF)), parity)
        value = builder.trunc(builder.lshr(rounded, bit_type(16)), stored_type)
    builder.store(value, builder.bitcast(pointer, stored_type.as_pointer()), align=2)
