"""The independence sampler, against quadrature; and the posteriors that it must leave to NUTS."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import sample
from scipy import stats

import bayesirl as birl
from bayesirl.inference import Target
from bayesirl.inference.mcmc import independence
from bayesirl.inference.mcmc.proposal import Proposal
from bayesirl.inference.nearby import Nearby

MDP = oracles.random_mdp(3, discount=0.7)
FEATURES = np.random.default_rng(0).normal(size=(6, 2))
AGENTS = {"temperature": birl.SoftOptimal(1), "rationality": birl.Boltzmann(1)}
DEMOS = birl.simulate(MDP, FEATURES @ [1, -0.5], birl.SoftOptimal(), episodes=12, steps=5, seed=0)


def linear(agent="temperature", mdp=MDP):
    reward = birl.LinearReward(FEATURES, dist.Normal(0, 1))
    return birl.Model(mdp, reward, birl.Choices(DEMOS, AGENTS[agent]))


def by_episode(weights, agent="temperature", mdp=MDP):
    reward = weights @ FEATURES.T
    return oracles.episode_log_likelihoods(mdp, DEMOS, reward[..., None], reward, **{agent: 1})


def assert_matches_quadrature(idata, *case):
    def log_density(weights):
        return by_episode(weights, *case).sum(axis=0) - (weights**2).sum(axis=1) / 2

    expected = oracles.quadrature(log_density, *[np.linspace(-4, 4, 90)] * 2)
    oracles.assert_moments(idata["posterior"]["weights"], *expected)


@pytest.mark.parametrize(
    "case", [("temperature",), ("rationality",), ("temperature", MDP.replace(horizon=6))]
)
def test_the_draws_and_their_likelihoods_match_the_oracle(case):
    idata = sample(linear(*case), draws=4000)
    assert idata.attrs["method"] == "independence"
    assert_matches_quadrature(idata, *case)
    weights = idata["posterior"]["weights"].values[1, :200]
    assert_allclose(idata["log_likelihood"]["choices"][1, :200], by_episode(weights, *case).T)


def test_the_chain_corrects_a_poor_proposal():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 2, 50_001)
    weights = stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 2)
    held, _ = independence._metropolis(weights, rng.random(50_000))
    oracles.assert_moments(x[held].reshape(2, -1), 0, 1)


def test_accepting_every_proposal_is_caught(monkeypatch):
    monkeypatch.setattr(independence, "_metropolis", lambda _, u: (np.arange(len(u)) + 1, u))
    with pytest.raises(AssertionError, match=r"\('(mean|sd)'"):
        assert_matches_quadrature(sample(linear(), "independence", draws=4000))


@pytest.mark.parametrize("agent", AGENTS)
def test_points_too_far_for_the_chord_are_solved_exactly(agent):
    mdp = birl.MDP(MDP.to_dense(), discount=0.97, available=MDP.available, terminal=MDP.terminal)
    nearby = Nearby(Target(linear(agent, mdp)), np.array([-3.0, 3.0]), 32, ())
    weights = np.random.default_rng(0).normal(0, 10, (32, 2))
    expected = by_episode(weights, agent, mdp).sum(axis=0) + stats.norm.logpdf(weights).sum(axis=1)
    assert nearby.together
    assert_allclose(nearby(weights, 5, 30, nearby.program).log_density, expected[:30], rtol=1e-10)


@pytest.mark.parametrize("axis", [None, np.array([0.0, 6, 12])])
def test_the_proposal_has_the_density_that_it_claims(axis):
    rng, root = np.random.default_rng(0), np.array([[2, 0, 0], [1, 1, 0], [0, 0.5, 0.1]])
    proposal = Proposal(6 * np.arange(3.0), root, 0.3, axis)
    white = proposal.white(rng.normal(size=(100_000, 3)), rng.random((100_000, 2)))
    points = proposal.place(white)[0]
    other = stats.multivariate_t(proposal.centre, 0.5 * root @ root.T, df=9).logpdf(points)
    assert np.exp(other - proposal.log_density(points)).mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("method", ["independence", "policywalk"])
def test_a_cone_has_the_priors_length(method):
    episodes = np.random.default_rng(0).normal(size=(400, 9))
    ranks = stats.rankdata(episodes[:, 0] + 0.3 * episodes[:, 8])
    evidence = birl.RWSDMatch(episodes[:, :8], ranks)
    idata = sample(
        birl.Model(None, birl.LinearReward(None, dist.Normal(0, np.ones(8))), evidence), method
    )
    length = np.linalg.norm(idata["posterior"]["weights"].values, axis=2)
    oracles.assert_moments(length, stats.chi(8).mean(), stats.chi(8).std())


def long_tail():
    numpyro.sample("narrow", dist.Normal(0, 1).expand([8]))
    numpyro.sample("x", dist.StudentT(2))


def banana():
    numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal(0, 1)) ** 2, 0.5))


@pytest.mark.parametrize("model", [long_tail, banana])
def test_a_posterior_far_from_a_gaussian_is_refused(model):
    with pytest.raises(ValueError, match="does not suit"):
        sample(model, "independence")


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.slow
def test_the_default_passes_calibration_where_it_proposes_independently():
    assert birl.calibrate(linear(), simulations=150).attrs["passed"]


class ByCallback(birl.Choices):
    """Its own code has no batched form."""

    def log_terms(self, scene):
        terms = super().log_terms(scene)
        shape = jax.ShapeDtypeStruct((), np.float32)
        constant = jax.lax.stop_gradient(terms.sum()).astype(np.float32)
        return terms + jax.pure_callback(np.zeros_like, shape, constant)


def test_evidence_that_cannot_be_batched_is_evaluated_in_turn():
    model = linear().with_data({"choices": ByCallback(DEMOS, AGENTS["temperature"])})
    idata = sample(model)
    assert idata.attrs["method"] == "independence"
    assert_matches_quadrature(idata)
