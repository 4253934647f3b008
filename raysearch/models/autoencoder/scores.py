"""The ways to turn a reconstruction into an anomaly score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from raysearch.models.base import Tensors
from raysearch.models.gaussian import Whitening

ScoreName = Literal["mse", "mae", "cross_entropy", "whitened"]


class Reconstruction(NamedTuple):
    x: Tensor  # (1, inputs, rows)
    logits: Tensor  # (members, inputs, rows), valid only for a score with `needs_logits`
    residual: Tensor  # (members, inputs, rows)


class ReconstructionScore(ABC):
    bytes_per_input_pair = 0
    """The memory that `fit` needs for one member, divided by the input count squared."""
    needs_logits = False

    def fit(self, residuals: Iterable[Tensor]) -> Tensors:
        """Fit to chunks of normal residuals, and return the parameters, each (members, ...)."""
        return {}

    def load(self, models: Sequence[Tensors], device: str) -> None:
        """Restore the parameters of `fit` from one model per member."""
        return

    @abstractmethod
    def compute_attribution(self, reconstruction: Reconstruction) -> Tensor:
        """Return each input's term (members, inputs, rows). Their mean over inputs is the score."""

    def compute_values(self, reconstruction: Reconstruction) -> Tensor:
        """Return the scores (members, rows)."""
        return self.compute_attribution(reconstruction).mean(1)


class SquaredError(ReconstructionScore):
    def compute_attribution(self, reconstruction: Reconstruction) -> Tensor:
        return reconstruction.residual * reconstruction.residual

    def compute_values(self, reconstruction: Reconstruction) -> Tensor:
        residual = reconstruction.residual
        if residual.stride(1) > 1:  # torch's norm is vectorized only along contiguous elements.
            return super().compute_values(reconstruction)
        return torch.linalg.vector_norm(residual, dim=1).square_().div_(residual.shape[1])


class AbsoluteError(ReconstructionScore):
    def compute_attribution(self, reconstruction: Reconstruction) -> Tensor:
        return reconstruction.residual.abs()


class CrossEntropy(ReconstructionScore):
    needs_logits = True

    def compute_attribution(self, reconstruction: Reconstruction) -> Tensor:
        x, logits, _ = reconstruction
        return torch.nn.functional.softplus(logits).addcmul_(logits, x.clamp(0, 1), value=-1)


class WhitenedError(ReconstructionScore):
    bytes_per_input_pair = 40

    def fit(self, residuals: Iterable[Tensor]) -> Tensors:
        self._whitening = Whitening.fit(residuals)
        return self._whitening._asdict()

    def load(self, models: Sequence[Tensors], device: str) -> None:
        self._whitening = Whitening.from_models(models, device)

    def compute_values(self, reconstruction: Reconstruction) -> Tensor:
        whitened = self._whitening(reconstruction.residual)
        return whitened.mul_(whitened).mean(1)

    def compute_attribution(self, reconstruction: Reconstruction) -> Tensor:
        residual = reconstruction.residual
        return residual * (self._whitening.matrix.mT @ self._whitening(residual))


SCORES: dict[ScoreName, type[ReconstructionScore]] = {
    "mse": SquaredError,
    "mae": AbsoluteError,
    "cross_entropy": CrossEntropy,
    "whitened": WhitenedError,
}
