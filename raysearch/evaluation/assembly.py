"""Assemble selected members into a detector: its score scale and its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from raysearch.detector.calibration import TailCalibration
from raysearch.detector.detector import Detector
from raysearch.detector.ensemble import compute_branch_scores
from raysearch.evaluation.ensemble_selection import Ensemble, standardise_members
from raysearch.evaluation.members import ValidationRows
from raysearch.metrics.binary import Metrics
from raysearch.problem import ALL_ROWS, Problem


@dataclass(frozen=True, eq=False)
class ValidatedDetector:
    """A detector, and its scores of the validation rows on which its threshold was selected."""

    detector: Detector
    score: NDArray[np.float64]
    rows: ValidationRows

    def compute_validation_metrics(self) -> Metrics:
        return self.rows.compute_metrics(self.score, self.detector.threshold)


def assemble_detector(ensembles: Sequence[Ensemble], rows: ValidationRows) -> ValidatedDetector:
    """Combine one ensemble per branch. No member may have trained on `rows`."""
    groups = {g: s for e in ensembles for g, s in standardise_members(e, rows).items()}
    branches, calibrations = compute_branch_scores(groups), {}
    if len(branches) > 1:
        calibrations = {b: TailCalibration.fit(b, s[~rows.is_attack]) for b, s in branches.items()}
        branches = {branch: calibrations[branch](score) for branch, score in branches.items()}
    score = np.max([*branches.values()], 0)
    threshold = rows.select_threshold(score)
    if calibrations:
        # The classifier detects known attacks at a threshold that leaves the anomaly branch no
        # false positives. That branch never trained on them, so they stand in for unseen ones.
        threshold = min(threshold, rows.select_threshold(branches["anomaly"]))
        threshold = max(threshold, rows.select_threshold(score, method="max-fpr"))
    dataset = rows.problem.dataset
    data_fields = dataset.schema, dataset.train_classes, dataset.generated
    normal_scores = np.sort(score[~rows.is_attack])
    detector = Detector(list(groups), threshold, normal_scores, *data_fields, calibrations)
    if any(member.is_refit for ensemble in ensembles for member in ensemble):
        detector = _enforce_max_fpr(detector, rows.problem)
    return ValidatedDetector(detector, score, rows)


def _enforce_max_fpr(detector: Detector, problem: Problem) -> Detector:
    """A refit's scores may exceed the folds' scores, so apply `max_fpr` to both."""
    dataset, rows = problem.dataset, problem.get_split(ALL_ROWS).validation
    scores = detector.score_table(dataset.table, rows[dataset.row_type[rows] == 0]).score
    levels, threshold = np.linspace(0, 1, len(detector.normal_scores)), detector.threshold
    normal = np.maximum(detector.normal_scores, np.quantile(scores, levels, method="higher"))
    policy = problem.evaluation_config.policy
    if policy.max_fpr and policy.method != "zero":
        threshold = max(threshold, float(np.quantile(scores, 1 - policy.max_fpr, method="higher")))
    return replace(detector, threshold=threshold, normal_scores=normal)
