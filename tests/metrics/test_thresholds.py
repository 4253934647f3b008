import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from raysearch.metrics.thresholds import BinaryLabels, ThresholdPolicy, select_thresholds


@st.composite
def generate_case(draw):
    """Scores with few distinct values, so that most are tied."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    row_count, level_count = draw(st.integers(2, 40)), draw(st.sampled_from([1, 2, 5, 1000]))
    is_attack = rng.permutation(np.arange(row_count) < draw(st.integers(1, row_count - 1)))
    scores = (
        rng.integers(level_count, size=(2, row_count)) + is_attack * (level_count // 3)
    ).astype(np.float32)
    weight = rng.uniform(0.1, 3, row_count) if draw(st.booleans()) else np.ones(row_count)
    return scores, is_attack, weight


def evaluate_case(case, policy):
    labels = BinaryLabels.from_arrays(*case[1:])
    result = select_thresholds(torch.from_numpy(case[0]), labels, policy)
    return [{n: v[i].item() for n, v in result._asdict().items()} for i in range(len(case[0]))]


def compute_reference_metrics(threshold, score, is_attack, weight):
    is_alert = score > threshold
    tn, fp, fn, tp = metrics.confusion_matrix(is_attack, is_alert, sample_weight=weight).ravel()
    mcc = (
        metrics.matthews_corrcoef(is_attack, is_alert, sample_weight=weight)
        if 0 < is_alert.mean() < 1
        else 0
    )
    return {"mcc": mcc, "tpr": tp / (tp + fn), "fpr": fp / (fp + tn)}


quick_settings = settings(max_examples=25, derandomize=True, deadline=None)


@quick_settings
@given(generate_case())
def test_auc_matches_scikit_learn_with_ties(case):
    scores, is_attack, weight = case
    for score, actual in zip(scores, evaluate_case(case, ThresholdPolicy()), strict=True):
        assert actual["auc"] == pytest.approx(
            metrics.roc_auc_score(is_attack, score, sample_weight=weight)
        )


@quick_settings
@given(generate_case(), st.sampled_from([None, 0.05, 0.3]), st.sampled_from(["mcc", "tpr"]))
def test_threshold_is_best_within_max_fpr_and_reproduces_its_metrics(case, max_fpr, metric):
    (score, _), is_attack, weight = case
    actual = evaluate_case(case, ThresholdPolicy("best", max_fpr, metric))[0]
    candidates = [
        compute_reference_metrics(threshold, score, is_attack, weight)
        for threshold in [-1, *set(score)]
    ]
    best = max(
        candidate[metric] for candidate in candidates if candidate["fpr"] <= (max_fpr or 1) + 1e-9
    )
    assert actual[metric] == pytest.approx(best, abs=1e-6)
    for name, value in compute_reference_metrics(
        actual["threshold"], score, is_attack, weight
    ).items():
        assert actual[name] == pytest.approx(value, abs=1e-6)


def test_z_grid_matches_songs_definition():
    rng = np.random.default_rng(0)
    is_attack = np.arange(400) < 150
    score = (rng.normal(size=400) + 2.5 * is_attack).astype(np.float32)
    z = (score - score[~is_attack].mean()) / score[~is_attack].std()
    alerts = np.unique([z > step / 100 for step in range(-399, 400)], axis=0)
    best = max(metrics.matthews_corrcoef(is_attack, is_alert) for is_alert in alerts)
    actual = evaluate_case((score[None], is_attack, np.ones(400)), ThresholdPolicy("z-grid"))[0]
    assert actual["mcc"] == pytest.approx(best)


def test_only_the_z_grid_misses_a_threshold_beyond_four_deviations():
    score = np.array([[*[0] * 99, 1, 2, 2]], np.float32)
    case = (score, np.arange(102) >= 100, np.ones(102))
    assert evaluate_case(case, ThresholdPolicy("z-grid"))[0]["fpr"] == pytest.approx(0.01)
    assert evaluate_case(case, ThresholdPolicy("best"))[0]["mcc"] == pytest.approx(1)


def test_max_fpr_threshold_is_quantile_of_normal_scores():
    case = (np.r_[np.arange(100), 0][None].astype(np.float32), np.arange(101) == 100, np.ones(101))
    assert evaluate_case(case, ThresholdPolicy("max-fpr", 0.05))[0]["threshold"] == 94.5


@quick_settings
@given(generate_case(), st.sampled_from([None, 0.3]))
def test_sensitive_threshold_is_lowest_within_twice_the_best_error(case, max_fpr):
    (score, _), is_attack, weight = case
    rows = [compute_reference_metrics(t, score, is_attack, weight) for t in [-1, *np.unique(score)]]
    rows = [row for row in rows if row["fpr"] <= (max_fpr or 1) + 1e-9]
    best_error = min(1 - row["mcc"] for row in rows)
    expected = next(row for row in rows if 1 - row["mcc"] <= 2 * best_error + 1e-12)
    actual = evaluate_case(case, ThresholdPolicy("sensitive", max_fpr))[0]
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)
