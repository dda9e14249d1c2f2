"""Hierarchies, switching rewards, subgoals and unreliable demonstrations."""

import itertools
import runpy

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from problems import ROOT, point
from scipy import stats
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, gammaln, log_expit, log_softmax, logsumexp, softmax

import bayesirl as birl
from bayesirl.inference.discrete import trades

NORMAL = dist.Normal(0, 1)
COIN = birl.MDP(np.ones((1, 2, 1)), discount=0.5)
BIAS = birl.LinearReward([[[0], [1]]], dist.Normal(0, 2))
ROOM = birl.worlds.gridworld(["....."] * 5, discount=0.9, slip=0.1)


def tosses(*episodes, **labels):
    return birl.Demonstrations([([0] * len(own), own) for own in episodes], **labels)


def log_policy(mdp, reward, rationality):
    reward = np.asarray(reward, dtype=float)
    return log_softmax(rationality * oracles.values(mdp, reward[..., None], reward)[0], axis=-1)


def regret(mdp, estimate, truth):
    """The true value lost by planning on an estimate, averaged over states."""
    best = oracles.values(mdp, estimate[:, None], estimate)[0].argmax(axis=1)
    moves = mdp.to_dense()[np.arange(mdp.n_states), best]
    got = np.linalg.solve(np.eye(mdp.n_states) - mdp.discount * moves, truth)
    return np.mean(oracles.values(mdp, truth[:, None], truth)[1] - got)


def test_a_hierarchy_matches_the_gaussian_closed_form():
    rng, agents = np.random.default_rng(0), list("bbbbaac")
    demos = birl.Demonstrations([(rng.integers(2, size=3), None) for _ in agents], agents=agents)
    scores, reward = rng.normal(size=7), birl.StateReward(NORMAL, states=2)
    model = birl.Model(
        None, birl.Hierarchical(reward, spread=0.5), birl.Scores(demos, scores, noise=1)
    )
    idata = birl.fit(model)
    whose = np.array(agents)[:, None] == list("bac")
    design = (whose[..., None] * oracles.visit_matrix(demos, 2)[:, None]).reshape(7, 6)
    prior = np.kron(1 + 0.25 * np.eye(3), np.eye(2))
    covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
    draws = idata["posterior"]["reward"]
    oracles.assert_moments(draws, covariance @ design.T @ scores, np.sqrt(np.diag(covariance)))
    assert draws["agent"].values.tolist() == list("bac")
    expected = stats.norm.logpdf(scores, draws.values.reshape(4, -1, 6) @ design.T) @ whose
    assert_allclose(idata["log_likelihood"]["scores"], expected)
    last = birl.Model(
        None, birl.Hierarchical(reward, spread=0.5), birl.Scores(demos[4:], scores[4:], noise=1)
    )
    assert_allclose(birl.log_likelihood(idata, last)["scores"], expected[..., 1:])
    assert len(birl.plot_reward(idata)) == 3
    assert birl.summary(idata).index[[0, -1]].tolist() == ["reward[b, 0]", "population_reward[1]"]
    plt.close("all")


@pytest.mark.parametrize("apart", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_hierarchy_with_much_data_takes_short_trajectories_and_matches_quadrature(apart):
    rng, agents = np.random.default_rng(0), np.repeat(range(4), [20, 20, 20, 1])
    demos = birl.Demonstrations([(rng.integers(2, size=3), None) for _ in agents], agents=agents)
    whose = agents[:, None] == np.arange(4)
    design = (whose[..., None] * oracles.visit_matrix(demos, 2)[:, None]).reshape(-1, 8)
    scores = design @ (1 + apart * rng.normal(size=8)) + 0.2 * rng.normal(size=len(agents))
    reward = birl.Hierarchical(birl.StateReward(NORMAL, states=2))
    idata = birl.fit(birl.Model(None, reward, birl.Scores(demos, scores, noise=0.2)), draws=2000)

    spreads, rows = np.linspace(0.001, 4, 2000), []
    for spread in spreads:
        prior = np.kron(1 + spread**2 * np.eye(4), np.eye(2))
        covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design / 0.04)
        mean = covariance @ (pull := design.T @ scores / 0.04)
        volumes = np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(prior)[1]
        rows.append(((volumes + pull @ mean - spread**2) / 2, mean, np.diag(covariance)))
    log_weights, means, variances = map(np.array, zip(*rows, strict=True))
    mean, sd = oracles.weighted_moments(means, log_weights)
    posterior = idata["posterior"]
    oracles.assert_moments(
        posterior["reward"], mean, np.sqrt(sd**2 + softmax(log_weights) @ variances)
    )
    oracles.assert_moments(
        posterior["spread"], *oracles.weighted_moments(spreads, log_weights), 0.02
    )
    assert idata["sample_stats"]["n_steps"].mean() < 25
    assert float(idata["prior"]["reward"].std()) == pytest.approx(2**0.5, rel=0.06)
    assert_allclose(birl.log_likelihood(idata)["scores"], idata["log_likelihood"]["scores"])


def test_pooling_lowers_regret_on_a_task_with_little_data():
    features, found = np.random.default_rng(0).normal(size=(25, 6)), []
    form = birl.LinearReward(features, NORMAL)
    for seed in range(5):
        rng, tasks = np.random.default_rng(seed), []
        truths = (rng.normal(size=6) + 0.2 * rng.normal(size=(4, 6))) @ features.T
        for n, truth in enumerate(truths):
            size = {"episodes": 20, "steps": 10} if n else {"episodes": 1, "steps": 3}
            demos = birl.simulate(ROOM, truth, birl.Boltzmann(1), seed=n, **size)
            tasks.append(birl.Choices(demos, birl.Boltzmann(dist.Gamma(20, 20))))
        pooled = birl.fit(
            birl.Model(ROOM, birl.Hierarchical(form, spread=0.3), *tasks), "map", starts=1
        )
        alone = birl.fit(birl.Model(ROOM, form, tasks[0]), "map", starts=1)
        found.append([regret(ROOM, own, truths[0]) for own in (point(pooled)[0], point(alone))])
    pooled, alone = np.mean(found, axis=0)
    assert pooled < alone / 2


def test_a_shared_reward_is_recovered_better_as_known_tasks_vary():
    rng, errors = np.random.default_rng(0), []
    shared, goals = rng.normal(size=25), 12 * np.eye(25)[[0, 4, 20, 24]]
    for tasks in (goals[[0] * 4], goals):
        pieces = []
        for n, task in enumerate(tasks):
            demos = birl.simulate(
                ROOM, shared + task, birl.SoftOptimal(), episodes=100, steps=8, seed=n
            )
            pieces.append(birl.Choices(demos, birl.SoftOptimal(), offset=task, mdp=ROOM.replace()))
        idata = birl.fit(birl.Model(ROOM, birl.StateReward(NORMAL), *pieces), "map")
        errors.append(np.std(point(idata) - shared))
    assert errors[1] < 0.85 * errors[0]


def paths(weights, start, switch, episode):
    """Every path of components through an episode, and its [..., path] log joint probability."""
    ways = np.array(list(itertools.product(range(2), repeat=len(episode))))
    signs = 2 * np.array(episode) - 1
    joint = np.log(start[..., ways[:, 0]]) + np.log(switch[..., ways[:, :-1], ways[:, 1:]]).sum(-1)
    return ways, joint + log_expit(weights[..., ways] * signs).sum(axis=-1)


@pytest.mark.slow
def test_switching_matches_the_sum_over_paths_and_importance_sampling():
    episodes = [[1, 1, 1, 0, 0, 0], [0], [1, 1], [0, 0, 1]]
    reward = birl.Switching(BIAS, 2, stickiness=3)
    idata = birl.fit(birl.Model(COIN, reward, birl.Choices(tosses(*episodes), birl.Boltzmann(1))))
    posterior = idata["posterior"]
    drawn = (
        posterior["weights"].values[..., 0],
        posterior["start"].values,
        posterior["switch"].values,
    )
    each = [paths(*drawn, episode) for episode in episodes]
    expected = np.stack([logsumexp(joint, axis=-1) for _, joint in each], axis=-1)
    assert_allclose(idata["log_likelihood"]["choices"], expected)
    second = np.concatenate([softmax(joint, -1).mean(axis=(0, 1)) @ ways for ways, joint in each])
    assert_allclose(birl.membership(idata)[:, 1], second)
    assert_allclose(birl.membership(idata, tosses(episodes[0]), draws=10**6)[:, 1], second[:6])

    def label_free(weights, start, switch):
        stays = switch[..., 0, 0] + switch[..., 1, 1]
        return np.stack([weights.max(axis=-1), (start * weights).sum(axis=-1), stays], axis=-1)

    rng, count = np.random.default_rng(0), 50_000
    rows = np.stack([rng.dirichlet(row, count) for row in ([4, 1], [1, 4])], axis=1)
    prior = 2 * rng.normal(size=(count, 2)), rng.dirichlet([1, 1], count), rows
    weights = sum(logsumexp(paths(*prior, episode)[1], axis=-1) for episode in episodes)
    expected = oracles.weighted_moments(label_free(*prior), weights)
    oracles.assert_moments(label_free(*drawn), *expected, slack=0.03)


def tour(goals, seed, steps=10, rationality=20):
    """An episode that heads for each goal in turn."""
    states, actions = [12], []
    for goal in goals:
        here = ROOM.replace(initial=np.eye(25)[states[-1]])
        agent, seed = birl.Boltzmann(rationality), 7 * seed + 1
        segment = birl.simulate(here, np.eye(25)[goal], agent, episodes=1, steps=steps, seed=seed)[
            0
        ]
        states, actions = [*states, *segment[0][1:]], [*actions, *segment[1]]
    return states, actions


def test_planted_switch_times_are_found(tmp_path):
    demos = birl.Demonstrations([tour([0, 24, 0], seed) for seed in range(6)])
    reward = birl.Switching(birl.StateReward(NORMAL), 2)
    fitted = birl.fit(birl.Model(ROOM, reward, birl.Choices(demos, birl.SoftOptimal())), "map")
    fitted.to_netcdf(tmp_path / "fit.nc")
    idata = xr.load_datatree(tmp_path / "fit.nc")
    active = birl.clusters(idata).values.reshape(6, 30)
    assert np.mean(active == np.repeat([0, 1, 0], 10)) > 0.95
    bars, path = birl.plot_episode(idata, 1)
    assert_allclose(bars.patches[0].get_data().values, birl.membership(idata)[30:60, 0])
    assert_allclose(path.lines[0].get_xdata().round(), demos[1][0] % 5)
    plt.close("all")


@pytest.mark.slow
@pytest.mark.optimised
def test_switching_rewards_predict_the_mice_better_and_one_leads_to_the_water(mirror):
    script = runpy.run_path(str(ROOT / "models" / "labyrinth_switching.py"))
    idata = birl.fit(script["build"](), "map")
    assert script["held_out"](idata, 3) > -0.873680 + 0.12
    assert script["at_the_water"](idata).max() > 0.7


LINE = birl.worlds.chain(4, discount=0.8, slip=0.1)
STATES, ACTIONS = np.array([1, 1, 2, 2, 3]), np.array([0, 0, 1, 1, 0])
STEPS = birl.Demonstrations([([s], [a]) for s, a in zip(STATES, ACTIONS, strict=True)])


@pytest.mark.slow
def test_subgoals_match_enumeration_of_partitions_with_an_inferred_rationality():
    agent, reward = birl.Boltzmann(dist.Gamma(4, 2)), birl.Subgoals(concentration=1.5)
    idata = birl.fit(birl.Model(LINE, reward, birl.Choices(STEPS, agent)))
    rationality = oracles.quantile_points(stats.gamma(4, scale=0.5), 200)
    fits = log_policy(LINE, np.eye(4), rationality[:, None, None, None])[..., STATES, ACTIONS]
    weights, shares = [], []
    for way in oracles.partitions(tuple(range(5))):
        scores = np.array([fits[..., group].sum(axis=-1) for group in way])
        prior = sum(np.log(1.5 / 4) + gammaln(len(group)) for group in way)
        weights.append(prior + logsumexp(scores, axis=-1).sum(axis=0))
        aimed = np.tensordot([len(group) for group in way], softmax(scores, axis=-1), 1)
        shares.append((aimed + 1.5 / 4) / 6.5)
    expected = np.einsum("wr,wrg->g", softmax(weights), shares)
    oracles.assert_rate(idata["posterior"]["subgoal_shares"].values, expected)
    moments = oracles.weighted_moments(rationality, logsumexp(weights, axis=0))
    oracles.assert_moments(idata["posterior"]["rationality"], *moments, slack=0.02)


@pytest.mark.slow
def test_spatial_subgoals_match_enumeration_of_links():
    reward = birl.SpatialSubgoals(reach=1.5, concentration=0.4)
    idata = birl.fit(birl.Model(LINE, reward, birl.Choices(STEPS, birl.Boltzmann(2))), draws=15_000)
    fits = log_policy(LINE, np.eye(4), 2)[:, STATES, ACTIONS]
    nearness = np.exp(-np.abs(np.arange(4)[:, None] - np.arange(4)) / 1.5) - 0.6 * np.eye(4)
    weights, goals = [], []
    for links in itertools.product(range(4), repeat=4):
        count, group = connected_components(np.eye(4)[[*links]], directed=False)
        scores = np.array([fits[:, group[STATES] == n].sum(axis=1) for n in range(count)])
        marginals = logsumexp(scores, axis=1) - np.log(4)
        weights.append(np.log(nearness[range(4), links]).sum() + marginals.sum())
        goals.append(softmax(scores, axis=1)[group])
    drawn = idata["posterior"]["subgoal"].values
    oracles.assert_rate(drawn[..., None] == np.arange(4), np.tensordot(softmax(weights), goals, 1))
    assert_allclose(idata["log_likelihood"]["choices"], fits[drawn[..., STATES], range(5)])


@pytest.mark.slow
@pytest.mark.optimised
def test_subgoal_mass_sits_on_planted_waypoints():
    demos = birl.Demonstrations([tour([4, 20], seed, steps=8) for seed in range(5)])
    idata = birl.fit(birl.Model(ROOM, birl.Subgoals(), birl.Choices(demos, birl.Boltzmann(20))))
    shown = birl.plot_reward(idata)[0].images[0].get_array().ravel()
    assert_allclose(shown[[4, 20]], 0.5, atol=0.1)
    plt.close("all")


@pytest.mark.slow
def test_spatial_subgoals_predict_unvisited_states_better():
    goal = np.where(np.arange(25) < 10, 4, 20)
    best = log_policy(ROOM, np.eye(25), 20)[goal, range(25)].argmax(axis=1)
    agent, scores = birl.Boltzmann(20), []
    seen, unseen = (
        birl.Demonstrations([([s], [best[s]]) for s in states])
        for states in ([*range(0, 25, 2)] * 3, range(1, 25, 2))
    )
    for reward in (birl.Subgoals(), birl.SpatialSubgoals()):
        idata = birl.fit(birl.Model(ROOM, reward, birl.Choices(seen, agent)))
        held_out = birl.log_likelihood(idata, birl.Model(ROOM, reward, birl.Choices(unseen, agent)))
        scores.append(np.log(np.exp(held_out["choices"]).mean(("chain", "draw"))).mean())
    assert scores[1] > scores[0] + 0.1


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.slow
def test_robust_choices_match_quadrature(per):
    episodes = [[1] * 7, [1] * 5 + [0], [0, 0, 1, 0]]
    evidence = birl.RobustChoices(tosses(*episodes), birl.Boltzmann(1), per=per)
    idata = birl.fit(birl.Model(COIN, BIAS, evidence))
    units = episodes if per == "episode" else [[a] for episode in episodes for a in episode]

    def parts(x):
        good = np.array([expit(x[:, :1] * (2 * np.array(u) - 1)).prod(axis=1) for u in units])
        return x[:, 1] * good, (1 - x[:, 1]) * 0.5 ** np.array([[len(u)] for u in units])

    axes = [oracles.quantile_points(d, 400) for d in (stats.norm(0, 2), stats.beta(9, 1))]
    mean, sd = oracles.quadrature(lambda x: np.log(sum(parts(x))).sum(axis=0), *axes)
    posterior = idata["posterior"]
    drawn = np.stack([posterior["weights"][..., 0], posterior["reliability"]], axis=-1)
    oracles.assert_moments(drawn, mean, sd, slack=0.02)
    good, bad = parts(drawn.reshape(-1, 2))
    listed = birl.suspects(idata, least=0).sort_values(["episode", per])
    assert_allclose(listed["probability"], (bad / (good + bad))[:, ::10].mean(axis=1))
    assert_allclose(
        idata["log_likelihood"]["robustchoices"].sum("episode").values.ravel(),
        np.log(good + bad).sum(0),
    )


def test_corrupt_steps_are_flagged_and_do_little_harm():
    rng, agent = np.random.default_rng(0), birl.Boltzmann(5)
    features = rng.normal(size=(25, 8))
    truth = features @ rng.normal(size=8)
    chances = np.exp(log_policy(ROOM, truth, 5))
    states = rng.integers(25, size=300)
    clean = (chances[states].cumsum(axis=1) < rng.random((300, 1))).sum(axis=1)
    corrupt = np.where(np.arange(300) < 30, chances[states].argmin(axis=1), clean)

    def fitted(kind, actions):
        demos = birl.Demonstrations([([s], [a]) for s, a in zip(states, actions, strict=True)])
        return birl.fit(
            birl.Model(ROOM, birl.LinearReward(features, NORMAL), kind(demos, agent)), "map"
        )

    robust = fitted(birl.RobustChoices, corrupt)
    flagged = set(birl.suspects(robust)["episode"])
    assert len(flagged ^ set(range(30))) <= 2
    fits = [robust, fitted(birl.Choices, clean), fitted(birl.Choices, corrupt)]
    harm, least, most = (regret(ROOM, point(idata), truth) for idata in fits)
    assert harm <= least + 0.2 * (most - least)


@pytest.mark.slow
def test_a_step_is_suspect_by_the_reward_of_its_own_cluster():
    demos = tosses(*[[1] * 30] * 3, *[[0] * 30] * 2, [0] * 29 + [1])
    evidence = birl.RobustChoices(demos, birl.Boltzmann(5), reliability=0.9)
    listed = birl.suspects(birl.fit(birl.Model(COIN, birl.Mixture(BIAS, 2), evidence), "map"))
    assert listed[["episode", "step"]].values.tolist() == [[5, 29]]


def test_stepwise_rewards_refuse_evidence_about_whole_episodes():
    with pytest.raises(ValueError, match="step by step"):
        birl.Model(COIN, birl.Switching(BIAS, 2), birl.Scores(tosses([0], [1]), [0, 1]))
    with pytest.raises(ValueError, match="state indices from 0 to 3"):
        birl.Model(LINE, birl.Subgoals(candidates=[4]), birl.Choices(STEPS, birl.Boltzmann(1)))


def test_episodes_without_agents_are_newcomers_to_a_mixture_of_agents():
    seen = tosses([1] * 9, [0] * 9, agents=["ann", "bob"])
    model = birl.Model(COIN, birl.Mixture(BIAS, 2), birl.Choices(seen, birl.Boltzmann(1)))
    idata, new = birl.fit(model, "map"), ([0, 0, 1], [1, 1])
    found = birl.membership(idata, tosses(*new))
    heads = expit(point(idata, "weights")[:, 0])
    joint = point(idata, "shares") * np.array([heads * (1 - heads) ** 2, heads**2])
    assert_allclose(found, joint / joint.sum(axis=1, keepdims=True))


FITS, REPEATS = np.array([[0.6, 0.3, 0.1], [0.1, 0.5, 0.4], [0.3, 0.2, 0.5]]), np.array([15, 12, 6])


def assert_shares(log_shares, weight, rng, repeats=REPEATS):
    prior, levels = rng.dirichlet([weight] * 3, 2_000_000), np.array([0.02, 0.2, 0.6])
    expected = np.tensordot(softmax(np.log(prior @ FITS.T) @ repeats), prior[..., None] > levels, 1)
    oracles.assert_rate(np.exp(log_shares).reshape(4, -1, 3, 1) > levels, expected)


@pytest.mark.parametrize(("weight", "every"), [(0.1, 3), (2.0, 3), (2.0, 1)])
@pytest.mark.slow
def test_trades_alone_sample_the_shares_of_known_components(weight, every, monkeypatch):
    monkeypatch.setattr(trades, "NUDGE_EVERY", every)  # fresh splits would hide a faulty nudge
    rng = np.random.default_rng(0)
    drawn = [np.log([1 / 3] * 3)]
    for _ in range(8000):
        drawn.append(trades.trade_shares(drawn[-1], FITS.T, REPEATS, weight, rng))
    assert_shares(drawn[1:], weight, rng)


def test_rescaling_alone_samples_the_shares_of_known_components():
    rng, weight, repeats = np.random.default_rng(0), 1.0, np.array([3, 1, 0])
    drawn = [np.log([1 / 3] * 3)]
    for _ in range(12_000):
        drawn.append(trades.rescale_share(drawn[-1], FITS.T, repeats, weight, rng))
    assert_shares(drawn[1:], weight, rng, repeats)


def test_hard_constraints_bind_only_their_own_task_of_a_hierarchy():
    heads, tails = birl.Optimality([1], name="heads"), birl.Optimality([0], name="tails")
    idata = birl.fit(birl.Model(COIN, birl.Hierarchical(BIAS, spread=1.0), heads, tails))
    rng = np.random.default_rng(0)
    prior = rng.normal(0, 2, (10**6, 1)) + rng.normal(size=(10**6, 2))
    kept = prior[(prior[:, 0] > 0) & (prior[:, 1] < 0)]
    oracles.assert_moments(idata["posterior"]["weights"][..., 0], kept.mean(0), kept.std(0))
    with pytest.raises(ValueError, match="hard constraints of 'heads'"):
        birl.Model(COIN, birl.Mixture(BIAS, 2, by="evidence"), heads, tails)
