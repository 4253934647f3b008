"""The Mahalanobis distance from a Gaussian that is fitted to normal rows or to residuals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from raysearch.engine.batching import iterate_chunks
from raysearch.models.base import Scores, Tensors

RIDGE = 0.01
"""Added to the covariance's diagonal, as a fraction of that diagonal's mean."""
MAX_INPUTS = 1024
"""A fit takes cubic time, so with more inputs a run fits no Gaussian of its own accord."""


class Whitening(NamedTuple):
    """The affine map that gives the fitted rows zero mean and unit covariance."""

    matrix: Tensor  # (members, inputs, inputs)
    offset: Tensor  # (members, inputs, 1)

    @classmethod
    def fit(cls, chunks: Iterable[Tensor]) -> Self:
        """Fit to `chunks` of shape (members, inputs, rows)."""
        row_count, total, products = 0, torch.zeros(()), torch.zeros(())
        for chunk in chunks:
            row_count += chunk.shape[2]
            total = total + chunk.sum(2, keepdim=True)
            products = products + chunk @ chunk.mT
        mean = total.double() / row_count
        covariance = products.double() / row_count - mean @ mean.mT
        variances = covariance.diagonal(dim1=1, dim2=2)
        variances += RIDGE * variances.mean(1, keepdim=True).clamp(min=1e-8)
        # Unlike `cholesky`, this does not raise for the whole pack when one member has diverged.
        factor = torch.linalg.cholesky_ex(covariance).L
        identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device)
        matrix = torch.linalg.solve_triangular(factor, identity, upper=False)
        return cls(matrix.float().contiguous(), -(matrix @ mean).float())

    @classmethod
    def from_models(cls, models: Sequence[Tensors], device: str) -> Self:
        return cls(*(torch.stack([m[name] for m in models]).to(device) for name in cls._fields))

    def __call__(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.offset, self.matrix, x)


def fit_gaussian(normal: Tensor) -> Tensors:
    """Fit a model for `GaussianScorer` to `normal` (rows, inputs)."""
    whitening = Whitening.fit(chunk[:, :, :count] for chunk, count in iterate_chunks(normal))
    return {name: tensor[0] for name, tensor in whitening._asdict().items()}


class GaussianScorer:
    """Scores a row by its squared Mahalanobis distance, divided by the number of inputs."""

    def __init__(self, models: Sequence[Tensors]) -> None:
        self._whitening = Whitening.from_models(models, "cpu")

    def score(self, x: Tensor) -> Scores:
        values = [self._whitening(chunk).square_().mean(1)[:, :n] for chunk, n in iterate_chunks(x)]
        return Scores(torch.cat(values, 1))

    def compute_attribution(self, x: Tensor) -> Tensor:
        matrix, offset = (tensor[0] for tensor in self._whitening)
        whitened = torch.addmm(offset, matrix, x.T)
        deviation = torch.linalg.solve_triangular(matrix, whitened, upper=False)
        return (deviation * (matrix.T @ whitened)).T
