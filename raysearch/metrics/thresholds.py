"""AUC and the best threshold of many score vectors at once, on the scores' device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ThresholdMethod = Literal["best", "sensitive", "z-grid", "zero", "max-fpr"]


@dataclass(frozen=True)
class ThresholdPolicy:
    """How to select a threshold. A row is an alert when its score is above the threshold.

    The `method` gives the candidates. `best` allows any; `z-grid` allows (-4, 4) standard
    deviations of the normal rows' scores, in steps of 0.01; `zero` is for log-odds. Among those
    within `max_fpr`, the best by `metric` is selected. `max-fpr` selects the lowest threshold
    within `max_fpr`, and so needs no attack rows. `sensitive` selects the lowest one whose error,
    1 - `metric`, is at most twice the best one's, which detects more unseen attack types.
    """

    method: ThresholdMethod = "best"
    max_fpr: float | None = None
    metric: Literal["mcc", "tpr"] = "mcc"


class ThresholdMetrics(NamedTuple):
    """Each field has one value per score vector."""

    auc: Tensor
    mcc: Tensor
    tpr: Tensor
    fpr: Tensor
    threshold: Tensor


class BinaryLabels(NamedTuple):
    """Weighted labels on a device. Indices replace a mask, whose use would synchronize."""

    attack_weight: Tensor  # (rows,), zero for normal rows
    normal_weight: Tensor  # (rows,), zero for attack rows
    normal_indices: Tensor

    @classmethod
    def from_arrays(cls, is_attack: NDArray, weight: NDArray | None, device: str = "cpu") -> Self:
        weight = np.ones(len(is_attack)) if weight is None else weight.astype(float)
        arrays = weight * is_attack, weight * ~is_attack, np.flatnonzero(~is_attack)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))


def select_thresholds(
    scores: Tensor, labels: BinaryLabels, policy: ThresholdPolicy
) -> ThresholdMetrics:
    """Evaluate `scores` (vectors, rows) against `labels`, without synchronizing with the host."""
    sorted_scores, order = _sort_scores(scores)
    # Cut k predicts the k lowest scores as normal. The tensors below are (vectors, rows + 1).
    fn = _compute_prefix_sums(labels.attack_weight[order])
    tn = _compute_prefix_sums(labels.normal_weight[order])
    # No threshold can cut between two equal scores.
    is_valid = torch.ones_like(fn, dtype=torch.bool)
    torch.lt(sorted_scores[:, :-1], sorted_scores[:, 1:], out=is_valid[:, 1:-1])
    auc = _compute_auc(fn, tn, is_valid)

    positives, negatives = fn[:, -1:], tn[:, -1:]
    candidates = _get_candidates(scores, labels, policy.method)
    if candidates is not None:
        cuts = torch.searchsorted(sorted_scores, candidates, right=True)
        fn, tn, is_valid = fn.gather(1, cuts), tn.gather(1, cuts), is_valid.gather(1, cuts)
    tpr, fpr = 1 - fn / positives, 1 - tn / negatives
    variances = positives * negatives * (fn + tn) * (positives + negatives - fn - tn)
    mcc = ((positives * tn - negatives * fn) * variances.rsqrt_()).nan_to_num_(0, 0, 0)

    # A tie in TPR goes to the lower FPR.
    objective = tpr - 1e-9 * fpr if policy.metric == "tpr" else mcc
    if policy.method == "max-fpr":
        objective = fpr
    if policy.max_fpr is not None:
        # If no candidate is within `max_fpr`, the one with the lowest FPR is selected.
        objective = torch.where(fpr <= policy.max_fpr + 1e-12, objective, -2 - fpr)
    objective = torch.where(is_valid, objective, -torch.inf)
    if policy.method == "sensitive":  # `argmax` returns the first of equal values.
        objective = torch.minimum(objective, 2 * objective.amax(1, keepdim=True) - 1)
    best = objective.argmax(1, keepdim=True)
    threshold = (
        _compute_midpoint(sorted_scores, best) if candidates is None else candidates.gather(1, best)
    )
    mcc, tpr, fpr = (metric.gather(1, best)[:, 0] for metric in (mcc, tpr, fpr))
    return ThresholdMetrics(auc, mcc, tpr, fpr, threshold[:, 0].double())


def _sort_scores(scores: Tensor) -> tuple[Tensor, Tensor]:
    if not scores.is_cpu:
        return scores.sort(1)
    order = torch.from_numpy(np.argsort(scores.numpy()))  # Vectorized, unlike torch's CPU sort.
    return scores.gather(1, order), order


def _compute_prefix_sums(weights: Tensor) -> Tensor:
    return torch.nn.functional.pad(weights.cumsum_(1), (1, 0))


def _compute_auc(fn: Tensor, tn: Tensor, is_valid: Tensor) -> Tensor:
    """Sum the trapezoids between valid cuts, so a tied attack and normal row count as half."""
    fn, tn = ((sums * is_valid).cummax(1).values for sums in (fn, tn))
    return torch.trapezoid(tn, fn) / (fn[:, -1] * tn[:, -1])


def _get_candidates(scores: Tensor, labels: BinaryLabels, method: ThresholdMethod) -> Tensor | None:
    """Return the thresholds (vectors, candidates) that `method` allows, or None for any."""
    if method == "zero":
        return scores.new_zeros(len(scores), 1)
    if method == "z-grid":
        std, mean = torch.std_mean(scores[:, labels.normal_indices], 1, correction=0, keepdim=True)
        return mean + std * torch.arange(-399, 400, device=scores.device) / 100
    return None


def _compute_midpoint(sorted_scores: Tensor, cut: Tensor) -> Tensor:
    """Return the threshold midway between the scores on both sides of `cut`."""
    below = sorted_scores.gather(1, (cut - 1).clamp(min=0))
    above = sorted_scores.gather(1, cut.clamp(max=sorted_scores.shape[1] - 1))
    midpoint = below + (above - below) / 2
    # Adjacent floats have no representable midpoint.
    midpoint = torch.where(midpoint < above, midpoint, below)
    return torch.where(cut == 0, below - 1 - below.abs(), midpoint)
