"""Build an ONNX graph from Python expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_constant(self, value: Any, dtype: DTypeLike) -> Value:
        name = f"raysearch/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return Value(self, name, np.dtype(dtype))

    def add_node(
        self, operator: str, inputs: Sequence[Value], output_count: int = 1, **attributes: Any
    ) -> list[str]:
        """Return the names of the node's outputs."""
        outputs = [f"raysearch/{operator}{len(self.nodes)}.{i}" for i in range(output_count)]
        self.nodes.append(
            helper.make_node(operator, [v.name for v in inputs], outputs, **attributes)
        )
        return outputs


@dataclass(frozen=True)
class Value:
    """A tensor of `graph`. An operand that is not a `Value` becomes a constant of `dtype`."""

    graph: Graph
    name: str
    dtype: np.dtype

    def apply(
        self, operator: str, *operands: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Value:
        """Add a node whose first input is this value. Its result has `dtype`, or the same one."""
        (name,) = self.graph.add_node(
            operator, [self, *map(self._to_value, operands)], **attributes
        )
        return Value(self.graph, name, np.dtype(dtype or self.dtype))

    def apply_along(self, operator: str, axis: int = 1, **attributes: Any) -> Value:
        """Apply a reduction or `Unsqueeze`, which take their axes as an input."""
        return self.apply(operator, self.graph.add_constant([axis], np.int64), **attributes)

    def cast(self, dtype: DTypeLike) -> Value:
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def take(self, indices: Any, axis: int = 1) -> Value:
        is_value = isinstance(indices, Value)
        indices = indices if is_value else self.graph.add_constant(indices, np.int64)
        return self.apply("Gather", indices, axis=axis)

    def replace_where(self, mask: Value | NDArray, other: Any) -> Value:
        mask = mask if isinstance(mask, Value) else self.graph.add_constant(mask, bool)
        return mask.apply("Where", self._to_value(other), self, dtype=self.dtype)

    def clip(self, low: Any, high: Any) -> Value:
        return self.apply("Max", low).apply("Min", high)

    def test(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        """Apply an operator whose result is boolean."""
        return self.apply(operator, *operands, dtype=bool, **attributes)

    def _to_value(self, operand: Any) -> Value:
        return (
            operand if isinstance(operand, Value) else self.graph.add_constant(operand, self.dtype)
        )

    def __add__(self, other: Any) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("Div", other)

    def __matmul__(self, other: Any) -> Value:
        return self.apply("MatMul", other)


def concatenate_columns(values: Sequence[Value]) -> Value:
    return values[0].apply("Concat", *values[1:], axis=1)


def compute_log1p(x: Value) -> Value:
    """ONNX has no such operator. In float64, the sum loses nothing that float32 can show."""
    return (x.cast(np.float64) + 1).apply("Log").cast(x.dtype)


def interpolate(
    x: Value, knots: Sequence[Sequence[float]], levels: Sequence[Sequence[float]]
) -> Value:
    """`np.interp` for each column of `x` (rows, columns), by binary search, in float64."""
    step_count = (max(map(len, knots)) - 1).bit_length()
    tables = np.zeros((3, len(knots), 1 << step_count))  # knots, levels, slopes
    tables[0] = np.inf
    for column, (xs, ys) in enumerate(zip(knots, levels, strict=True)):
        tables[:, column, : len(xs)] = xs, ys, [*np.diff(ys) / np.diff(xs), 0]
    flat_knots, flat_levels, slopes = (x.graph.add_constant(t.ravel(), np.float64) for t in tables)
    x = x.cast(np.float64).clip([xs[0] for xs in knots], [xs[-1] for xs in knots])
    index = x.graph.add_constant(np.arange(len(knots)) << step_count, np.int64)
    for step in reversed(range(step_count)):
        candidate = index + (1 << step)
        index = index.replace_where(
            x.test("GreaterOrEqual", flat_knots.take(candidate, 0)), candidate
        )
    return (x - flat_knots.take(index, 0)) * slopes.take(index, 0) + flat_levels.take(index, 0)
