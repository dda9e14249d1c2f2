import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import FEW_STEPS, TWO_STATES, tiny, valuewalk
from scipy import stats

import bayesirl as birl


def test_smc_matches_quadrature_for_the_posterior_and_the_evidence():
    def penalised(shape):
        reward = numpyro.sample("r", dist.Uniform(-2, 2).expand(shape))
        numpyro.factor("penalty", -reward[0])
        return reward

    def density(reward):
        return (
            oracles.state_log_likelihood(TWO_STATES, FEW_STEPS, reward, rationality=2)
            - reward[:, 0]
        )

    axis = oracles.quantile_points(stats.uniform(-2, 4), 300)
    idata = birl.fit(tiny(penalised, birl.Boltzmann(2)), "smc", draws=3000)
    oracles.assert_moments(idata["posterior"]["reward"], *oracles.quadrature(density, axis, axis))
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert_allclose(idata.attrs["log_evidence"], np.log(np.exp(density(grid)).mean()), atol=0.08)


@pytest.mark.slow
@pytest.mark.optimised
def test_smc_matches_the_exact_moments_of_the_small_valuewalk_grid(data):
    model, saved = valuewalk(data, 3)
    draws = birl.fit(model, "smc")["posterior"]["reward"]
    oracles.assert_moments(draws, saved["posterior_mean"], saved["posterior_sd"], slack=0.02)


@pytest.mark.slow
@pytest.mark.optimised
def test_smc_weighs_separate_modes():
    def two_wells():
        x = numpyro.sample("x", dist.Normal(1, 2))
        numpyro.sample("seen", dist.Normal(jnp.abs(x), 0.05), obs=2.0)

    share = (birl.fit(two_wells, "smc", draws=4000)["posterior"]["x"] > 0).mean()
    assert_allclose(share, 1 / (1 + np.exp(-1)), atol=0.025)


def test_smc_needs_a_proper_prior():
    with pytest.raises(ValueError, match="needs a proper one"):
        birl.fit(tiny(birl.Flat()), "smc")


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
def test_vi_finds_the_closest_gaussian_and_says_that_it_is_approximate():
    # For a standard Laplace density the closest Gaussian has standard deviation sqrt(pi / 2).
    idata = birl.fit(
        birl.Model(TWO_STATES, birl.StateReward(dist.Laplace(3, 1))), "vi", draws=20_000
    )
    oracles.assert_moments(idata["posterior"]["reward"], 3, np.sqrt(np.pi / 2), slack=0.02)
    assert f"Pareto k is {idata.attrs['pareto_k']:.2f}" in " ".join(birl.summary(idata).notes)


def test_vi_is_exact_for_a_correlated_gaussian():
    covariance = np.array([[4, 1.9], [1.9, 1]])
    prior = dist.MultivariateNormal(np.zeros(2), covariance)
    idata = birl.fit(birl.Model(TWO_STATES, birl.StateReward(prior)), "vi", draws=20_000)
    assert_allclose(np.cov(idata["posterior"]["reward"].values[0].T), covariance, rtol=0.05)
