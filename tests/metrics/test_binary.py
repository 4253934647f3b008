import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from raysearch.metrics.binary import compute_metrics
from raysearch.metrics.confusion import (
    ConfusionCounts,
    compute_confusion_matrix,
    compute_multiclass_mcc,
)
from raysearch.metrics.intervals import (
    compute_intervals,
    compute_paired_differences,
    compute_wilson_interval,
)


@pytest.mark.parametrize(
    ("counts", "published"),
    [
        ((10_920, 636, 1913, 9075), (0.887, 0.851, 0.066, 0.778, 0.895)),
        ((10_604, 428, 2229, 9283), (0.882, 0.826, 0.045, 0.774, 0.888)),
    ],
)
def test_counts_of_songs_table_7_give_metrics_of_table_6(counts, published):
    values = ConfusionCounts(*counts).compute_metrics()
    actual = [values[name] for name in ("accuracy", "tpr", "fpr", "mcc", "f1")]
    assert actual == pytest.approx(published, abs=0.001)


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    is_attack = rng.random(200) < 0.3
    score, weight = (rng.normal(size=200) + is_attack).round(1), rng.random(200)
    actual, is_alert = compute_metrics(score, 0.5, is_attack, weight), score > 0.5
    oracles = {
        "mcc": metrics.matthews_corrcoef,
        "accuracy": metrics.accuracy_score,
        "tpr": metrics.recall_score,
        "precision": metrics.precision_score,
        "f1": metrics.f1_score,
    }
    for name, oracle in oracles.items():
        assert actual[name] == pytest.approx(oracle(is_attack, is_alert, sample_weight=weight))
    counts = [actual[name] for name in ("tn", "fp", "fn", "tp")]
    assert counts == metrics.confusion_matrix(is_attack, is_alert).ravel().tolist()

    true, predicted = rng.integers(4, size=(2, 200))
    expected = metrics.matthews_corrcoef(true, predicted, sample_weight=weight)
    assert compute_multiclass_mcc(
        compute_confusion_matrix(true, predicted, 5, weight)
    ) == pytest.approx(expected)


def test_rows_of_one_class_give_no_auc_or_mcc():
    values = compute_metrics(np.arange(4.0), 2.5, np.zeros(4, bool))
    assert (values["auc"], values["mcc"], values["tpr"], values["fpr"]) == (
        None,
        None,
        None,
        0.25,
    )


def test_wilson_interval_matches_scipy():
    expected = stats.binomtest(7, 90).proportion_ci(method="wilson")
    assert compute_wilson_interval(7 / 90, 90) == pytest.approx(tuple(expected), abs=1e-6)


def test_intervals_have_about_95_percent_coverage():
    is_attack, shift = np.arange(400) < 200, 1.5
    true = {"auc": stats.norm.cdf(shift / 2**0.5), "mcc": 2 * stats.norm.cdf(shift / 2) - 1}
    rng, covered = np.random.default_rng(0), dict.fromkeys(true, 0)
    for _ in range(60):
        bounds = compute_intervals(rng.normal(size=400) + shift * is_attack, shift / 2, is_attack)
        for name, value in true.items():
            covered[name] += bounds[name][0] <= value <= bounds[name][1]
    assert all(52 <= count <= 60 for count in covered.values())
    assert bounds["mcc"][1] - bounds["mcc"][0] < 0.2


def test_intervals_contain_the_estimates_of_a_perfect_detector():
    is_attack = np.arange(24) < 6
    intervals = compute_intervals(is_attack * 1.0, 0.5, is_attack)
    assert (intervals["mcc"][1], intervals["tpr"][1], intervals["fpr"][0]) == (1, 1, 0)
    assert intervals["mcc"][0] < 0.9


@pytest.mark.parametrize("attack_count", [1, 2, 5, 60])
def test_intervals_contain_their_estimates_and_are_wide_for_few_attacks(attack_count):
    rng, is_attack = np.random.default_rng(attack_count), np.arange(200) < attack_count
    for shift in (-9, 0, 2, 9):
        score = rng.normal(size=200) + shift * is_attack
        estimates = compute_metrics(score, 4, is_attack)
        intervals = compute_intervals(score, 4, is_attack)
        assert all(low <= estimates[n] <= high for n, (low, high) in intervals.items())
    # A separated sample says no more of AUC than of a rate with no failure in as many trials.
    expected = stats.binomtest(attack_count, attack_count).proportion_ci(method="wilson")
    assert intervals["auc"] == pytest.approx(list(expected), abs=1e-6)


def draw_correlated_outputs(rng, is_attack, shifts):
    """Return (scores, alerts) of two detectors whose unit-variance noise has correlation 0.96."""
    shared = rng.normal(size=len(is_attack)) * 0.96**0.5
    scores = [shared + 0.2 * rng.normal(size=len(shared)) + s * is_attack for s in shifts]
    return [(score, score > shift / 2) for score, shift in zip(scores, shifts, strict=True)]


def test_paired_interval_matches_scipy_bootstrap():
    is_attack = np.arange(3000) < 1200
    first, second = draw_correlated_outputs(np.random.default_rng(0), is_attack, (1.5, 1.3))
    differences = compute_paired_differences(first, second, is_attack)
    oracles = {
        "auc": (0, lambda y, s: stats.mannwhitneyu(s[y], s[~y])[0] / y.sum() / (~y).sum()),
        "mcc": (1, lambda y, alert: np.corrcoef(y, alert)[0, 1]),
    }
    for name, (index, oracle) in oracles.items():

        def subtract(rows, a=first[index], b=second[index], oracle=oracle):
            return oracle(is_attack[rows], a[rows]) - oracle(is_attack[rows], b[rows])

        rows = np.arange(3000)
        expected = stats.bootstrap([rows], subtract, n_resamples=300, method="percentile", rng=0)
        assert differences[name][0] == pytest.approx(subtract(rows))
        assert differences[name][1] == pytest.approx(tuple(expected.confidence_interval), abs=4e-3)


def test_identical_detectors_tie():
    is_attack = np.arange(50) < 20
    output, _ = draw_correlated_outputs(np.random.default_rng(0), is_attack, (2, 2))
    for estimate, (low, high) in compute_paired_differences(output, output, is_attack).values():
        assert estimate == pytest.approx(0)
        assert low < 0 < high
