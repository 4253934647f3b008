import math

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from raysearch.tuning.finalists import select_finalists
from raysearch.tuning.samplers.gaussian_process import GaussianProcess, Kernel
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.trial import Trial

SPACE = load_space({"epochs": 1, "parameters": {"latent": {"low": 1, "high": 31, "log": False}}})


def create_trials(values, role="explore", first_number=0):
    """`values` holds (latent size, MCC)."""
    trials = []
    for number, (size, value) in enumerate(values, first_number):
        trials.append(Trial(number, SPACE.build_config({"latent": size}), number, 1, 1, role))
        trials[-1].extend_curve({"epoch": [1], "auc": [0.9], "mcc": [value]})
    return trials


def select_sizes(trials):
    return [config.latent for config in select_finalists(trials, SPACE)]


def test_posterior_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x, y, noise, new = rng.random((30, 3)), rng.normal(size=30), rng.random(30), rng.random((8, 3))
    kernel = 1.5 * kernels.RBF(1.4) + 0.1 * kernels.RBF(0.4)
    expected = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(x, y)
    process = GaussianProcess([Kernel(1.5, 1.4), Kernel(0.1, 0.4)], x, y, noise)
    (mean, factor), posterior = process.predict(new), expected.predict(new, return_cov=True)
    np.testing.assert_allclose(mean, posterior[0], atol=1e-7)
    np.testing.assert_allclose(factor @ factor.T, posterior[1], atol=1e-7)
    np.testing.assert_allclose(process.fitted_means, expected.predict(x), atol=1e-7)
    deviance = process.mahalanobis_square + process.log_determinant + 30 * math.log(2 * math.pi)
    assert -deviance / 2 == pytest.approx(expected.log_marginal_likelihood_value_)


def test_outlying_seed_among_weak_neighbours_is_no_finalist():
    rng = np.random.default_rng(0)
    values = {size: 0.5 + size / 200 + rng.normal(0, 0.03) for size in range(1, 32)}
    values[4] = max(values.values()) + 0.01
    assert min(select_sizes(create_trials(values.items()))) > 24


def test_narrow_peak_without_noise_is_the_first_finalist():
    values = [(size, 0.5 + 0.3 * math.exp(-(((size - 9) / 4) ** 2))) for size in range(1, 32, 2)]
    assert select_sizes(create_trials(values))[0] == 9


def test_begun_confirmation_stays_a_finalist_until_exploration_is_extended():
    trials = create_trials([(size, size / 40) for size in range(1, 32)])
    trials += create_trials([(2, 0.05)], "confirm", len(trials))
    assert select_sizes(trials) == [2, 31, 30]
    trials += create_trials([(1, 1 / 40)], "explore", len(trials))
    assert select_sizes(trials) == [31, 30, 29]
