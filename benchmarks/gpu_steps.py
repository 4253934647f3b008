"""The time and memory traffic of one training step, for `benchmarks.gpu`."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.peers.autoencoder import Autoencoder
from benchmarks.peers.icvae_dnn import build_network
from benchmarks.peers.vmap import VmapEnsemble
from raysearch.engine.batching import as_tensor
from raysearch.engine.device import Hardware
from raysearch.models import get_family
from raysearch.models.base import Member, Pack, TrainingData

BATCH_SIZE, STEP_COUNT = 512, 32
CONFIGS = {
    "ae": {"depth": 5, "width": 64, "latent": 31},
    "icvae-dnn": {"hidden": "80-40-20", "oversampler": "none", "initialisation": "random"},
}


class TrafficCounter(TorchDispatchMode):
    """Counts the bytes that torch's operations take and return. A gather reads what it returns."""

    byte_count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if not op.is_view:
            inputs = [result] if "index" in op.name() else args
            tensors = [t for t in tree_leaves([inputs, result]) if isinstance(t, Tensor)]
            self.byte_count += sum(tensor.nbytes for tensor in tensors)
        return result


def measure_seconds(function: Callable[[], object], hardware: Hardware) -> float:
    """Return the median of five calls, after two that compile and capture."""
    seconds = []
    for _ in range(7):
        started_at = time.perf_counter()
        function()
        hardware.synchronize()
        seconds.append(time.perf_counter() - started_at)
    return sorted(seconds[2:])[2]


def measure_bandwidth(hardware: Hardware) -> float:
    """Return the bytes per second that a large copy reads and writes."""
    source = torch.rand(2**28 if hardware.is_gpu else 2**22, device=hardware.device)
    return 2 * source.nbytes / measure_seconds(partial(source.clone().copy_, source), hardware)


class StepBenchmark:
    """Times are per member and step. An ICVAE-DNN's step is that of its classifier."""

    def __init__(self, model: str, data: TrainingData, hardware: Hardware) -> None:
        self._family, self._hardware = get_family(model), hardware
        self._config = self._family.CONFIG(batch_size=BATCH_SIZE, **CONFIGS[model])
        self._step_count = min(STEP_COUNT, len(data.train.x) // BATCH_SIZE)
        self._data = replace(data, epoch_rows=self._step_count * BATCH_SIZE)

    def create_pack(self, size: int, hardware: Hardware) -> Pack:
        members = [Member(self._config, (0, seed)) for seed in range(size)]
        return self._family.create_pack(members, self._data, hardware)

    @torch.no_grad()
    def measure_pack(self, size: int) -> float:
        pack, epochs = self.create_pack(size, self._hardware), count(2)
        seconds = measure_seconds(lambda: pack.train_epoch(next(epochs)), self._hardware)
        return seconds / size / self._step_count

    @torch.no_grad()
    def count_traffic_bytes(self) -> float:
        """Count on the CPU, because a CUDA graph hides its operations."""
        pack = self.create_pack(1, Hardware("cpu", self._hardware.precision, emulate_gpu=True))
        with TrafficCounter() as counter:
            pack.train_epoch(2)
        return counter.byte_count / self._step_count

    def measure_vmap(self, size: int) -> float:
        device, (row_count, input_count) = self._hardware.device, self._data.train.x.shape
        x = y = as_tensor(self._data.train.x, device).to(self._hardware.dtype)
        if self._family.SUPERVISED:
            sizes = self._config.get_dnn_sizes(input_count, len(self._data.class_names))
            models = [build_network(sizes).to(device) for _ in range(size)]
            y, compute_loss = as_tensor(self._data.train.classes, device), cross_entropy
        else:
            models = [Autoencoder(self._config, self._data, device).model for _ in range(size)]
            compute_loss = _compute_reconstruction_loss
        ensemble = VmapEnsemble(models, compute_loss, self._hardware.dtype)

        def train_epoch() -> None:
            shape = self._step_count, size, BATCH_SIZE
            for indices in torch.randint(row_count, shape, device=device):
                ensemble.train_step(x, y, indices)

        return measure_seconds(train_epoch, self._hardware) / size / self._step_count

    def measure_rows(self, sizes: Sequence[int], vmap_size: int) -> Iterator[list[str]]:
        """Yield each method's name, pack size, microseconds, megabytes and share of bandwidth."""
        bandwidth, byte_count = measure_bandwidth(self._hardware), self.count_traffic_bytes()
        for size in sizes:
            seconds = self.measure_pack(size)
            traffic = f"{byte_count / 1e6:.1f}", f"{byte_count / seconds / bandwidth:.0%}"
            yield ["packs", str(size), f"{seconds * 1e6:.2f}", *traffic]
        if vmap_size:
            seconds = self.measure_vmap(vmap_size)
            yield ["vmap, compiled", str(vmap_size), f"{seconds * 1e6:.2f}", "", ""]


def _compute_reconstruction_loss(logits: Tensor, x: Tensor) -> Tensor:
    return mse_loss(logits.sigmoid(), x.float())
