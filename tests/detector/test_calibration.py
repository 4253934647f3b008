import numpy as np
import pytest

from raysearch.detector.calibration import TailCalibration

DISTRIBUTIONS = {
    "anomaly": np.random.Generator.exponential,
    "classifier": np.random.Generator.normal,
}


@pytest.mark.parametrize(
    ("max_fpr", "classifier_fpr"), [(0.002, 0.0014), (0.01, 0.007), (0.16, 0.014)]
)
def test_branches_divide_the_false_positive_rate(max_fpr, classifier_fpr):
    rng, rates = np.random.default_rng(0), {}
    for branch, sample in DISTRIBUTIONS.items():
        calibration = TailCalibration.fit(branch, sample(rng, size=400_000))
        rates[branch] = (calibration(sample(rng, size=400_000)) > -np.log(max_fpr)).mean()
    expected = {"anomaly": max_fpr - classifier_fpr, "classifier": classifier_fpr}
    assert rates == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("branch", DISTRIBUTIONS)
@pytest.mark.parametrize("scores", [[1], [2] * 50, [0] * 99 + [1], range(1000)])
def test_scores_above_the_normal_ones_stay_finite_and_ordered(branch, scores):
    calibration = TailCalibration.fit(branch, np.array(scores, float))
    calibration = TailCalibration.model_validate_json(calibration.model_dump_json())
    levels = calibration(max(scores) + np.array([0, 1, 10, 1e6]))
    assert np.isfinite(levels).all()
    assert (np.diff(levels) > 0).all()
