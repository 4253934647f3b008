"""Train a pack for one epoch: the interface between a model family and a back end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from raysearch.engine.cutoff import CUTOFF
from raysearch.engine.kernels.cuda_graph import capture_cuda_graph
from raysearch.engine.stacked_mlp import StackedMLP


class EpochTrainer(Protocol):
    def train_epoch(self, indices: Tensor) -> None:
        """Take one optimizer step per batch of `indices` (seeds, rows), updating in place."""


class MiniBatch(NamedTuple):
    x: Tensor  # (groups, inputs, rows), in training precision
    indices: Tensor  # (groups, rows)


class StepwiseTrainer:
    """Calls `train_step` with each mini-batch of `x` (rows, inputs), loaded into fixed buffers.

    `seed_indices` gives each group of members its row of `train_epoch`'s indices. The buffers suit
    `network`. On a GPU, each step is one CUDA graph.
    """

    def __init__(
        self,
        x: Tensor,
        seed_indices: Sequence[int],
        batch_size: int,
        network: StackedMLP,
        train_step: Callable[[MiniBatch], None],
    ) -> None:
        hardware = network.hardware
        self._seed_indices = torch.tensor(seed_indices, device=hardware.device)
        self._batch_size, self._hardware = batch_size, hardware
        self._steps: dict[torch.Size, tuple[Tensor, Callable[[], None]]] = {}
        # For batched matmuls on a CPU, each seed's rows are loaded once, as they are transposed.
        self._loads_by_group = hardware.is_gpu or network.is_tiled
        self._x, self._train_step = x.to(hardware.dtype) if hardware.is_gpu else x, train_step

    def train_epoch(self, indices: Tensor) -> None:
        if self._loads_by_group:
            indices = indices.index_select(0, self._seed_indices)
        for batch in indices.split(self._batch_size, 1):
            if batch.shape not in self._steps:
                index_buffer = batch.new_empty(batch.shape)
                self._steps[batch.shape] = index_buffer, self._build_step(index_buffer)
            index_buffer, run_step = self._steps[batch.shape]
            index_buffer.copy_(batch)
            run_step()
            if (cutoff := CUTOFF.get()) and cutoff.check_after_step():
                return

    def _build_step(self, indices: Tensor) -> Callable[[], None]:
        """The buffer `indices` is (groups, rows) or (seeds, rows)."""
        # `run_step` must not capture `self`: the cycle would keep `x` until a full collection.
        x, train_step, seed_indices = self._x, self._train_step, self._seed_indices
        selected = x.new_empty(indices.numel(), x.shape[1])
        cast = selected.to(self._hardware.dtype)
        batch = by_seed = MiniBatch(cast.unflatten(0, indices.shape).mT, indices)
        copies = []
        if not self._loads_by_group:  # The elementwise kernels need contiguous inputs.
            transposed = cast.new_empty(batch.x.shape)
            # torch's CPU copy transposes in cache-sized blocks only between two 2-D matrices.
            copies = [*zip(transposed, batch.x, strict=True)]
            batch = by_seed = MiniBatch(transposed, indices)
        if len(seed_indices) > len(indices):  # Groups with one seed share the loaded rows.
            batch = MiniBatch(*(tensor[seed_indices] for tensor in by_seed))

        def run_step() -> None:
            torch.index_select(x, 0, indices.view(-1), out=selected)
            if cast is not selected:
                cast.copy_(selected)
            for target, source in copies:
                target.copy_(source)
            if batch is not by_seed:
                for source, target in zip(by_seed, batch, strict=True):
                    torch.index_select(source, 0, seed_indices, out=target)
            train_step(batch)

        return capture_cuda_graph(run_step, self._hardware.device)
