"""A GPU must train as a CPU that emulates it does. These tests need neither Ray nor Optuna."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from raysearch.engine import trainer
from raysearch.engine.batched_mlp import BatchedMLP
from raysearch.engine.batching import as_tensor
from raysearch.engine.device import Hardware
from raysearch.engine.serialization import deserialize_checkpoint, serialize_checkpoint
from raysearch.metrics.thresholds import BinaryLabels, ThresholdPolicy, select_thresholds
from raysearch.models import get_family
from raysearch.models.base import Member
from raysearch.models.gpu_check import GpuCheckError, check_first_step
from raysearch.models.trainer import EpochRange, train_pack
from raysearch.models.validation import EvaluationConfig

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
EMULATED, GPU = Hardware(emulate_gpu=True), Hardware("cuda")
DEVICES = [pytest.param(EMULATED, id="emulated"), pytest.param(GPU, id="cuda", marks=needs_cuda)]

SCORES = ("mse", "mae", "cross_entropy", "whitened")
CLASSIFIER = {"hidden": "16-8", "icvae_epochs": 2}
PACKS = {
    "latent scan": ("ae", [{"latent": size} for size in (1, 4, 7)]),
    "different members": (
        "ae",
        [
            {"width": 16, "latent": 2, "learning_rate": 3e-3, "noise": 0.1, "score": SCORES},
            {"width": 40, "latent": 9, "weight_decay": 1e-2, "score": SCORES},
        ],
    ),
    "wide": ("ae", [{"width": 300, "depth": 3, "activation": "relu", "latent": n} for n in (5, 9)]),
    "classifiers": (
        "icvae-dnn",
        [
            {**CLASSIFIER, "latent": 3, "k": 100},  # No generated row is near the maximum loss.
            {**CLASSIFIER, "latent": 5, "oversampler": "random", "initialisation": "random"},
            {**CLASSIFIER, "latent": 6, "k": 100},
        ],
    ),
}


@pytest.fixture(params=PACKS)
def pack(request, flow_data):
    name, configs = PACKS[request.param]
    family = get_family(name)
    members = [
        Member(family.CONFIG(batch_size=64, **config), (7, number // 2))
        for number, config in enumerate(configs)
    ]
    return family, members, flow_data


def train_members(family, members, data, hardware, start_epoch=0, target_epoch=4):
    epochs = EpochRange(start_epoch, target_epoch)
    return train_pack(family, members, data, epochs, EvaluationConfig(), hardware)


def assert_results_close(results, expected_results):
    """Compares mean errors: Adam turns the rounding of a gradient near zero into a full step."""
    for result, expected in zip(results, expected_results, strict=True):
        assert (result.state["weights"] - expected.state["weights"]).abs().mean() < 1e-4
        for name in ("auc", "mcc"):
            value = expected.evaluations[-1][name]
            assert result.evaluations[-1][name] == pytest.approx(value, abs=0.01)


def resume_members(members, results):
    checkpoints = [serialize_checkpoint({}, result.state) for result in results]
    states = [deserialize_checkpoint(checkpoint, "state") for checkpoint in checkpoints]
    return [replace(member, state=state) for member, state in zip(members, states, strict=True)]


@needs_cuda
def test_gpu_matches_cpu(pack):
    assert_results_close(train_members(*pack, GPU), train_members(*pack, EMULATED))


@needs_cuda
@pytest.mark.parametrize(("first", "second"), [(EMULATED, GPU), (GPU, EMULATED)])
def test_trial_resumes_on_other_device(pack, first, second):
    family, members, data = pack
    resumed = resume_members(members, train_members(*pack, first, target_epoch=2))
    results = train_members(family, resumed, data, second, start_epoch=2)
    assert_results_close(results, train_members(*pack, EMULATED))


@pytest.mark.parametrize("gpu", DEVICES)
@pytest.mark.parametrize("starts_on_gpu", [False, True])
def test_generated_rows_are_same_after_moving_between_cpu_and_gpu(flow_data, gpu, starts_on_gpu):
    family, cpu = get_family("icvae-dnn"), Hardware(compile_kernels=False)
    members = [Member(family.CONFIG(**CLASSIFIER, latent=n, k=0.98), (7, n)) for n in (3, 6)]
    results = train_members(family, members, flow_data, gpu if starts_on_gpu else cpu, 0, 1)
    assert max(result.state["attempts"].max() for result in results) > 1
    resumed = resume_members(members, results)
    on_cpu, on_gpu = (family.create_pack(resumed, flow_data, h)._data for h in (cpu, gpu))
    for member in range(2):
        expected = on_cpu.x[on_cpu.get_indices(member)]
        torch.testing.assert_close(on_gpu.x.cpu()[on_gpu.get_indices(member)], expected)


@needs_cuda
def test_bf16_on_gpu_reaches_auc_of_fp32(pack):
    results = train_members(*pack, Hardware("cuda", "bf16"), target_epoch=30)
    for result, exact in zip(results, train_members(*pack, EMULATED, target_epoch=30), strict=True):
        assert result.best["auc"] == pytest.approx(exact.best["auc"], abs=0.03)


@needs_cuda
@pytest.mark.parametrize("method", ["best", "z-grid", "zero", "max-fpr"])
def test_gpu_selects_same_thresholds_as_cpu(method):
    rng, policy = np.random.default_rng(0), ThresholdPolicy(method, max_fpr=0.05)
    is_attack, weight = rng.random(5000) < 0.3, rng.random(5000)
    scores = torch.tensor((rng.normal(size=(6, 5000)) + is_attack).round(2), dtype=torch.float32)
    on_gpu, on_cpu = (
        select_thresholds(scores.to(d), BinaryLabels.from_arrays(is_attack, weight, d), policy)
        for d in ("cuda", "cpu")
    )
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-4, rtol=0, check_device=False)


def test_eager_operations_match_compiled_kernels(pack):
    eager = train_members(*pack, Hardware(compile_kernels=False))
    assert_results_close(eager, train_members(*pack, Hardware()))


def test_networks_too_large_for_tiles_give_same_results(pack, monkeypatch):
    tiled = train_members(*pack, Hardware())
    monkeypatch.setattr("raysearch.engine.networks.MAX_TILED_PARAMETERS", 0)
    assert_results_close(train_members(*pack, Hardware()), tiled)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("gpu", DEVICES)
def test_first_step_check_passes_only_with_correct_gradients(pack, gpu, precision, monkeypatch):
    hardware, backward = replace(gpu, precision=precision), BatchedMLP._backward_hidden
    check_first_step(*pack, hardware)

    def corrupt_gradient(network, x):
        backward(network, x)
        if network.hardware is faulty:
            network.gradient.mul_(1.2)

    faulty = replace(hardware, compile_kernels=False)
    monkeypatch.setattr(BatchedMLP, "_backward_hidden", corrupt_gradient)
    with pytest.raises(GpuCheckError, match="gradients of its first step differ"):
        check_first_step(*pack, faulty)


def test_first_step_check_reports_error_of_device(flow_data, monkeypatch):
    def fail(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(BatchedMLP, "_forward_hidden", fail)
    family = get_family("ae")
    with pytest.raises(GpuCheckError, match=r"first step raised .*no kernel image"):
        check_first_step(family, [Member(family.CONFIG(), (0, 0))], flow_data, EMULATED)


class RecordedGraph(TorchDispatchMode):
    """Emulates a CUDA graph: it replays the same kernels on the same memory, without Python."""

    def __init__(self, function, device):
        super().__init__()
        self._function, self._calls = function, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        syncs = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
        has_int_index = op is torch.ops.aten.index.Tensor and args[1][0].dtype == torch.int64
        assert has_int_index or not syncs, f"{op} synchronizes, which a capture must not"
        result = op(*args, **(kwargs or {}))
        if not op.is_view:
            self._calls.append((op, args, kwargs or {}, result))
        return result

    def __call__(self):
        if not self._calls:
            with self:
                return self._function()
        for op, args, kwargs, buffer in self._calls:
            if (result := op(*args, **kwargs)) is not buffer:
                buffer.copy_(result)
        return None


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_step_can_be_recorded_once_and_replayed(pack, precision, monkeypatch):
    hardware = replace(EMULATED, precision=precision)
    expected_results = train_members(*pack, hardware)
    monkeypatch.setattr(trainer, "capture_cuda_graph", RecordedGraph)
    for result, expected in zip(train_members(*pack, hardware), expected_results, strict=True):
        torch.testing.assert_close(result.state["weights"], expected.state["weights"])


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
def test_read_only_data_is_copied_to_device_once_and_freed_with_its_array(device):
    array = np.zeros((100, 3), np.float32)
    assert as_tensor(array, device) is not as_tensor(array, device)
    array.flags.writeable = False
    copy = weakref.ref(as_tensor(array, device))
    assert as_tensor(array, device) is copy()
    del array
    gc.collect()
    assert copy() is None


def test_benchmark_runs_without_ray_and_optuna():
    code = (
        "import runpy, sys; sys.modules.update(ray=None, optuna=None);"
        "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = f"demo --device {device} --epochs 1 --seeds 1 --alone 1 --sizes 2 --parts study steps"
    output = subprocess.check_output(
        [sys.executable, "-c", code, *options.split()], cwd=Path(__file__).parents[2], text=True
    )
    for row in ("| packs | 61 |", "| packs | 10 |", "| one at a time | 1 |", "| packs | 2 |"):
        assert row in output
