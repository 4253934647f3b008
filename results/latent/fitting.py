"""Fit the prior of `latent` to stored scans."""

from collections.abc import Sequence
from dataclasses import astuple, fields

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from raysearch.storage.stored_scan import StoredScan
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.latent.inference import Observations
from raysearch.tuning.latent.prior import CurvePrior

INITIAL_PRIOR = CurvePrior(0, 0, 1, 0.2, -3, 1, 0, 1)
"""A prior that owes nothing to any scan: no trend, and a curve as large as the noise."""
IS_POSITIVE = np.array([field.name.endswith(("_std", "_scale")) for field in fields(CurvePrior)])


def fit_prior(scans: Sequence[StoredScan]) -> CurvePrior:
    """Maximise the marginal likelihood of the labelled ones of `scans`, from `INITIAL_PRIOR`.

    Without labels nearly every curve rises smoothly, which would make the prior overconfident.
    """
    observations = [
        Observations.from_values(
            LatentGrid.from_space(scan.space),
            dict(zip(scan.curves, scan.values.to_numpy(), strict=True)),
        )
        for scan in scans
        if scan.metadata.data.labelled
    ]

    def build_prior(offsets: NDArray) -> CurvePrior:
        initial = np.array(astuple(INITIAL_PRIOR))
        return CurvePrior(*np.where(IS_POSITIVE, initial * np.exp(offsets), initial + offsets))

    def compute_loss(offsets: NDArray) -> float:
        prior = build_prior(offsets)
        mixtures = (observed.condition_prior(prior) for observed in observations)
        return -sum(np.logaddexp.reduce([c.log_evidence for c in mixture]) for mixture in mixtures)

    options = {"ftol": 0, "gtol": 0.1, "eps": 1e-5}
    offsets = minimize(
        compute_loss, np.zeros(len(IS_POSITIVE)), method="L-BFGS-B", options=options
    ).x
    return CurvePrior(*np.round(astuple(build_prior(offsets)), 3).tolist())
