import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from raysearch.tuning.latent.dimension_estimators import estimate_dimensions
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.latent.posterior import LatentPosterior
from raysearch.tuning.latent.prior import DEFAULT_PRIOR, LOG_NOISE, LOG_RATIO
from raysearch.tuning.space_loader import load_space


def build_grid(**parameters):
    return LatentGrid.from_space(load_space({"parameters": {"depth": 3, **parameters}}))


CLASSIFIER_GRID = LatentGrid.from_space(
    load_space("icvae-dnn-latent").resolve_auto_values(1000, 64)
)


def condition_directly(grid, indices, values):
    """Textbook Gaussian process regression on every trial, for each kernel and pair of scales."""
    log_weights, means, covariances, level_variance = [], [], [], 100
    log_priors = DEFAULT_PRIOR.compute_log_weights(
        np.median([values[indices == i].mean() for i in set(indices)])
    )
    for component in DEFAULT_PRIOR.iter_components(grid):
        shape, kernel, noise_factors = component.mean, component.covariance, component.noise_factors
        for log_prior, noise, ratio in zip(
            log_priors, *np.exp([LOG_NOISE, LOG_RATIO]), strict=True
        ):
            mean, covariance = noise * ratio * shape, (noise * ratio) ** 2 * kernel + level_variance
            observed = covariance[np.ix_(indices, indices)] + noise**2 * np.diag(
                noise_factors[indices]
            )
            gain = np.linalg.solve(observed, covariance[indices]).T
            factor = stats.Covariance.from_cholesky(np.linalg.cholesky(observed))
            log_weights += [
                log_prior + stats.multivariate_normal.logpdf(values, mean[indices], factor)
            ]
            means.append(mean + gain @ (values - mean[indices]))
            covariances.append(covariance - gain @ covariance[indices])
    weights = np.exp(log_weights - np.max(log_weights))
    spread = np.cov(np.transpose(means), aweights=weights, ddof=0)
    return np.average(means, 0, weights), np.average(covariances, 0, weights) + spread


@pytest.mark.parametrize("seed", range(4))
def test_posterior_matches_direct_gaussian_process_regression(seed):
    grid = (
        CLASSIFIER_GRID if seed % 2 else build_grid(width=[8, 16], noise=[0, 0.1], latent=[1, 3, 7])
    )
    rng = np.random.default_rng(seed)
    indices = np.sort(rng.integers(len(grid.configs), size=9))
    values = 0.6 + 0.1 * grid.positions[indices] + rng.normal(0, 0.02, 9)
    posterior = LatentPosterior.fit(grid, {grid.configs[i]: values[indices == i] for i in indices})
    mean, covariance = condition_directly(grid, indices, values)
    np.testing.assert_allclose(posterior.mean, mean, rtol=0.01, atol=2e-4)
    np.testing.assert_allclose(posterior.covariance, covariance, rtol=0.02, atol=5e-6)


def test_collapse_of_a_small_classifier_is_not_taken_for_noise_at_other_sizes():
    grid = CLASSIFIER_GRID
    values = {1: [0], 2: [0, 0.97], 3: [0.85], 5: [0.972, 0.968], 15: [0.975], 63: [0.973, 0.977]}
    posterior = LatentPosterior.fit(
        grid, {c: values[c.latent] for c in grid.configs if c.latent in values}
    )
    assert posterior.estimate_regret(best := posterior.rank_configs(grid.configs)[0]) < 0.01
    assert best.latent >= 5
    assert min(posterior.find_ties(best)) > 1


def test_interval_of_a_full_scan_covers_the_true_means():
    grid, rng = build_grid(latent={"low": 1, "high": 31}), np.random.default_rng(0)
    true_means = 0.9 - 0.3 / np.arange(1, 32)
    values = rng.normal(true_means[:, None], 0.02, (31, 10))
    posterior = LatentPosterior.fit(grid, dict(zip(grid.configs, values, strict=True)))
    assert (np.abs(posterior.mean - true_means) < 2 * posterior.std).mean() > 0.85
    assert posterior.std[1:].max() < 0.01
    assert posterior.noise_variances**0.5 == pytest.approx(0.02, rel=0.2)


def test_trials_of_one_width_inform_another_more_than_another_scaling():
    grid = build_grid(width=[32, 64], scaling=["log", "quantile"], latent=[1, 3, 7, 15])
    trained, *others = grid.structures
    values = dict(zip(trained.configs.values(), [[0.3], [0.8], [0.6], [0.4]], strict=True))
    posterior = LatentPosterior.fit(grid, values)
    stds = {
        (s.configs[3].width, s.configs[3].scaling): posterior.std[grid.indices[s.configs[3]]]
        for s in others
    }
    assert stds[64, "log"] < 0.5 * stds[32, "quantile"]
    assert all(posterior.rank_configs(s.configs.values())[0].latent in (3, 7) for s in others)


@pytest.mark.parametrize("value", [-1, 0, 1])
def test_identical_values_tie_at_every_size(value):
    grid = build_grid(latent=[1, 3, 7, 15])
    posterior = LatentPosterior.fit(grid, {config: [value] * 2 for config in grid.configs})
    assert posterior.mean == pytest.approx([value] * 4, abs=1e-3)
    assert posterior.find_ties(grid.configs[0]) == [1, 3, 7, 15]


@pytest.mark.parametrize("shape", [(300, 12), (40, 90)])
def test_dimension_estimators_match_scikit_learn(shape):
    x = 100 + np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 0.01, shape[1])
    first, second = NearestNeighbors(n_neighbors=2).fit(x).kneighbors()[0].T
    estimates = estimate_dimensions(x)
    assert estimates["pca"] == PCA(0.95, svd_solver="full").fit(x).n_components_
    assert estimates["two_nn"] == round(np.log(2) / np.median(np.log(second / first)))


def test_dimension_estimators_recover_a_known_dimension():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 4)) @ np.linalg.qr(rng.normal(size=(25, 4)))[0].T
    assert estimate_dimensions(x) == {"pca": 4, "two_nn": 4, "square_root": 6}
