"""A compiled elementwise operation must match eager torch."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from raysearch.engine.activations import ACTIVATION_OPS
from raysearch.engine.device import Hardware
from raysearch.engine.kernels.elementwise import build_kernel


def add_and_scale(x, term, factor):
    return ((x + term) * factor,)


def apply_sigmoid(x):
    return (torch.sigmoid(x),)


def apply_op(op, target, *operands, sums=None, emulate_gpu=False):
    build_kernel(
        Hardware(emulate_gpu=emulate_gpu), op, [result := target.clone()], operands, sums
    )()
    return result


@pytest.mark.parametrize("row_count", [1, 3, 64, 515])
def test_operands_broadcast_and_sums_run_along_the_last_axis(row_count):
    torch.manual_seed(row_count)
    x, term, factor = (
        torch.randn(2, 3, 5, row_count),
        torch.randn(2, 1, 5, row_count),
        torch.randn(3, 5, 1),
    )
    result = apply_op(add_and_scale, x, term, factor, sums=(sums := torch.empty(2, 3, 5)))
    torch.testing.assert_close(result, (x + term) * factor)
    torch.testing.assert_close(sums, result.sum(-1), atol=1e-4, rtol=1e-5)


def test_bf16_is_computed_in_fp32_and_rounded_like_torch():
    torch.manual_seed(0)
    x, term = torch.randn(2, 100_000).bfloat16()  # Many of these sums are ties.
    assert torch.equal(apply_op(add_and_scale, x, term, torch.ones(())), x + term)


def test_sigmoid_is_as_exact_as_fp32():
    x = torch.cat([torch.linspace(-60, 60, 100_001), torch.tensor([-1e30, 1e30, torch.inf])])
    torch.testing.assert_close(
        apply_op(apply_sigmoid, x), x.double().sigmoid().float(), atol=1e-29, rtol=5e-6
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ACTIVATION_OPS)
@pytest.mark.parametrize("emulate_gpu", [False, True])
def test_activation_and_gradient_match_autograd_and_propagate_nan(name, dtype, emulate_gpu):
    apply = partial(apply_op, emulate_gpu=emulate_gpu)
    torch.manual_seed(0)
    (forward_op, backward_op), reference = ACTIVATION_OPS[name], getattr(torch.nn.functional, name)
    matmul_output, gradient = (4 * torch.randn(2, 8, 100)).to(dtype)
    bias = torch.randn(8, 1).to(dtype)
    expected = reference(pre_activation := (matmul_output + bias).requires_grad_())
    expected.backward(gradient)

    torch.testing.assert_close(output := apply(forward_op, matmul_output, bias), expected.detach())
    torch.testing.assert_close(apply(backward_op, gradient, output), pre_activation.grad)
    assert apply(forward_op, matmul_output * torch.nan, bias).isnan().all()
    assert apply_op(apply_sigmoid, matmul_output * torch.nan).isnan().all()


def test_op_runs_without_writable_cache_directory(monkeypatch):
    def double_value(x):
        return (x + x,)

    # No cache locator then accepts the file, as in a container where every directory is read-only.
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "IPythonCacheLocator")
    assert apply_op(double_value, torch.tensor([3.0, 5.0])).tolist() == [6, 10]


def test_changed_op_is_not_served_from_cache(tmp_path):
    script = """
import torch
from raysearch.engine.kernels.elementwise import build_kernel
from raysearch.engine.device import Hardware
def op(x):
    return (x {} x,)
build_kernel(Hardware(), op, [x := torch.tensor([3.0, 5.0])], [])()
print(x.tolist())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    for operator, expected in {"+": "[6.0, 10.0]", "*": "[9.0, 25.0]"}.items():
        (file := tmp_path / "op.py").write_text(script.format(operator))
        assert expected in subprocess.check_output(
            [sys.executable, file], env=environment, text=True
        )
    assert len([*tmp_path.rglob("*.nbc")]) == 2
