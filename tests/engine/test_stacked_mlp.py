"""Both back ends of `StackedMLP` against autograd, over random layer sizes and batch shapes."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from raysearch.engine.device import Hardware
from raysearch.engine.losses import sigmoid_error_gradient
from raysearch.engine.networks import create_network, create_scoring_network
from raysearch.engine.stacked_mlp import count_parameters

HARDWARE = {"tiled": Hardware(), "batched": Hardware(emulate_gpu=True)}


def sample_members(rng, member_count=4):
    """Return sizes that differ in their hidden layers, and weights."""
    (input_count, output_count), depth = rng.integers(1, 140, 2).tolist(), rng.integers(1, 4)
    hidden = rng.choice([1, 3, 8, 17, 40, 128], (member_count, depth)).tolist()
    sizes = [(input_count, *widths, output_count) for widths in hidden]
    vectors = (rng.standard_normal(count_parameters(size), np.float32) for size in sizes)
    return sizes, [torch.from_numpy(vector) / 4 for vector in vectors]


def sample_rows(rng, group_count, unit_count, row_count, density=1.0):
    """Return (groups, units, rows), in either memory layout."""
    shape = group_count, unit_count, row_count
    x = torch.from_numpy(rng.random(shape, np.float32) * (rng.random(shape) < density))
    return x.mT.contiguous().mT if rng.random() < 0.5 else x


def apply_reference(sizes, vector, x):
    parts = vector.split([n for m, k in pairwise(sizes) for n in (m * k, k)])
    for index, (weight, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
        x = torch.nn.functional.leaky_relu(x) if index else x
        x = weight.view(len(bias), -1) @ x + bias[:, None]
    return x


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("hardware", HARDWARE.values(), ids=HARDWARE)
def test_outputs_and_gradients_match_autograd(hardware, is_fused, seed):
    rng = np.random.default_rng(seed)
    sizes, weights = sample_members(rng)
    network = create_network(sizes, weights, "leaky_relu", hardware, has_input_gradient=True)
    for row_count, group_count, density in [(1, 1, 1), (97, 2, 0.1), (97, 2, 1), (301, 4, 0.2)]:
        x = sample_rows(rng, group_count, sizes[0][0], row_count, density)
        target = sample_rows(rng, 1, sizes[0][-1], row_count)
        output = network.forward(x).clone()
        if is_fused:
            network.forward_backward(x, target, sigmoid_error_gradient)
        else:
            network.forward(x).copy_(sigmoid_error_gradient(output, 0, target)[0])
            network.backward(x)
        gradients, input_gradients = network.gather(network.gradient), network.get_input_gradient(x)
        for member, vector in enumerate(weights):
            leaves = [t.double().requires_grad_() for t in (vector, x[member * group_count // 4])]
            expected = apply_reference(sizes[member], *leaves)
            ((expected.sigmoid() - target[0]).square().sum() / 2).backward()
            actual = output[member], gradients[member, : len(vector)], input_gradients[member]
            for result, exact in zip(actual, (expected, *(t.grad for t in leaves)), strict=True):
                assert (result - exact).norm() <= 1e-4 * exact.norm()


def test_tiled_output_of_row_does_not_depend_on_other_rows():
    rng = np.random.default_rng(0)
    sizes, weights = sample_members(rng)
    network = create_network(sizes, weights, "relu6", Hardware())
    sparse, dense = (sample_rows(rng, 1, sizes[0][0], 101, density) for density in (0.1, 1))
    after_dense_rows = network.forward(torch.cat([dense, sparse], 2))[:, :, 101:]
    assert torch.equal(after_dense_rows, network.forward(sparse))


def test_scoring_network_of_bf16_network_has_its_fp32_weights():
    rng = np.random.default_rng(1)
    sizes, weights = sample_members(rng)
    active_inputs = torch.arange(1, sizes[0][0], 2)
    network = create_network(sizes, weights, "leaky_relu", Hardware("cpu", "bf16"), active_inputs)
    scoring_network, x = create_scoring_network(network), sample_rows(rng, 1, sizes[0][0], 9)
    network.weights.mul_(0.5)
    scoring_network.copy_weights(network)
    expected = [apply_reference(s, w / 2, x[0]) for s, w in zip(sizes, weights, strict=True)]
    torch.testing.assert_close(scoring_network.forward(x), torch.stack(expected))


@pytest.mark.parametrize(
    ("x", "target", "message"),
    [
        (torch.zeros(1, 4, 9), torch.zeros(1, 2, 9), r"x has the shape \(1, 4, 9\)"),
        (torch.zeros(3, 5, 9), torch.zeros(1, 2, 9), "groups divides the member count 2"),
        (torch.zeros(1, 5, 9), torch.zeros(1, 2, 8), r"target .* must be \(groups, 2, 9\)"),
        (torch.zeros(1, 5, 9).half(), torch.zeros(1, 2, 9), "x is torch.float16"),
    ],
)
def test_tiled_network_rejects_operands_that_it_would_read_out_of_bounds(x, target, message):
    network = create_network([(5, 3, 2)] * 2, [torch.zeros(26)] * 2, "relu", Hardware())
    with pytest.raises(ValueError, match=message):
        network.forward_backward(x, target, sigmoid_error_gradient)
