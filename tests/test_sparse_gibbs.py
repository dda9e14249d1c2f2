"""The sampler for sparse priors, against importance sampling from the prior."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import sample, slow_after, tiny

import bayesirl as birl
from bayesirl.inference.mcmc import collapsed_scales, sparse_gibbs

WORLD = birl.worlds.chain(4, discount=0.8, slip=0.1)
DEMOS = birl.simulate(WORLD, [0, 0.5, 0, 0.7], birl.SoftOptimal(), episodes=8, steps=5, seed=0)
COUNT = 300_000


def horseshoe(rng):
    overall = 0.3 * np.abs(rng.standard_cauchy((COUNT, 1)))
    return overall * rng.standard_cauchy((COUNT, 4)) * rng.normal(size=(COUNT, 4)), overall


def spike_and_slab(rng):
    return rng.normal(size=(COUNT, 4)) * rng.choice([0.05, 2], (COUNT, 4), p=[0.7, 0.3]), None


PRIORS = {
    "horseshoe": (birl.priors.Horseshoe(0.3), horseshoe),
    "spike and slab": (birl.priors.SpikeAndSlab(0.3, slab=2), spike_and_slab),
}


@pytest.fixture(autouse=True)
def _blocks_of_three(monkeypatch):
    monkeypatch.setattr(collapsed_scales, "BLOCK", 3)
    advance = sparse_gibbs._advance.__wrapped__
    monkeypatch.setattr(sparse_gibbs, "_advance", sparse_gibbs.compiled(lambda *a: advance(*a)))


def features(reward):
    """Functions with finite variance, which see the spike, the sign and the tails."""
    return np.concatenate([np.arctan(reward), np.arctan(10 * np.abs(reward))], axis=-1)


def assert_matches_importance_sampling(prior):
    idata = sample(tiny(PRIORS[prior][0], mdp=WORLD, demos=DEMOS), "sparse_gibbs", draws=6000)
    rewards, overall = PRIORS[prior][1](np.random.default_rng(0))
    weights = oracles.state_log_likelihood(WORLD, DEMOS, rewards, temperature=1, sweeps=45)
    draws = idata["posterior"]["reward"].values
    found, wanted = features(draws), features(rewards)
    if overall is not None:
        found = np.dstack([found, np.log(idata["posterior"]["global_scale"].values)])
        wanted = np.hstack([wanted, np.log(overall)])
    oracles.assert_moments(found, *oracles.weighted_moments(wanted, weights), slack=0.01)
    expected = oracles.state_log_likelihood(WORLD, DEMOS, draws[2, :99], temperature=1)
    assert_allclose(idata["log_likelihood"]["choices"][2, :99].sum("episode"), expected)


@pytest.mark.optimised
@pytest.mark.parametrize("prior", slow_after(1, PRIORS))
def test_it_matches_importance_sampling(prior):
    assert_matches_importance_sampling(prior)


@pytest.mark.slow
@pytest.mark.optimised
def test_dropping_the_correction_is_caught(monkeypatch):
    followed = sparse_gibbs._followed
    monkeypatch.setattr(sparse_gibbs, "_followed", lambda *given: (*followed(*given)[:2], np.inf))
    with pytest.raises(AssertionError, match=r"\('(mean|sd)'"):
        assert_matches_importance_sampling("spike and slab")


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.optimised
def test_it_passes_calibration():
    model = tiny(birl.priors.SpikeAndSlab(0.3), mdp=WORLD, demos=DEMOS)
    assert birl.calibrate(model, "sparse_gibbs", simulations=50, draws=297).attrs["passed"]
