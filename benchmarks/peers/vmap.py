"""Many networks of one shape, trained with `torch.func.vmap` under `torch.compile`."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap


class VmapEnsemble:
    """Each model has its own batches. `compute_loss` takes one model's outputs and targets."""

    def __init__(
        self,
        models: Sequence[nn.Module],
        compute_loss: Callable[[Tensor, Tensor], Tensor],
        dtype: torch.dtype,
    ) -> None:
        self._parameters, _ = stack_module_state(list(models))
        self._optimizer = torch.optim.Adam(self._parameters.values(), fused=True)

        def compute_model_loss(parameters: dict, x: Tensor, target: Tensor) -> Tensor:
            cast = {name: tensor.to(dtype) for name, tensor in parameters.items()}
            return compute_loss(functional_call(models[0], cast, (x,)).float(), target)

        def compute_total_loss(parameters: dict, x: Tensor, y: Tensor, indices: Tensor) -> Tensor:
            return vmap(compute_model_loss)(parameters, x[indices], y[indices]).sum()

        self._compute_total_loss = torch.compile(compute_total_loss, dynamic=False)

    def train_step(self, x: Tensor, y: Tensor, indices: Tensor) -> None:
        """`indices` is (models, rows)."""
        self._optimizer.zero_grad()
        self._compute_total_loss(self._parameters, x, y, indices).backward()
        self._optimizer.step()
