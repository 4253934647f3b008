"""Translate an `ElementwiseOp` to LLVM IR, by calling it with values that emit instructions."""

import math
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np
import torch
from llvmlite import ir

from raysearch.engine.kernels.vectors import FLOAT, INT32, call_intrinsic, convert_type, splat

EXP2_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef
)
"""Of a polynomial that is within fp32's rounding of 2^x, for x from -0.5 to 0.5."""
ROUNDING_OFFSET = 1.5 * 2**23
"""Adding this to a small fp32 value rounds it to an integer, which its lowest bits then hold."""


class TracedValue:
    """An fp32 scalar or vector, or the result of a comparison. NaN propagates as in torch."""

    __array_ufunc__ = None  # A numpy scalar then defers to the reflected operators.

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def emit(self, instruction: Callable[..., ir.Value], *operands: Any) -> "TracedValue":
        """Apply `instruction` to traced values and numbers. Scalars broadcast to vectors."""
        values = [o.value if isinstance(o, TracedValue) else FLOAT(float(o)) for o in operands]
        lane_count = max(getattr(value.type, "count", 0) for value in values)
        values = [splat(self.builder, value, lane_count) for value in values]
        return TracedValue(self.builder, instruction(*values))

    def _calculate(self, name: str, other: Any, is_reflected: bool = False) -> "TracedValue":
        instruction, operands = getattr(self.builder, name), (self, other)
        return self.emit(
            lambda left, right: instruction(left, right, flags=("contract", "nsz")),
            *(operands[::-1] if is_reflected else operands),
        )

    def _compare(self, symbol: str, other: Any) -> "TracedValue":
        return self.emit(lambda *pair: self.builder.fcmp_ordered(symbol, *pair), self, other)

    def call(self, name: str, *operands: Any) -> "TracedValue":
        return self.emit(lambda *values: call_intrinsic(self.builder, name, *values), *operands)

    __add__ = __radd__ = partialmethod(_calculate, "fadd")
    __mul__ = __rmul__ = partialmethod(_calculate, "fmul")
    __sub__ = partialmethod(_calculate, "fsub")
    __rsub__ = partialmethod(_calculate, "fsub", is_reflected=True)
    __rtruediv__ = partialmethod(_calculate, "fdiv", is_reflected=True)
    __lt__, __gt__ = partialmethod(_compare, "<"), partialmethod(_compare, ">")

    def __truediv__(self, divisor: Any) -> "TracedValue":
        is_uniform = not isinstance(divisor, TracedValue) or divisor.value.type == FLOAT
        # The reciprocal of a scalar moves out of the loop.
        return self * (1 / divisor) if is_uniform else self._calculate("fdiv", divisor)

    def __rpow__(self, base: float) -> "TracedValue":
        return self.call("pow", base, self)

    def __and__(self, other: "TracedValue") -> "TracedValue":
        return self.emit(self.builder.and_, self, other)

    @classmethod
    def __torch_function__(
        cls, function: Callable, _: Any, arguments: tuple, keywords: dict | None = None
    ) -> "TracedValue":
        return _TORCH_FUNCTIONS[function](*arguments, **(keywords or {}))


def _select(condition: TracedValue, if_true: Any, if_false: Any) -> TracedValue:
    return condition.emit(condition.builder.select, condition, if_true, if_false)


def _clamp(x: TracedValue, low: float, high: float) -> TracedValue:
    x = _select(x < low, low, x)
    return x if high == math.inf else _select(x > high, high, x)


def _apply_leaky_relu(x: TracedValue, negative_slope: float, inplace: bool) -> TracedValue:
    scaled = x * negative_slope
    return _select(x > scaled, x, scaled)  # A maximum, which needs `negative_slope` <= 1.


def _apply_sigmoid(x: TracedValue) -> TracedValue:
    """Compute exp as 2^n times a polynomial, because LLVM's exp is a scalar library call."""
    power = _clamp(x * -math.log2(math.e), -100, 100)
    shifted = power + (ROUNDING_OFFSET + 127)
    remainder, series = power - (shifted - (ROUNDING_OFFSET + 127)), EXP2_COEFFICIENTS[-1]
    for coefficient in EXP2_COEFFICIENTS[-2::-1]:
        series = series * remainder + coefficient
    builder, bit_type = x.builder, convert_type(x.value.type, INT32)
    scale = builder.shl(builder.bitcast(shifted.value, bit_type), bit_type(23))
    return 1 / (1 + series * TracedValue(builder, builder.bitcast(scale, x.value.type)))


_TORCH_FUNCTIONS: dict[Callable, Callable[..., TracedValue]] = {
    torch.where: _select,
    torch.clamp: _clamp,
    torch.sigmoid: _apply_sigmoid,
    torch.sqrt: lambda x: x.call("sqrt", x),
    torch.lerp: lambda start, end, weight: start + weight * (end - start),
    torch.nn.functional.leaky_relu: _apply_leaky_relu,
}
