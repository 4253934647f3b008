"""The native matmul kernels against numpy, over shapes that reach every register block."""

import numpy as np
import pytest
import scipy.sparse
import torch

from raysearch.engine.kernels.matmul import compile_matmul_kernels
from raysearch.engine.kernels.native import get_address
from raysearch.engine.kernels.vectors import VECTOR_UNIT, VectorUnit

UNITS = {"sse": VectorUnit(4, 16), "avx": VectorUnit(8, 16)}
UNITS |= {"neon": VectorUnit(4, 32), "avx-512": VectorUnit(16, 32)}


@pytest.fixture(params=UNITS.values(), ids=UNITS)
def unit(request):
    """LLVM splits a vector that is wider than the host's, so each unit's code runs anywhere."""
    return request.param


def generate_shapes(unit):
    """Yield a generator, the row count, the depth, the column count and the stride."""
    for seed in range(60):
        rng = np.random.default_rng(seed)
        column_count = unit.lane_count * int(rng.integers(1, 20))
        stride = column_count + int(rng.integers(4))
        yield rng, 1 + seed % 20, int(rng.integers(1, 40)), column_count, stride


def sample_matrix(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def call_kernel(kernel, *arguments):
    kernel.ctypes(*(get_address(a) if isinstance(a, torch.Tensor) else a for a in arguments))


def compress_rows(matrix):
    sparse = scipy.sparse.csr_array(matrix.numpy())
    return map(torch.from_numpy, (sparse.indptr, sparse.indices, sparse.data))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_dense_product_is_added_to_out_and_leaves_other_elements(unit, is_transposed):
    for rng, row_count, depth, column_count, stride in generate_shapes(unit):
        left = sample_matrix(rng, row_count, depth)
        left = left.T.contiguous().T if is_transposed else left
        right, out = sample_matrix(rng, depth, stride), sample_matrix(rng, row_count + 1, stride)
        expected = out.double().numpy()
        expected[:-1, :column_count] += left.double().numpy() @ right.numpy()[:, :column_count]
        operands = out, out, stride, left, *left.stride(), right, stride
        call_kernel(
            compile_matmul_kernels(unit).multiply_dense, *operands, row_count, depth, column_count
        )
        np.testing.assert_allclose(out, expected, atol=2e-5)


def test_sparse_product_equals_dense_product_exactly(unit):
    kernels = compile_matmul_kernels(unit)
    for rng, row_count, depth, column_count, stride in generate_shapes(unit):
        left = sample_matrix(rng, row_count, depth) * (sample_matrix(rng, row_count, depth) > 1)
        right, bias = sample_matrix(rng, depth, stride), sample_matrix(rng, stride)
        dense, sparse = torch.zeros(2, row_count, stride)
        shape = row_count, depth, column_count
        call_kernel(kernels.multiply_dense, dense, bias, 0, left, depth, 1, right, stride, *shape)
        operands = *compress_rows(left), right, stride, row_count, column_count
        call_kernel(kernels.multiply_sparse, sparse, bias, 0, *operands)
        assert torch.equal(sparse, dense)
        expected = left.numpy() @ right.numpy() + bias.numpy()
        np.testing.assert_allclose(sparse[:, :column_count], expected[:, :column_count], atol=2e-5)


@pytest.mark.parametrize(("row_count", "column_count"), [(1, 1), (4, 8), (7, 21), (30, 3)])
def test_transpose_matches_numpy(row_count, column_count):
    source, out = sample_matrix(np.random.default_rng(0), 32, 25), torch.zeros(24, 33)
    kernel = compile_matmul_kernels(VECTOR_UNIT).transpose_matrix
    call_kernel(kernel, out, 33, source, 25, row_count, column_count)
    np.testing.assert_array_equal(
        out[:column_count, :row_count], source.numpy().T[:column_count, :row_count]
    )
