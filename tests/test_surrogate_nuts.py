"""NUTS on a rough planner or a quadratic, against importance sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import sample, slow_after, tiny

import bayesirl as birl
from bayesirl.inference import Target
from bayesirl.inference.mcmc import quadratic_nuts, surrogate_nuts
from bayesirl.inference.quadratic import Quadratic
from bayesirl.planning.chord import Chord

WORLD = birl.worlds.chain(4, discount=0.8, slip=0.1)
DEMOS = birl.simulate(WORLD, [0, 0, 0, 1], birl.SoftOptimal(), episodes=3, steps=5, seed=0)
COUNT = 200_000
PRIORS = {
    "normal": (dist.Normal(0, 1), lambda rng: rng.normal(size=(COUNT, 4))),
    "sparse": (
        dist.MixtureSameFamily(
            dist.Categorical(np.array([0.7, 0.3])), dist.Normal(0, np.array([0.02, 1]))
        ),
        lambda rng: rng.normal(size=(COUNT, 4)) * rng.choice([0.02, 1], (COUNT, 4), p=[0.7, 0.3]),
    ),
}


@pytest.fixture
def poor_stand_in(monkeypatch):
    """Make the rough planner look less far ahead than the true one."""
    solve = Chord.solve_roughly

    def myopic(chord, problem, reduction):
        solution, steps = solve(chord, problem, reduction)
        return solution._replace(q=0.6 * solution.q), steps

    monkeypatch.setattr(Chord, "solve_roughly", myopic)


def assert_matches_importance_sampling(prior):
    idata = sample(tiny(PRIORS[prior][0], mdp=WORLD, demos=DEMOS), "surrogate_nuts", draws=3000)
    rewards = PRIORS[prior][1](np.random.default_rng(0))
    weights = oracles.state_log_likelihood(WORLD, DEMOS, rewards, temperature=1, sweeps=45)
    draws = idata["posterior"]["reward"]
    oracles.assert_moments(draws, *oracles.weighted_moments(rewards, weights), slack=0.02)
    expected = oracles.state_log_likelihood(WORLD, DEMOS, draws.values[2, :99], temperature=1)
    assert_allclose(idata["log_likelihood"]["choices"][2, :99].sum("episode"), expected)


@pytest.mark.optimised
@pytest.mark.usefixtures("poor_stand_in")
@pytest.mark.parametrize("prior", slow_after(1, PRIORS))
def test_a_poor_stand_in_costs_only_speed(prior):
    assert_matches_importance_sampling(prior)


@pytest.fixture
def uncorrected(monkeypatch):
    monkeypatch.setattr(surrogate_nuts, "_accepted", lambda *_: jnp.array(True))
    advance = surrogate_nuts._advance.__wrapped__
    monkeypatch.setattr(surrogate_nuts, "_advance", surrogate_nuts.compiled(lambda *a: advance(*a)))


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.usefixtures("poor_stand_in", "uncorrected")
def test_dropping_the_correction_is_caught():
    with pytest.raises(AssertionError, match=r"\('mean'"):
        assert_matches_importance_sampling("normal")


@pytest.mark.parametrize("agent", [birl.SoftOptimal(dist.Gamma(9, 9)), birl.Boltzmann(1)])
def test_the_rough_planner_tends_to_the_exact_one_from_any_chord(agent):
    mdp = oracles.random_mdp(1, n_states=12, discount=dist.Uniform(0.7, 0.9))
    known = mdp.replace(discount=0.8)
    demos = birl.simulate(known, np.ones(12), birl.SoftOptimal(), episodes=5, steps=5, seed=0)
    target = Target(tiny(agent=agent, mdp=mdp, demos=demos))
    kernel = surrogate_nuts.SurrogateNuts(target)
    anchor, x = np.random.default_rng(0).normal(0, 1.5, (2, target.size))
    with jax.enable_x64(True):
        found = kernel.stand_in(x, kernel.linearised.around(anchor[None]), np.float64(1e-9))
        assert_allclose(found.log_density, target(x)[0], rtol=1e-6)
        assert_allclose(found.gradient, target(x)[1], rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.optimised
def test_it_passes_calibration():
    model = tiny(mdp=WORLD, demos=DEMOS)
    assert birl.calibrate(model, "surrogate_nuts", simulations=100, draws=495).attrs["passed"]


def network(horizon=None):
    world = WORLD.replace(horizon=horizon)
    reward = birl.NeuralReward(np.arange(4.0)[:, None], hidden=[2])
    return birl.Model(world, reward, birl.Choices(DEMOS, birl.SoftOptimal()))


def assert_a_quadratic_matches_importance_sampling():
    """Fifteen decisions leave the likelihood far from a quadratic."""
    idata = sample(network(), "quadratic_nuts", draws=5000, target_accept=0.95)
    w = np.random.default_rng(0).normal(size=(7, COUNT, 1))
    x = (np.arange(4) - 1.5) / np.arange(4).std()
    rewards = w[0] + (w[1] * np.tanh(w[2] + w[3] * x) + w[4] * np.tanh(w[5] + w[6] * x)) / 2**0.5
    weights = oracles.state_log_likelihood(WORLD, DEMOS, rewards, temperature=1, sweeps=45)
    moments = oracles.weighted_moments(np.diff(rewards), weights)
    oracles.assert_moments(np.diff(idata["posterior"]["reward"].values), *moments, slack=0.02)


@pytest.fixture
def poor_quadratic(monkeypatch):
    log_terms = Quadratic.log_terms
    monkeypatch.setattr(Quadratic, "log_terms", lambda *given: 0.6 * log_terms(*given))


@pytest.mark.optimised
@pytest.mark.usefixtures("poor_quadratic")
def test_a_poor_quadratic_costs_only_speed():
    assert_a_quadratic_matches_importance_sampling()


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.usefixtures("poor_quadratic", "uncorrected")
def test_dropping_the_correction_of_a_quadratic_is_caught():
    with pytest.raises(AssertionError, match=r"\('(mean|sd)'"):
        assert_a_quadratic_matches_importance_sampling()


def test_a_quadratic_has_the_likelihoods_slope_and_curvature_under_a_horizon():
    model, table = network(horizon=6), np.array([0.1, -0.2, 0.3, 0.8])
    plain = model.with_form(birl.StateReward(dist.Normal(0, 1)))
    exact, rough = Target(plain), Target(plain.with_data({"rough": Quadratic(model, table)}))
    step = 0.01 * np.array([1, -2, 0.5, 1])
    assert_allclose(rough(table + step)[1], exact(table + step)[1], atol=2e-3)
    rises = [own(table + step)[0] - own(table)[0] for own in (rough, exact)]
    assert_allclose(*rises, atol=5e-5)


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.optimised
def test_a_quadratic_passes_calibration(monkeypatch):
    monkeypatch.setattr(quadratic_nuts, "LARGEST_ERROR", np.inf)
    model = tiny(mdp=WORLD, demos=DEMOS)
    assert birl.calibrate(model, "quadratic_nuts", simulations=40, draws=198).attrs["passed"]


def test_relabelling_a_networks_units_keeps_its_density_and_undoes_a_relabelling():
    model = network().with_form(birl.NeuralReward(np.eye(4), hidden=[3, 2]))
    target = Target(model)
    x, other = np.random.default_rng(0).normal(size=(2, target.size))
    relabelled = model.form.reordered_like(x, other, 0)
    assert np.abs(relabelled - x).max() > 0.5
    assert_allclose(target(relabelled)[0], target(x)[0])
    assert_allclose(model.form.reordered_like(relabelled, x, 0), x)
