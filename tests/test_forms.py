"""Reward forms, priors, standard tasks and measures."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from problems import ROOT, gallery, point, sample
from scipy import stats
from scipy.spatial.distance import cdist

import bayesirl as birl
from bayesirl import metrics, priors
from bayesirl.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")  # short runs

MDP = birl.worlds.chain(4, discount=0.8, slip=0.2)
TRUTH = np.array([0, -1, 0.5, 1])
DEMOS = birl.simulate(MDP, TRUTH, birl.SoftOptimal(), episodes=20, steps=8, seed=0)
CHOICES = birl.Choices(DEMOS, birl.SoftOptimal())
X = np.array([[0.0, 1], [1, 0], [2, 1], [4, 0]])


def likelihood(reward):
    return oracles.state_log_likelihood(MDP, DEMOS, reward, temperature=1.0)


def prior_draws(prior, count=40_000):
    model = birl.Model(MDP, birl.StateReward(prior))
    return np.asarray(Predictive(model, num_samples=count)(jax.random.key(0))["reward"], float)


def test_pinned_entries_stay_put_and_fix_the_level():
    reward = birl.Pinned(birl.StateReward(birl.Flat()), {0: 0.0, 3: 1.0})
    idata, axis = birl.fit(birl.Model(MDP, reward, CHOICES), draws=1500), np.linspace(-6, 5, 120)
    draws = idata["posterior"]["reward"].values
    assert np.all(draws[..., [0, 3]] == [0, 1])
    moments = oracles.quadrature(lambda r: likelihood(np.insert(r, [0, 2], [0, 1], 1)), axis, axis)
    oracles.assert_moments(draws[..., 1:3], *moments)
    assert list(birl.summary(idata).index) == [f"reward[{n}]" for n in range(4)]
    assert not birl.summary(idata).notes


def test_a_pinned_weight_is_the_same_for_every_agent():
    form = birl.Pinned(
        birl.LinearReward(X, dist.Normal(0, 1), names=["price", "view"]), {"price": -1}
    )
    model = birl.Model(
        MDP, birl.Hierarchical(form, spread=1.0), birl.Choices(DEMOS[:3], CHOICES.agent)
    )
    weights = birl.fit(model, "map")["posterior"]["weights"]
    assert np.all(weights.sel(feature="price") == -1)
    assert np.ptp(weights.sel(feature="view").values) > 0.01


@pytest.mark.parametrize(
    "inner", [birl.StateReward(dist.Normal()), birl.LinearReward(X, dist.Normal())]
)
def test_an_offset_reaches_every_kind_of_evidence(inner):
    scores = birl.Scores(DEMOS, np.arange(20) / 10, noise=3.0)
    idata = birl.fit(birl.Model(MDP, birl.Offset(inner, TRUTH), CHOICES, scores), "map")
    reward, returns = point(idata), oracles.visit_matrix(DEMOS, 4) @ point(idata)
    learned = (
        point(idata, "learned") if "learned" in idata["posterior"] else X @ point(idata, "weights")
    )
    assert_allclose(reward, learned + TRUTH)
    assert_allclose(idata["log_likelihood"]["choices"].sum(), likelihood(reward))
    assert_allclose(
        idata["log_likelihood"]["scores"][0, 0], stats.norm(returns, 3).logpdf(np.arange(20) / 10)
    )
    assert_allclose(birl.return_draws(idata)[0, 0], returns)


@pytest.mark.parametrize("linear", [False, True])
def test_a_reward_on_transitions_pays_the_moves_that_happened(linear, tmp_path):
    features = np.random.default_rng(0).normal(size=(4, 2, 4, 2))
    form = birl.TransitionReward(MDP, dist.Normal(), features=features if linear else None)
    model = birl.Model(MDP, form, CHOICES, birl.Scores(DEMOS, np.arange(20) / 10, noise=1.0))
    birl.fit(model, "map").to_netcdf(tmp_path / "moves.nc")
    idata, paid = xr.load_datatree(tmp_path / "moves.nc"), np.zeros((4, 2, 4))
    if linear:
        paid = features @ point(idata, "weights")
    else:
        paid[MDP.to_dense() > 0] = point(idata, "move_reward")
    step = (paid * MDP.to_dense()).sum(axis=2)
    returns = [paid[s[:-1], a, s[1:]].sum() for s, a in DEMOS]
    assert_allclose(point(idata), step)
    found = idata["log_likelihood"]
    assert_allclose(
        found["choices"][0, 0],
        oracles.episode_log_likelihoods(MDP, DEMOS, step, 0, temperature=1.0),
    )
    assert_allclose(found["scores"][0, 0], stats.norm(returns).logpdf(np.arange(20) / 10))
    assert_allclose(birl.return_draws(idata)[0, 0], returns)


def test_any_jax_function_is_a_reward_and_predicts_elsewhere():
    def bump(x, centre, height):
        return height * jnp.exp(-((x[..., 0] - centre) ** 2))

    form = birl.FunctionReward(
        bump, X, {"height": dist.HalfNormal(1), "centre": dist.Normal(3, 0.5)}
    )
    model = birl.Model(MDP, form, CHOICES)
    idata = birl.fit(model, draws=2000)
    axes = [oracles.quantile_points(d, 150) for d in (stats.norm(3, 0.5), stats.halfnorm())]
    moments = oracles.quadrature(
        lambda p: likelihood(p[:, 1:] * np.exp(-((X[:, 0] - p[:, :1]) ** 2))), *axes
    )
    centre, height = (idata["posterior"][name].values for name in ("centre", "height"))
    oracles.assert_moments(np.stack([centre, height], -1), *moments, slack=0.03)
    assert_allclose(
        birl.predict_reward(idata, [[3, 0]], model=model)[..., 0],
        height * np.exp(-((3 - centre) ** 2)),
    )
    with pytest.raises(ValueError, match="model="):
        birl.predict_reward(idata, X)


def test_a_networks_result_shows_and_judges_the_reward_alone():
    model = birl.Model(MDP, birl.NeuralReward(X, hidden=[3]), CHOICES)
    idata = birl.fit(model, draws=200, chains=2)
    assert list(birl.summary(idata).index) == [f"reward[{n}]" for n in range(4)]
    assert "layer" not in idata.attrs["problems"]
    assert_allclose(birl.predict_reward(idata, X, model=model), idata["posterior"]["reward"])


def test_gaussian_priors_have_the_covariances_that_they_state():
    links = np.diff(np.eye(4), axis=0)
    expected = np.linalg.inv(links.T @ links / 0.5**2 + np.eye(4) / 2**2)
    assert_allclose(np.cov(prior_draws(priors.Smooth(MDP, 0.5, 2)).T), expected, atol=0.04)
    scaled = X / X.std(axis=0) / [1, 3]
    process = priors.GaussianProcess(X, length_scale=[1, 3], amplitude=2.0)
    expected = 4 * np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2)
    assert_allclose(np.cov(prior_draws(process).T), expected, atol=0.1)


RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(3, 20_000, 4))
UNIT = NORMAL[0] / np.linalg.norm(NORMAL[0], axis=1, keepdims=True)
RISING = np.cumsum(np.column_stack([NORMAL[0, :, 0], np.abs(NORMAL[0, :, 1:]) / 4]), axis=1)
REFERENCES = {
    "simplex": (priors.Simplex(2), RNG.dirichlet([2] * 4, 20_000)),
    "sphere": (priors.UnitSphere(), UNIT),
    "ball": (priors.UnitBall(), UNIT * RNG.random((20_000, 1)) ** 0.25),
    "signed": (
        priors.Signed([1, -1, 0, 1], 2),
        np.abs(NORMAL[0]) * [2, -2, 0, 2] + NORMAL[1] * [0, 0, 2, 0],
    ),
    "monotone": (priors.Monotone(), RISING),
    "spike": (
        priors.SpikeAndSlab(0.3, 1, 0.2),
        NORMAL[0] * np.where(RNG.random((20_000, 4)) < 0.3, 1, 0.2),
    ),
}


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.slow
def test_a_prior_simulates_and_samples_as_described(name):
    prior, reference = REFERENCES[name]
    for own, theirs in zip(prior_draws(prior, 5000).T, reference.T, strict=True):
        assert stats.ks_2samp(own, theirs).pvalue > 1e-3
    demos = DEMOS[:2]
    weights = oracles.state_log_likelihood(MDP, demos, reference, temperature=1.0)
    model = birl.Model(MDP, birl.StateReward(prior), birl.Choices(demos, CHOICES.agent))
    draws = sample(model, draws=2000)["posterior"]["reward"].values
    oracles.assert_moments(draws, *oracles.weighted_moments(reference, weights), slack=0.04)


def test_the_horseshoe_is_its_scale_mixture():
    reference = (
        0.3 * NORMAL[0] * RNG.standard_cauchy((20_000, 4)) * RNG.standard_cauchy((20_000, 1))
    )
    assert (
        stats.ks_2samp(prior_draws(priors.Horseshoe(0.3), 5000)[:, 0], reference[:, 0]).pvalue
        > 1e-3
    )


def test_each_horseshoe_entry_is_normal_given_a_half_cauchy_scale():
    model = birl.Model(MDP, birl.StateReward(priors.Horseshoe()))
    drawn = birl.sample_prior(model, draws=5000)["posterior"]
    noise = drawn["reward"] / drawn["local_scale"] / drawn["global_scale"]
    assert stats.kstest(drawn["local_scale"].values.ravel(), stats.halfcauchy.cdf).pvalue > 1e-3
    assert stats.kstest(noise.values.ravel(), stats.norm.cdf).pvalue > 1e-3


def test_the_horseshoe_has_no_mode():
    with pytest.raises(ValueError, match=r"'local_scale'.*jacobian=True"):
        birl.fit(birl.Model(MDP, birl.StateReward(priors.Horseshoe()), CHOICES), "map")


@pytest.mark.slow
def test_the_discount_can_be_inferred():
    reward = birl.Pinned(birl.StateReward(dist.Normal()), [0, -1, np.nan, 1])
    idata = birl.fit(birl.Model(MDP.replace(discount=priors.Discount(0.6)), reward, CHOICES))
    axes = [oracles.quantile_points(d, 150) for d in (stats.norm(), stats.beta(3, 2))]

    def density(p):
        table = np.insert(p[:, :1], [0, 0, 1], [0, -1, 1], axis=1)
        more = {"discount": p[:, 1, None, None], "sweeps": 150}
        return oracles.state_log_likelihood(MDP, DEMOS, table, temperature=1.0, **more)

    draws = [idata["posterior"]["reward"].values[..., 2], idata["posterior"]["discount"].values]
    oracles.assert_moments(np.stack(draws, -1), *oracles.quadrature(density, *axes), slack=0.03)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: birl.Pinned(birl.StateReward(birl.Flat()), {9: 0}), "no state 9"),
        (lambda: birl.Pinned(birl.StateReward(birl.Flat()), [0, 0, 0, 0]), "Everything is pinned"),
        (lambda: birl.Offset(birl.StateReward(birl.Flat()), np.ones((4, 2))), "Choices"),
        (
            lambda: birl.TransitionReward(birl.worlds.chain(4, discount=0.8), birl.Flat()),
            "dynamics",
        ),
        (lambda: birl.NeuralReward(X[:3]), r"shape \(3,\)"),
        (lambda: birl.StateReward(priors.Signed([2, 1, 1, 1])), "signs must be"),
    ],
)
def test_a_form_that_does_not_fit_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        birl.Model(MDP, attempt(), CHOICES)


def test_the_standard_tasks_follow_their_rules():
    mdp, features, reward = birl.worlds.objectworld(12, colours=3, seed=1)
    cells = np.transpose(np.divmod(np.arange(144), 12))
    for column in features.T:
        assert_allclose(column, cdist(cells, cells[column == 0]).min(axis=1))
    expected = [0 if a > 3 else 1 if b <= 2 else -1 for a, b in features[:, :2]]
    assert reward.tolist() == expected
    assert_allclose(mdp.to_dense()[13, 1, [1, 14, 25, 12, 13]], [0.06, 0.76, 0.06, 0.06, 0.06])

    _, features, reward = birl.worlds.binaryworld(6)
    blue = np.pad(features[:, 4].reshape(6, 6), 1)
    counts = [blue[r : r + 3, c : c + 3].sum() for r in range(6) for c in range(6)]
    assert reward.tolist() == [{4: 1, 5: -1}.get(count, 0) for count in counts]
    assert np.diff(birl.worlds.random_mdp(1000, branching=2).mdp.transitions.indptr).max() == 2


@pytest.mark.slow
def test_on_the_five_state_chain_the_mean_and_the_mode_act_differently():
    model = gallery("mean_or_mode")()
    (choices,), axis = model.evidence.values(), (np.arange(100) + 0.5) / 100
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2) @ model.form.features.T
    skill = choices.agent.rationality
    weights = oracles.state_log_likelihood(model.mdp, choices.demos, grid, rationality=skill)
    exact = oracles.weighted_moments(grid, weights)[0], grid[weights.argmax()]
    found = [
        birl.best_policy(birl.fit(model, method)).values.argmax(1) for method in ("auto", "map")
    ]
    for policy, reward in zip(found, exact, strict=True):
        assert (
            policy.tolist() == oracles.values(model.mdp, reward[:, None], 0)[0].argmax(1).tolist()
        )
    assert found[0].tolist() != found[1].tolist() == [0] * 5


@given(st.integers(0, 10**6), st.sampled_from([None, 4]))
def test_reward_distance_ignores_shaping_and_scale_alone(seed, horizon):
    mdp, rng = oracles.random_mdp(0, horizon=horizon), np.random.default_rng(seed)
    reward, other = rng.normal(size=(2, 6, 3))
    potential = rng.normal(size=6) * ~mdp.terminal * (horizon is None)
    shaped = 3 * reward[..., None] + 0.9 * potential - potential[:, None, None]
    assert metrics.reward_distance(mdp, reward, shaped) < 1e-9
    assert_allclose(metrics.reward_distance(mdp, reward, -shaped), 2)
    assert 0.05 < metrics.reward_distance(mdp, reward, other) < 2


def test_measures_of_a_policy():
    policy = birl.behaviour_cloning(MDP, DEMOS, concentration=2)
    pairs = [(s, a) for states, actions in DEMOS for s, a in zip(states, actions, strict=False)]
    counts = np.array([[pairs.count((s, a)) + 1 for a in range(2)] for s in range(4)])
    assert_allclose(policy, counts / counts.sum(axis=1, keepdims=True))
    assert_allclose(
        metrics.held_out_likelihood(MDP, DEMOS, policy), np.mean([np.log(policy[p]) for p in pairs])
    )
    q, v = oracles.values(MDP, TRUTH[:, None], 0)
    own = np.linalg.solve(np.eye(4) - 0.8 * np.einsum("sa,sat->st", policy, MDP.to_dense()), TRUTH)
    assert_allclose(metrics.expected_value_difference(MDP, TRUTH, policy), v[0] - own[0])
    assert_allclose(
        metrics.policy_agreement(MDP, TRUTH, policy), policy[range(4), q.argmax(1)].mean()
    )


def test_the_manual_lists_the_methods_as_the_command_does(capsys):
    assert main(["methods", "--markdown"]) == 0
    assert capsys.readouterr().out in (ROOT / "docs/methods.md").read_text("utf-8")
    assert set(birl.methods.METHODS) == set(birl.methods.__all__) - {"METHODS", "Method", "table"}


def test_the_benchmark_command_tabulates_and_refuses_strangers(capsys):
    assert main(["benchmark", "--worlds", "random", "--size", "3", "--methods", "mce", "lpal"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "random",
        "evd",
        "mce",
        "lpal",
    ]
    assert main(["benchmark", "--methods", "gail"]) == 2


ONE = {
    "trex": [(0, 1)],
    "rank_bins": [1, 2, 3],
    "sbirl": [1, 2, 3],
    "rwsd_js": [1, 2, 3],
    "ranked_experts": [1, 2, 3],
}


@pytest.mark.parametrize(
    ("name", "part"),
    {
        "trex": "first : second",
        "rank_bins": "OrderedLogistic",
        "sbirl": "Normal(G",
        "rwsd_js": "JS",
        "ranked_experts": "loss",
        "dpm_birl": "StickBreaking",
        "em_intentions": "Dirichlet",
        "multitask": "population",
        "local_rewards": "MarkovChain",
        "bnirl": "ChineseRestaurant",
        "ddbnirl": "links",
        "pref_elicit": "Gamma",
        "robust_birl": "at random",
        "mce_infinite": "soft",
    }.items(),
)
def test_a_name_for_an_existing_model_builds_it(name, part):
    model = birl.methods.METHODS[name].build(
        MDP, DEMOS[:3], *((X, ONE[name]) if name in ONE else ())
    )
    assert part in repr(model)


def test_the_horseshoe_does_not_hide_the_noise_of_scores():
    scores = birl.Scores([[1, 0], [0, 1], [1, 1]], [1, 0, 2])
    model = birl.Model(None, birl.LinearReward(None, priors.Horseshoe(), names=["a", "b"]), scores)
    assert "noise" in birl.summary(birl.sample_prior(model, draws=20)).index
