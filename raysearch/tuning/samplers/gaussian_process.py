"""Gaussian process regression with a squared exponential kernel, for standardised targets."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from threadpoolctl import ThreadpoolController

JITTER = 1e-8


class Kernel(NamedTuple):
    variance: float
    length_scale: float

    def compute_covariance(self, left: NDArray, right: NDArray) -> NDArray:
        """(m, features), (n, features) -> (m, n)."""
        left, right = left / self.length_scale, right / self.length_scale
        exponent = left @ right.T
        exponent += np.log(self.variance) - np.square(left).sum(1, keepdims=True) / 2
        exponent -= np.square(right).sum(1) / 2
        return np.exp(exponent, out=exponent)


class GaussianProcess:
    """The posterior under the sum of `kernels`. `noise` is the variance of each of `targets`."""

    def __init__(
        self, kernels: Sequence[Kernel], features: NDArray, targets: NDArray, noise: NDArray
    ) -> None:
        self._kernels, self._features = kernels, features
        with _use_one_thread():
            covariance = self._compute_covariance(features, features)
            covariance[np.diag_indices_from(covariance)] += noise
            # LAPACK works in place on the transpose, which is the same matrix in its memory order.
            self._factor = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
            self._weights = cho_solve((self._factor, True), targets, check_finite=False)
        self.fitted_means = targets - noise * self._weights
        """The posterior mean at each of `features`."""
        self.mahalanobis_square = float(targets @ self._weights)
        self.log_determinant = 2 * float(np.log(self._factor.diagonal()).sum())
        """With `mahalanobis_square`, the terms of the marginal likelihood."""

    def predict(self, candidates: NDArray) -> tuple[NDArray, NDArray]:
        """Return the mean (candidates,) and the lower Cholesky factor of the covariance."""
        with _use_one_thread():
            cross = self._compute_covariance(candidates, self._features)
            projected = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
            covariance = self._compute_covariance(candidates, candidates) - projected.T @ projected
            covariance[np.diag_indices_from(covariance)] += JITTER
            return cross @ self._weights, np.linalg.cholesky(covariance)

    def _compute_covariance(self, left: NDArray, right: NDArray) -> NDArray:
        return reduce(iadd, (kernel.compute_covariance(left, right) for kernel in self._kernels))


def standardise(values: NDArray) -> NDArray:
    return (values - values.mean()) / (values.std() or 1)


def _use_one_thread() -> AbstractContextManager:
    """The workers occupy the other cores, where more BLAS threads would wait for each other."""
    return _get_thread_controller().limit(limits=1)


_get_thread_controller = cache(ThreadpoolController)
