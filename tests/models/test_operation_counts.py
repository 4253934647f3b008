"""The GPU path's operations and transfers, counted on a CPU, must not grow with the pack."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from raysearch.engine.device import Hardware, use_fastest_fp32_matmul
from raysearch.execution.task import PackTask, TrialTask, run_task
from raysearch.metrics.thresholds import ThresholdPolicy
from raysearch.models import get_family
from raysearch.models.base import Member
from raysearch.models.trainer import EpochRange
from raysearch.models.validation import EvaluationConfig

HARDWARE = Hardware("cpu", "bf16", emulate_gpu=True)
CONFIGS = {
    "ae": {"noise": 0.1, "score": ("whitened",)},
    "icvae-dnn": {"hidden": "16-12", "icvae_epochs": 1, "k": 100},
}


class OperationCounter(TorchDispatchMode):
    """Counts the operations that are not views, and among them those that synchronize."""

    def __init__(self):
        super().__init__()
        self.operations, self.sync_count = Counter(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            self.operations[op.name()] += 1
        if op is torch.ops.aten.index.Tensor:
            self.sync_count += any(i is not None and i.dtype == torch.bool for i in args[1])
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}:
            self.sync_count += 1
        return op(*args, **(kwargs or {}))


class TransferCounter(TorchFunctionMode):
    """Counts the calls that copy a GPU's tensor to the host."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("cpu", "tolist", "item")
        return function(*args, **(kwargs or {}))


def count_task(model, data, size, epochs, checkpoints=None, test=None):
    configs = [get_family(model).CONFIG(latent=1 + i, **CONFIGS[model]) for i in range(size)]
    trials = [
        TrialTask(i, config, (0, i), 9, None, checkpoints[i] if checkpoints else b"")
        for i, config in enumerate(configs)
    ]
    evaluation_config = EvaluationConfig(ThresholdPolicy("z-grid"))
    task = PackTask(
        model, trials, ("minmax", None), epochs, evaluation_config, "bf16", data.class_names
    )
    with use_fastest_fp32_matmul(), TransferCounter() as transfers, OperationCounter() as counter:
        updates = run_task(task, data, test, HARDWARE)
    return counter.operations, counter.sync_count, transfers.count, [u.state for u in updates]


@pytest.mark.parametrize("model", CONFIGS)
def test_operations_and_syncs_do_not_depend_on_pack_size(model, flow_data):
    counts = []
    for size in (2, 9):
        *first, checkpoints = count_task(model, flow_data, size, EpochRange(0, 2))
        arguments = EpochRange(7, 9), checkpoints, flow_data.validation
        counts.append((first, count_task(model, flow_data, size, *arguments)[:3]))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("model", CONFIGS)
def test_epochs_and_validations_add_no_sync_or_transfer(model, flow_data):
    short, long = (count_task(model, flow_data, 3, EpochRange(0, epochs)) for epochs in (1, 4))
    assert long[0].total() > short[0].total()
    assert long[1:3] == short[1:3]


def test_step_of_songs_structure_has_at_most_49_operations(flow_data):
    family, totals = get_family("ae"), []
    members = [Member(family.CONFIG(depth=5, width=64, batch_size=64), (0, 0))] * 2
    for step_count in (1, 2):
        pack = family.create_pack(members, replace(flow_data, epoch_rows=64 * step_count), HARDWARE)
        pack.train_epoch(1)
        with OperationCounter() as counter:
            pack.train_epoch(2)
        totals.append(counter.operations.total())
    assert 17 < totals[1] - totals[0] <= 49
