"""fp32 matmuls for matrices that fit a core's cache, as native functions.

A BLAS library first copies its operands into panels, which for narrow layers costs as much as
the arithmetic. These kernels read them in place. A matrix is an address and a row stride.
`column_count` must be a multiple of the lane count.

Every kernel adds a result's products in index order. So a result depends neither on its position
in the matrix, nor on whether the left operand is stored as dense or as sparse.
"""

from collections.abc import Iterator
from typing import NamedTuple

from llvmlite.ir import IRBuilder, Value
from numba.core.ccallback import CFunc

from raysearch.engine.kernels.native import compile_native
from raysearch.engine.kernels.vectors import INT64, VectorBuilder, VectorUnit

TRANSPOSE_BLOCK = 4
BLOCK_HEIGHTS = (6, 4, 2, 1)
"""The rows of a register block. The lower ones take the rows that remain."""


class MatmulKernels(NamedTuple):
    multiply_dense: CFunc
    multiply_sparse: CFunc
    transpose_matrix: CFunc


def compile_matmul_kernels(unit: VectorUnit) -> MatmulKernels:
    """Each kernel takes the parameters that follow `builder` in its emitter."""
    products = compile_native(_emit_dense, unit), compile_native(_emit_sparse, unit)
    return MatmulKernels(*products, compile_native(_emit_transpose))


def _emit_dense(
    unit: VectorUnit,
    builder: IRBuilder,
    out: Value,
    initial: Value,
    initial_stride: Value,
    left: Value,
    row_stride: Value,
    depth_stride: Value,
    right: Value,
    stride: Value,
    row_count: Value,
    depth: Value,
    column_count: Value,
) -> None:
    """out = initial + left @ right. `out` and `right` share `stride`, and `left` has any layout.

    `initial` may be `out`, or one row with an `initial_stride` of 0.
    """
    vectors, start = VectorBuilder(builder, unit.lane_count), INT64(0)

    def emit_block(rows: list[Value], column: Value, offsets: range) -> None:
        sums = {
            (row, o): vectors.create_variable(
                vectors.load(initial, (row, initial_stride), column, o)
            )
            for row in rows
            for o in offsets
        }
        with vectors.loop(INT64(0), depth) as k:
            panel = {o: vectors.load(right, (k, stride), column, o) for o in offsets}
            for row in rows:
                factor = vectors.broadcast(left, (row, row_stride), (k, depth_stride))
                for offset in offsets:
                    vectors.accumulate(sums[row, offset], factor, panel[offset])
        for (row, offset), total in sums.items():
            vectors.store(builder.load(total), out, (row, stride), column, offset)

    for height in BLOCK_HEIGHTS:
        stop = vectors.skip_steps(start, row_count, height)
        with builder.if_then(builder.icmp_signed("<", start, stop)):
            for column, offsets in _iterate_panels(vectors, unit, column_count, height):
                with vectors.loop(start, stop, height) as row:
                    emit_block([vectors.add_terms(row, i) for i in range(height)], column, offsets)
        start = stop


def _emit_sparse(
    unit: VectorUnit,
    builder: IRBuilder,
    out: Value,
    initial: Value,
    initial_stride: Value,
    starts: Value,
    indices: Value,
    values: Value,
    right: Value,
    stride: Value,
    row_count: Value,
    column_count: Value,
) -> None:
    """Like `_emit_dense`, where `starts`, `indices` and `values` are left in CSR format."""
    vectors = VectorBuilder(builder, unit.lane_count)
    for column, offsets in _iterate_panels(vectors, unit, column_count, 1):
        with vectors.loop(INT64(0), row_count) as row:
            location = initial, (row, initial_stride), column
            sums = {o: vectors.create_variable(vectors.load(*location, o)) for o in offsets}
            with vectors.loop(*(vectors.load_integer(starts, row, i) for i in (0, 1))) as entry:
                factor, k = vectors.broadcast(values, entry), vectors.load_integer(indices, entry)
                for offset, total in sums.items():
                    vectors.accumulate(
                        total, factor, vectors.load(right, (k, stride), column, offset)
                    )
            for offset, total in sums.items():
                vectors.store(builder.load(total), out, (row, stride), column, offset)


def _emit_transpose(
    builder: IRBuilder,
    out: Value,
    out_stride: Value,
    source: Value,
    stride: Value,
    row_count: Value,
    column_count: Value,
) -> None:
    """out = source.T. Both counts are rounded up to a multiple of `TRANSPOSE_BLOCK`."""
    vectors, block = VectorBuilder(builder, TRANSPOSE_BLOCK), range(TRANSPOSE_BLOCK)
    row_stop, column_stop = (vectors.add_terms(n, block[-1]) for n in (row_count, column_count))
    with (
        vectors.loop(INT64(0), row_stop, TRANSPOSE_BLOCK) as row,
        vectors.loop(INT64(0), column_stop, TRANSPOSE_BLOCK) as column,
    ):
        rows = [vectors.load(source, (row, stride), (i, stride), column) for i in block]
        for _ in range(2):  # Two perfect shuffles transpose 4 x 4 elements.
            halves = [0, 4, 1, 5], [2, 6, 3, 7]
            rows = [vectors.shuffle(rows[i], rows[i + 2], half) for i in (0, 1) for half in halves]
        for i in block:
            vectors.store(rows[i], out, (column, out_stride), (i, out_stride), row)


def _iterate_panels(
    vectors: VectorBuilder, unit: VectorUnit, column_count: Value, height: int
) -> Iterator[tuple[Value, range]]:
    """Emit loops over the columns, in the widest panels whose blocks fit the registers.

    Yields a panel's first column, and its vectors' offsets from there.
    """
    start = INT64(0)
    for width in (8, 4, 2, 1):
        # Besides the sums, a block holds the panel's vectors, unless it uses each only once.
        if (height + (height > 1)) * width < unit.register_count:
            step = width * unit.lane_count
            with vectors.loop(start, column_count, step) as column:
                yield column, range(0, step, unit.lane_count)
            start = vectors.skip_steps(start, column_count, step)
