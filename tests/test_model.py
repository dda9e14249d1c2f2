import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from problems import FEW_STEPS, TWO_STATES, point, tiny

import bayesirl as birl


def log_likelihood(model, **values):
    with jax.enable_x64(True):
        _, sites = log_density(model, (), {}, {k: jnp.asarray(v, float) for k, v in values.items()})
        return sum(float(sites[name]["fn"].log_factor) for name in model.evidence)


@pytest.mark.parametrize(
    ("agent", "chance"), [(birl.SoftOptimal(), 2 / 3), (birl.Boltzmann(1), 0.5)]
)
def test_only_the_soft_agent_values_having_options(agent, chance):
    transitions = np.eye(4)[[[1, 2], [3, 3], [3, 3], [3, 3]]]
    available = np.array([[1, 1], [1, 1], [1, 0], [1, 1]])
    mdp = birl.MDP(transitions, discount=1, terminal=[0, 0, 0, 1], available=available)
    model = tiny(agent=agent, mdp=mdp, demos=birl.Demonstrations([([0, 1], [0])]))
    assert_allclose(np.exp(log_likelihood(model, reward=np.zeros(4))), chance)


@pytest.mark.parametrize(("horizon", "offset"), [(None, None), (1, None), (None, np.zeros((3, 2)))])
def test_a_terminal_state_pays_its_reward(horizon, offset):
    transitions = np.eye(3)[[[1, 2]] * 3]
    mdp = birl.MDP(transitions, discount=0.9, terminal=[0, 1, 1], horizon=horizon)
    choices = birl.Choices(birl.Demonstrations([([0], [0])]), birl.Boltzmann(1), offset=offset)
    model = birl.Model(mdp, birl.StateReward(dist.Normal(0, 1)), choices)
    assert_allclose(np.exp(log_likelihood(model, reward=[0, 1, 0])), 0.710950, atol=1e-6)


def test_episodes_of_different_lengths_add_only_their_own_decisions():
    mdp = birl.worlds.chain(3, discount=0.9, terminal=[0, 0, 1])
    demos = birl.Demonstrations(
        [([0, 1, 2], [1, 1]), ([0, 0, 1, 0, 0, 0, 1, 2], [0, 1, 0, 0, 0, 1, 1])]
    )
    reward = np.array([0.2, -0.4, 1.0])
    expected = oracles.state_log_likelihood(mdp, demos, reward, temperature=1)
    assert_allclose(log_likelihood(tiny(mdp=mdp, demos=demos), reward=reward), expected)


def test_evidence_from_another_world_and_with_an_offset_adds_up():
    other, offset = TWO_STATES.replace(discount=0.3), np.array([[0, -1.0], [0.5, 0]])
    model = birl.Model(
        TWO_STATES,
        birl.StateReward(dist.Normal(0, 1)),
        birl.Choices(FEW_STEPS, birl.Boltzmann(dist.Gamma(2, 1)), offset=offset),
        birl.Choices(FEW_STEPS, birl.Boltzmann(dist.Gamma(2, 1)), mdp=other, name="myopic"),
    )
    reward = np.array([0.3, 1.0])
    first = oracles.episode_log_likelihoods(
        TWO_STATES, FEW_STEPS, reward[:, None] + offset, reward, rationality=2
    )
    second = oracles.state_log_likelihood(other, FEW_STEPS, reward, rationality=3)
    found = log_likelihood(model, reward=reward, choices_rationality=2, myopic_rationality=3)
    assert_allclose(found, first.sum() + second)


def test_a_model_prints_as_its_story():
    def hierarchical(shape):
        scale = numpyro.sample("scale", dist.HalfNormal(2))
        return scale * numpyro.sample("noise", dist.Normal(0, 1).expand(shape))

    lines = repr(tiny(hierarchical, birl.Boltzmann(dist.Gamma(2, 1)))).splitlines()
    assert [line.strip() for line in lines[1:5]] == [
        "scale ~ HalfNormal(2)",
        "noise ~ Normal(0, 1)",
        "reward[state] = hierarchical(…)",
        "rationality ~ Gamma(2, 1)",
    ]
    assert lines[-1].strip() == "action ~ softmax(rationality · Q[state])"


@pytest.mark.slow
def test_numpyros_own_tools_accept_a_model():
    model = tiny(dist.Normal(3, 0.5))
    assert "reward" in numpyro.render_model(model).source
    prior = Predictive(model, num_samples=400)(jax.random.key(0))["reward"]
    assert_allclose([prior.mean(), prior.std()], [3, 0.5], atol=0.06)
    chain = MCMC(NUTS(model), num_warmup=300, num_samples=3000, progress_bar=False)
    chain.run(jax.random.key(0))
    ours = birl.fit(model, "nuts")["posterior"]["reward"].mean(("chain", "draw"))
    assert_allclose(chain.get_samples()["reward"].mean(axis=0), ours, atol=0.06)
    with pytest.raises(ValueError, match="improper"):
        Predictive(tiny(birl.Flat()), num_samples=2)(jax.random.key(0))


def test_a_float32_trace_of_a_model_does_not_round_its_fit():
    centre = np.array([1 + 1e-9, 1 / 3])
    reward = birl.LinearReward(np.diag(centre), dist.Normal(centre, 1e-7))
    model = birl.Model(TWO_STATES, reward, birl.Choices(FEW_STEPS, birl.SoftOptimal()))
    in_float32 = jax.jit(lambda w: log_density(model, (), {}, {"weights": w})[0])
    in_float32(jnp.ones(2))
    assert_allclose(point(birl.fit(model, "map")), centre**2, rtol=1e-11)


def test_a_priors_site_may_be_called_reward():
    def same(shape):
        return numpyro.sample("reward", dist.Normal(1, 1).expand(shape))

    def doubled(shape):
        return 2 * same(shape)

    assert set(birl.fit(tiny(same), "map")["posterior"].data_vars) == {"reward"}
    idata = birl.fit(tiny(doubled), "map")
    assert_allclose(point(idata), 2 * point(idata, "prior_reward"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tiny(dist.Normal(np.zeros(3), 1)), r"shape \(3,\).*\(2,\)"),
        (lambda: tiny(lambda shape: numpyro.sample("r", dist.Normal())), r"returned shape \(\)"),
        (lambda: tiny(dist.Normal), "Give a NumPyro distribution"),
        (lambda: birl.Boltzmann(-1), "rationality must lie in"),
        (lambda: birl.SoftOptimal(dist.Normal(1, 1)), "mass outside"),
        (lambda: birl.LinearReward([[np.nan]], birl.Flat()), r"features\[0, 0\] is nan"),
        (lambda: birl.Model(TWO_STATES, birl.LinearReward(np.ones((3, 1)), birl.Flat())), "shape"),
        (
            lambda: tiny(demos=birl.Demonstrations([([1, 0], [0])])),
            "Episode 0, step 0.*cannot lead",
        ),
        (lambda: tiny(demos=birl.Demonstrations([([0, 1], None)])), "no actions"),
        (lambda: birl.Model(None, birl.StateReward(birl.Flat())), "needs an MDP"),
    ],
)
def test_a_faulty_model_is_refused_when_it_is_built(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
