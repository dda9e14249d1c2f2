"""Every exact sampler against quadrature, for each prior and agent."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from problems import FEW_STEPS, TWO_STATES, sample, slow_after, tiny, valuewalk
from scipy import stats

import bayesirl as birl

SAMPLERS = ["nuts", "policywalk"]


def own_function(shape):
    return 1 + 2 * numpyro.sample("noise", dist.Normal(0, 1).expand(shape))


PRIORS = {
    "uniform": (birl.priors.Uniform(-1, 2), stats.uniform(-1, 3)),
    "beta": (birl.priors.Beta(0.5, 0.5, -2, 2), stats.beta(0.5, 0.5, -2, 4)),
    "gaussian": (birl.priors.Gaussian(0, 2), stats.norm(0, 2)),
    "laplace": (birl.priors.Laplace(0, 1), stats.laplace(0, 1)),
    "gamma": (dist.Gamma(2, 1), stats.gamma(2)),
    "function": (own_function, stats.norm(1, 2)),
}
AGENTS = {
    "boltzmann": (birl.Boltzmann(1.5), {"rationality": 1.5}),
    "soft": (birl.SoftOptimal(0.7), {"temperature": 0.7}),
}


def likelihood(**agent):
    return lambda reward: oracles.state_log_likelihood(TWO_STATES, FEW_STEPS, reward, **agent)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("prior", slow_after(1, PRIORS))
def test_samplers_match_quadrature(prior, agent):
    axis = oracles.quantile_points(PRIORS[prior][1], 300)
    expected = oracles.quadrature(likelihood(**AGENTS[agent][1]), axis, axis)
    for method in SAMPLERS:
        idata = sample(tiny(PRIORS[prior][0], AGENTS[agent][0]), method, draws=3000)
        oracles.assert_moments(idata["posterior"]["reward"], *expected, slack=0.01)


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_a_flat_prior_matches_quadrature(agent, method):
    feature = np.array([[0.0], [1.0]])
    reward = birl.LinearReward(feature, birl.Flat())
    model = birl.Model(TWO_STATES, reward, birl.Choices(FEW_STEPS, AGENTS[agent][0]))
    density = likelihood(**AGENTS[agent][1])
    expected = oracles.quadrature(lambda w: density(w @ feature.T), np.linspace(-20, 20, 4001))
    oracles.assert_moments(sample(model, method, draws=3000)["posterior"]["weights"], *expected)


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("unknown", ["rationality", "temperature", "discount"])
@pytest.mark.slow
def test_an_inferred_setting_matches_quadrature(unknown, method):
    prior, same = dist.Gamma(4, 4), stats.gamma(4, scale=1 / 4)
    if unknown == "discount":
        prior, same = dist.Beta(6, 4), stats.beta(6, 4)
        model = tiny(mdp=TWO_STATES.replace(discount=prior))
    else:
        model = tiny(
            agent=(birl.Boltzmann if unknown == "rationality" else birl.SoftOptimal)(prior)
        )

    def density(points):
        settings = {"temperature": 1.0} if unknown == "discount" else {}
        settings[unknown] = points[:, 2, None, None]
        return likelihood(**settings)(points[:, :2])

    axis = oracles.quantile_points(stats.norm(), 50)
    expected = oracles.quadrature(density, axis, axis, oracles.quantile_points(same, 40))
    posterior = sample(model, method, draws=2000)["posterior"]
    draws = np.dstack([posterior["reward"], posterior[unknown]])
    oracles.assert_moments(draws, *expected, slack=0.03)


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.slow
@pytest.mark.optimised
def test_samplers_match_the_exact_moments_of_the_small_valuewalk_grid(data, method):
    model, saved = valuewalk(data, 3)
    draws = sample(model, method, draws=2500)["posterior"]["reward"]
    oracles.assert_moments(draws, saved["posterior_mean"], saved["posterior_sd"], slack=0.02)


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.slow
def test_state_action_rewards_match_importance_sampling(horizon, method):
    mdp = oracles.random_mdp(1, 4, 2, horizon=horizon, discount=0.6)
    rng, agent = np.random.default_rng(0), birl.Boltzmann(1)
    demos = birl.simulate(mdp, rng.normal(size=(4, 2)), agent, episodes=4, steps=3, seed=0)
    tables = rng.normal(size=(200_000, 4, 2))
    weights = oracles.episode_log_likelihoods(mdp, demos, tables, np.zeros((1, 4)), rationality=1)
    expected = oracles.weighted_moments(tables.reshape(-1, 8), weights.sum(axis=0))
    model = birl.Model(mdp, birl.StateActionReward(dist.Normal(0, 1)), birl.Choices(demos, agent))
    draws = sample(model, method, draws=2000)["posterior"]["reward"]
    oracles.assert_moments(draws, *expected, slack=0.02)


def test_the_grid_walk_samples_the_posterior_on_its_grid():
    idata = sample(tiny(dist.Uniform(-1, 1), birl.Boltzmann(2)), "policywalk", grid=0.5, draws=3000)
    axis = np.linspace(-1, 1, 5)
    assert set(np.unique(idata["posterior"]["reward"])) == set(axis)
    expected = oracles.quadrature(likelihood(rationality=2), axis, axis)
    oracles.assert_moments(idata["posterior"]["reward"], *expected)


def test_a_discrete_prior_is_sampled_without_gradients():
    model = tiny(lambda shape: 2.0 * numpyro.sample("goal", dist.Bernoulli(0.5).expand(shape)))
    with pytest.raises(ValueError, match=r"'goal' is discrete.*policywalk"):
        birl.fit(model, "nuts")
    expected = oracles.quadrature(likelihood(temperature=1), [0.0, 2.0], [0.0, 2.0])
    oracles.assert_moments(sample(model, draws=4000)["posterior"]["reward"], *expected)


def test_a_beta_with_mass_at_its_very_ends_keeps_it():
    model = birl.Model(TWO_STATES, birl.StateReward(birl.priors.Beta(0.04, 0.02, -1, 1)))
    same = stats.beta(0.04, 0.02, -1, 2)
    draws = sample(model, draws=3000)["posterior"]["reward"]
    oracles.assert_moments(draws, same.mean(), same.std())


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.slow
def test_without_discounting_the_prior_is_truncated_and_the_loss_reported(method):
    mdp = birl.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], discount=1, terminal=[False, True])
    demos = birl.Demonstrations([([0, 0, 0, 1], [0, 0, 1])])
    idata = sample(tiny(agent=birl.Boltzmann(1), mdp=mdp, demos=demos), method, draws=4000)
    # With r < 0 the best plan leaves at once, so staying costs r: P(stay) = 1 / (1 + exp(-r)).
    below = -oracles.quantile_points(stats.halfnorm(), 4000)
    mean, sd = oracles.quadrature(lambda r: 2 * r[:, 0] - 3 * np.logaddexp(0, r[:, 0]), below)
    oracles.assert_moments(idata["posterior"]["reward"], np.append(mean, 0), np.append(sd, 1))
    assert abs(idata.attrs["prior_mass_removed"] - 0.5) < 0.06
    assert any("of the prior" in note for note in birl.summary(idata).notes)
    with pytest.raises(ValueError, match="no prior mass remains"):
        birl.fit(tiny(dist.Uniform(1, 2), mdp=mdp, demos=demos), method)


def test_a_users_own_numpyro_function_is_fitted():
    seen = jnp.array([1.0, 2.0, 6.0])

    def function():
        with numpyro.handlers.scope(prefix="group"):
            centre = numpyro.sample("centre", dist.Normal(0, 1))
        numpyro.sample("seen", dist.Normal(centre, 1), obs=seen)

    idata = birl.fit(function)
    oracles.assert_moments(idata["posterior"]["group.centre"], 9 / 4, 0.5)
    assert idata["log_likelihood"]["seen"].shape == (4, 1000, 3)
