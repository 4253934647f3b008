"""Emit LLVM IR for fp32 vectors and for loops. LLVM selects the host's instructions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba.core import cgutils

from raysearch.engine.kernels.native import ELEMENT_BYTES

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class VectorUnit(NamedTuple):
    lane_count: int
    register_count: int


def detect_vector_unit() -> VectorUnit:
    capabilities = torch.cpu.get_capabilities()
    if capabilities.get("avx512_f"):
        return VectorUnit(16, 32)
    if capabilities.get("avx"):
        return VectorUnit(8, 16)
    return VectorUnit(4, 16 if capabilities.get("sse2") else 32)


VECTOR_UNIT = detect_vector_unit()


def convert_type(value_type: ir.Type, element: ir.Type) -> ir.Type:
    """Return the scalar or vector type with the lanes of `value_type`, and the type `element`."""
    is_vector = isinstance(value_type, ir.VectorType)
    return ir.VectorType(element, value_type.count) if is_vector else element


def splat(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    """Copy a scalar to `lane_count` lanes. A vector, or a count of 0, leaves `value` as it is."""
    if not lane_count or isinstance(value.type, ir.VectorType):
        return value
    vector = ir.VectorType(value.type, lane_count)(ir.Undefined)
    vector = builder.insert_element(vector, value, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, lane_count)(0))


def call_intrinsic(
    builder: ir.IRBuilder, name: str, *arguments: ir.Value, **options: Any
) -> ir.Value:
    """Call `llvm.<name>`, for its last argument's type. It returns its first argument's type."""
    types = [argument.type for argument in arguments]
    suffix = f"v{types[-1].count}f32" if isinstance(types[-1], ir.VectorType) else "f32"
    signature = ir.FunctionType(types[0], types)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments, **options)


class VectorBuilder:
    """Wherever a method takes an offset, it is the sum of terms: integers, values and products."""

    def __init__(self, builder: ir.IRBuilder, lane_count: int = VECTOR_UNIT.lane_count) -> None:
        self.builder, self.lane_count = builder, lane_count
        self._type = ir.VectorType(FLOAT, lane_count)

    def add_terms(self, *terms: object) -> ir.Value:
        """Return the sum of `terms`. A pair is the product of its elements."""
        total = INT64(0)
        for term in terms:
            factors = term if isinstance(term, tuple) else (term, 1)
            values = (INT64(factor) if isinstance(factor, int) else factor for factor in factors)
            total = self.builder.add(total, self.builder.mul(*values))
        return total

    def load(self, address: ir.Value, *offset: object) -> ir.Value:
        return self.builder.load(self._locate(self._type, address, offset), align=ELEMENT_BYTES)

    def store(self, vector: ir.Value, address: ir.Value, *offset: object) -> None:
        self.builder.store(vector, self._locate(self._type, address, offset), align=ELEMENT_BYTES)

    def load_integer(self, address: ir.Value, *offset: object) -> ir.Value:
        return self.builder.sext(self.builder.load(self._locate(INT32, address, offset)), INT64)

    def broadcast(self, address: ir.Value, *offset: object) -> ir.Value:
        """Load one float into all lanes."""
        scalar = self.builder.load(self._locate(FLOAT, address, offset))
        return splat(self.builder, scalar, self.lane_count)

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: list[int]) -> ir.Value:
        mask = ir.VectorType(INT32, len(lanes))([*map(INT32, lanes)])
        return self.builder.shuffle_vector(first, second, mask)

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return call_intrinsic(self.builder, "fmuladd", left, right, addend)

    def accumulate(self, variable: ir.Value, left: ir.Value, right: ir.Value) -> None:
        self.builder.store(self.multiply_add(left, right, self.builder.load(variable)), variable)

    def sum_lanes(self, vector: ir.Value) -> ir.Value:
        name = "vector.reduce.fadd"
        return call_intrinsic(self.builder, name, FLOAT(0), vector, fastmath=("reassoc",))

    def create_variable(self, initial: ir.Value) -> ir.Value:
        """Return a stack slot, which LLVM promotes to a register."""
        variable = cgutils.alloca_once(self.builder, initial.type)
        self.builder.store(initial, variable)
        return variable

    @contextmanager
    def loop(self, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
        """Yield the index of each whole step from `start` to `stop`."""
        limit = self.add_terms(stop, 1 - step)
        with cgutils.for_range_slice(self.builder, start, limit, INT64(step)) as (index, _):
            yield index

    def skip_steps(self, start: ir.Value, stop: ir.Value, step: int) -> ir.Value:
        """Return the index after the last whole step of `loop`."""
        builder = self.builder
        return builder.sub(stop, builder.urem(builder.sub(stop, start), INT64(step)))

    def _locate(self, element: ir.Type, address: ir.Value, offset: tuple) -> ir.Value:
        base = self.builder.inttoptr(self.add_terms((address, ELEMENT_BYTES)), FLOAT.as_pointer())
        pointer = self.builder.gep(base, [self.add_terms(*offset)])
        return self.builder.bitcast(pointer, element.as_pointer())
