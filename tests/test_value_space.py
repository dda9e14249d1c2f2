"""The fast path: its Jacobian against automatic differentiation, its draws against the prior's."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import sample, slow_after, tiny, valuewalk
from scipy.linalg import block_diag

import bayesirl as birl
from bayesirl.inference.mcmc import value_hmc
from bayesirl.inference.mcmc.advantages import Advantages
from bayesirl.inference.mcmc.move_rewards import MoveRewards
from bayesirl.inference.mcmc.value_space import Softness, ValueSpace
from bayesirl.inference.target import Target
from bayesirl.planning.determinant import ShortCycles
from bayesirl.planning.elimination import Elimination

WORLD = birl.worlds.gridworld(["..G", "..."], discount=0.8, slip=0.1)
DEMOS = birl.simulate(WORLD, np.linspace(-1, 1, 6), birl.Boltzmann(1), episodes=3, steps=3, seed=0)
COUNT = 300_000


def scaled_noise(shape):
    scale = numpyro.sample("scale", dist.LogNormal(0, 0.5))
    return scale * numpyro.sample("noise", dist.Normal(0, 1).expand(shape))


def centred(shape):
    return numpyro.sample(
        "r", dist.Normal(numpyro.sample("level", dist.Normal(0, 1)), 1).expand(shape)
    )


def draw_scaled(rng, shape):
    return rng.lognormal(0, 0.5, (COUNT, 1)) * rng.normal(size=shape)


PRIORS = {
    "gaussian": (dist.Normal(0, 2), lambda rng, shape: rng.normal(0, 2, shape)),
    "beta": (
        birl.priors.Beta(0.5, 0.5, -2, 2),
        lambda rng, shape: 4 * rng.beta(0.5, 0.5, shape) - 2,
    ),
    "gamma": (dist.Gamma(2, 1), lambda rng, shape: rng.gamma(2, 1, shape)),
    "own": (scaled_noise, draw_scaled),
}


def importance_moments(prior, **agent):
    rewards = PRIORS[prior][1](np.random.default_rng(0), (COUNT, 6))
    weights = oracles.state_log_likelihood(WORLD, DEMOS, rewards, sweeps=45, **agent)
    return oracles.weighted_moments(rewards, weights)


@pytest.mark.parametrize(
    ("prior", "agent"),
    slow_after(
        1,
        [
            ("gaussian", "hard"),
            ("gaussian", "soft"),
            ("beta", "hard"),
            ("gamma", "soft"),
            ("own", "hard"),
        ],
    ),
)
@pytest.mark.optimised
def test_the_fast_path_matches_importance_sampling(prior, agent):
    hard = agent == "hard"
    model = tiny(PRIORS[prior][0], birl.Boltzmann(1) if hard else birl.SoftOptimal(1), WORLD, DEMOS)
    idata = sample(model, draws=5000)
    assert idata.attrs["method"] == "value_hmc"
    expected = importance_moments(prior, **{"rationality" if hard else "temperature": 1})
    oracles.assert_moments(idata["posterior"]["reward"], *expected, slack=0.02)


@pytest.mark.parametrize("largest_dense", slow_after(1, [0, 400]))
@pytest.mark.optimised
def test_the_fast_path_for_state_action_rewards_matches_importance_sampling(
    largest_dense, monkeypatch
):
    monkeypatch.setattr(value_hmc, "LARGEST_DENSE", largest_dense)
    tables = np.random.default_rng(0).normal(0, 1.5, (COUNT, 6, 4))
    weights = oracles.episode_log_likelihoods(
        WORLD, DEMOS[:2], tables, np.zeros((1, 6)), rationality=0.6, sweeps=40
    )
    reward, agent = birl.StateActionReward(dist.Normal(0, 1.5)), birl.Boltzmann(0.6)
    idata = sample(birl.Model(WORLD, reward, birl.Choices(DEMOS[:2], agent)), draws=5000)
    assert idata.attrs["method"] == "value_hmc"
    expected = oracles.weighted_moments(tables.reshape(COUNT, -1), weights.sum(axis=0))
    oracles.assert_moments(idata["posterior"]["reward"], *expected, slack=0.02)


@pytest.mark.optimised
def test_rewards_on_moves_match_importance_sampling():
    rng, chances = np.random.default_rng(0), WORLD.transitions.tocoo()
    loc, scale = rng.normal(0, 0.5, chances.nnz), rng.uniform(0.5, 2, chances.nnz)
    paid = rng.normal(loc, scale, (COUNT // 2, chances.nnz))
    tables = (paid @ (np.eye(24)[chances.row] * chances.data[:, None])).reshape(-1, 6, 4)
    weights = oracles.episode_log_likelihoods(
        WORLD, DEMOS[:2], tables, np.zeros((1, 6)), temperature=1.5, sweeps=40
    )
    reward = birl.TransitionReward(WORLD, dist.Normal(loc, scale))
    model = birl.Model(WORLD, reward, birl.Choices(DEMOS[:2], birl.SoftOptimal(1.5)))
    idata = sample(model, draws=3000)
    assert idata.attrs["method"] == "value_hmc"
    draws = idata["posterior"]["move_reward"].values
    oracles.assert_moments(draws, *oracles.weighted_moments(paid, weights.sum(axis=0)), slack=0.02)
    assert_allclose(idata["sample_stats"]["lp"][0, -1], Target(model)(draws[0, -1])[0])


@pytest.mark.parametrize(
    ("prior", "evidence"),
    [
        (dist.Laplace(0, 1), birl.Choices(DEMOS, birl.SoftOptimal())),
        (dist.Normal(0, 1), birl.Scores(DEMOS, np.arange(3.0), noise=1.0)),
    ],
)
def test_moves_are_not_averaged_under_other_priors_or_if_the_evidence_sees_them(prior, evidence):
    model = birl.Model(WORLD, birl.TransitionReward(WORLD, prior), evidence)
    assert MoveRewards.of(Target(model)) is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
def test_advantages_are_split_off_beside_a_scale_and_uncertain_dynamics(monkeypatch):
    monkeypatch.setattr(value_hmc, "LARGEST_DENSE", 0)
    walks = birl.simulate(WORLD, np.zeros(6), birl.Boltzmann(0), episodes=9, steps=5, seed=0)
    mdp = birl.estimate_mdp(walks, discount=0.8, states=WORLD.states, actions=WORLD.actions)
    reward, choices = birl.StateActionReward(scaled_noise), birl.Choices(walks, birl.SoftOptimal())
    idata = sample(birl.Model(mdp, reward, choices), "value_hmc", draws=50)
    assert idata["sample_stats"]["acceptance_rate"].mean() > 0.5


def test_the_basis_of_advantages_whitens_a_linearised_posterior():
    rng, split = np.random.default_rng(0), Advantages(WORLD, slice(1, 25), size=25, noise=0)
    policy = rng.dirichlet(np.ones(4), 6)
    to_reward = np.eye(24) - 0.8 * WORLD.transitions @ block_diag(*policy)
    choices = block_diag(*(9 * (np.diag(own) - np.outer(own, own)) for own in policy))
    to_reward = np.column_stack([rng.normal(size=24), to_reward])  # of one more unknown
    precision = to_reward.T @ to_reward + block_diag(1, choices)
    points = rng.normal(size=(split.draws_needed, 25))
    basis = split.basis(policy, points, -points @ precision).matrix().toarray()
    assert_allclose((basis.T @ precision @ basis)[7:], np.eye(25)[7:], atol=1e-8)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_fast_path_matches_the_exact_moments_of_the_small_valuewalk_grid(data):
    model, saved = valuewalk(data, 3)
    idata = sample(model, draws=10_000)
    assert idata.attrs["method"] == "value_hmc"
    expected = saved["posterior_mean"], saved["posterior_sd"]
    oracles.assert_moments(idata["posterior"]["reward"], *expected, slack=0.02)


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.optimised
def test_dropping_the_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(Elimination, "log_determinant", lambda *_: 0.0)
    monkeypatch.setattr(ShortCycles, "log_determinant", lambda *_: 0.0)
    idata = sample(tiny(PRIORS["gaussian"][0], birl.Boltzmann(1), WORLD, DEMOS), draws=5000)
    expected = importance_moments("gaussian", rationality=1)
    with pytest.raises(AssertionError, match=r"\('mean'"):
        oracles.assert_moments(idata["posterior"]["reward"], *expected, slack=0.02)


@pytest.mark.slow
@pytest.mark.optimised
def test_bad_steering_costs_only_speed(monkeypatch):
    monkeypatch.setattr(ShortCycles, "log_determinant", lambda *_: 0.0)
    monkeypatch.setattr(value_hmc.ValueHmc, "_softness", lambda self, *_: self._even(0.5))
    idata = sample(tiny(PRIORS["gaussian"][0], birl.Boltzmann(1), WORLD, DEMOS), draws=10_000)
    assert idata.attrs["method"] == "value_hmc"
    expected = importance_moments("gaussian", rationality=1)
    oracles.assert_moments(idata["posterior"]["reward"], *expected, slack=0.02)


@pytest.mark.parametrize(
    "reward",
    [
        *map(birl.StateReward, [scaled_noise, centred, dist.Uniform(-1, 3), dist.Exponential(2)]),
        birl.StateActionReward(scaled_noise),
    ],
)
def test_the_jacobian_is_that_of_the_whole_map(reward):
    mdp = birl.worlds.gridworld(["......G"] + ["......."] * 6, discount=dist.Beta(9, 1), slip=0.2)
    mdp = mdp.replace(available=np.arange(49 * 4).reshape(49, 4) % 7 != 3)
    demos, offset = birl.Demonstrations([([0, 1], [1])]), np.eye(49, 4)
    choices = birl.Choices(demos, birl.SoftOptimal(dist.Gamma(2, 9)), offset=offset)
    assert_jacobian(birl.Model(mdp, reward, choices))


def test_the_jacobian_follows_uncertain_dynamics():
    walks = birl.simulate(WORLD, np.zeros(6), birl.Boltzmann(0), episodes=9, steps=5, seed=0)
    labels = {"states": WORLD.states, "actions": WORLD.actions}
    assert_jacobian(tiny(mdp=birl.estimate_mdp(walks, discount=0.8, **labels), demos=walks))


def assert_jacobian(model):
    space, rng = ValueSpace.of(Target(model)), np.random.default_rng(0)
    shapes = (model.mdp.n_states, model.form.shape(model.mdp))
    place, softness = (
        rng.normal(size=space.target.size),
        Softness(*(rng.uniform(0.05, 0.5, shape) for shape in shapes)),
    )

    def mapped(y):
        found = space.exact(y, softness)
        return found.point, found.log_jacobian

    with jax.enable_x64(True):
        matrix, claimed = jax.device_get(jax.jit(jax.jacfwd(mapped, has_aux=True))(place))
    assert_allclose(claimed, np.linalg.slogdet(matrix)[1], rtol=1e-9)


def test_the_local_determinant_is_exact_on_a_star():
    rng, walk = np.random.default_rng(0), np.eye(4) * 0.3
    walk[0], walk[1:, 0] = rng.dirichlet(np.ones(4)), 0.7
    moves = birl.MDP(walk[:, None], discount=0.9).dynamics().moves
    found = ShortCycles.of(moves).log_determinant(moves, 0.9 * moves.probability)
    assert_allclose(found, np.linalg.slogdet(np.eye(4) - 0.9 * walk)[1], rtol=1e-5)


def test_a_prior_that_mixes_states_is_left_to_other_samplers():
    def running_total(shape):
        return numpyro.sample("steps", dist.Normal(0, 1).expand(shape)).cumsum()

    assert birl.fit(tiny(running_total, mdp=WORLD, demos=DEMOS)).attrs["method"] != "value_hmc"


@pytest.mark.slow
@pytest.mark.optimised
def test_a_chain_that_sticks_starts_over_with_a_sharper_map(data):
    for seed in (2, 9):
        idata = sample(valuewalk(data, 6)[0], seed=seed)
        assert idata.attrs["method"] == "value_hmc"
        assert idata.attrs["thinning"] <= 8
