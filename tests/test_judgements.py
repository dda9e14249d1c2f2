"""Rankings, preferences, ratings and scores as evidence."""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from problems import LAKE, gallery, point, slow_after, wandering
from scipy import stats
from scipy.special import expit

import bayesirl as birl
from bayesirl.inference.target import Target

NORMAL = dist.Normal(0, 1)
CHAIN = birl.worlds.chain(3, discount=0.9, slip=0.3)
DEMOS = birl.simulate(CHAIN, [0, 0, 1], birl.Boltzmann(0), episodes=7, steps=4, seed=1)
COUNTS = oracles.visit_matrix(DEMOS, 3)
RANKS = [2, 1, 5, 2, 7, 4, 5]
KINDS = {
    "ranking": lambda demos, **more: birl.Ranking(demos, RANKS, **more),
    "rwsd": lambda demos, **more: birl.RWSDMatch(demos, RANKS, temperature=1e-3, **more),
    "pairs": lambda demos, **more: birl.Preferences(demos, [(0, 2), (3, 1)], [1, 0.5], **more),
    "stars": lambda demos, **more: birl.Ratings(demos, RANKS, cutpoints=range(4), **more),
    "scores": lambda demos, **more: birl.Scores(demos, RANKS, noise=2, **more),
    "experts": lambda demos, **more: birl.RankedExperts(demos, RANKS, **more),
}


def log_terms(model, **values):
    """The pointwise log-likelihood of the only evidence, at given values of the unknowns."""
    target = Target(model, "own")
    x = np.concatenate([np.ravel(values[block.name]) for block in target.blocks])
    return np.asarray(*target.evaluate(x).terms.values())


def on_chain(*evidence, prior=NORMAL):
    return birl.Model(CHAIN, birl.StateReward(prior), *evidence)


def noisy_ranks(demos, reward, noise, seed=0):
    returns = oracles.visit_matrix(demos, 16) @ reward
    return stats.rankdata(-returns + noise * np.random.default_rng(seed).normal(size=len(demos)))


def held_out_agreement(idata, demos, truth):
    """Kendall's τ between a draw's returns and the true ones."""
    draws, ranks = birl.return_draws(idata, demos).values[0, ::20], noisy_ranks(demos, truth, 0)
    return np.mean([stats.kendalltau(-returns, ranks)[0] for returns in draws])


@pytest.mark.slow
def test_ranking_with_ties_rankers_and_choices_matches_importance_sampling():
    rng = np.random.default_rng(0)
    reward, rationality = rng.normal(size=(200_000, 3)), rng.gamma(4, 1 / 4, (200_000, 2))
    returns = reward @ COUNTS.T
    weights = oracles.plackett_luce(rationality[:, :1] * returns, RANKS)
    weights += oracles.plackett_luce(rationality[:, 1:] * returns[:, [6, 0, 3]], [1, 2, 3])
    weights += oracles.state_log_likelihood(CHAIN, DEMOS[:2], reward, temperature=1, sweeps=90)
    rankings = {"ann": RANKS, "bob": {6: 1, 0: 2, 3: 3}}
    ranking = birl.Ranking(DEMOS, rankings, rationality=dist.Gamma(4, 4).expand([2]))
    idata = birl.fit(on_chain(ranking, birl.Choices(DEMOS[:2], birl.SoftOptimal())))
    for name, draws in {"reward": reward, "rationality": rationality}.items():
        expected = oracles.weighted_moments(draws, weights)
        oracles.assert_moments(idata["posterior"][name], *expected, slack=0.02)
    assert idata["log_likelihood"]["ranking_ranker"].values.tolist() == ["ann", "bob"]
    assert idata["log_likelihood"]["choices"].shape[2:] == (2,)
    assert "direction" not in idata.attrs  # the choices fix the scale


def test_rwsd_match_matches_importance_sampling_and_reports_the_direction(tmp_path):
    model = on_chain(birl.RWSDMatch(DEMOS, RANKS))
    reward = np.random.default_rng(0).normal(size=(400_000, 3))
    loss = oracles.rwsd_loss(reward @ COUNTS.T, COUNTS, RANKS)
    weights = -loss / model.evidence["rwsdmatch"].temperature
    birl.fit(model, draws=4000).to_netcdf(tmp_path / "fit.nc")
    idata = xr.load_datatree(tmp_path / "fit.nc")
    direction = reward / np.linalg.norm(reward, axis=1, keepdims=True)
    for name, draws in {"reward": reward, "reward_direction": direction}.items():
        expected = oracles.weighted_moments(draws, weights)
        oracles.assert_moments(idata["posterior"][name], *expected, slack=0.01)
    table = birl.summary(idata)
    assert table.index.tolist() == [f"reward_direction[{n}]" for n in range(3)]
    assert "Only the reward's direction" in " ".join(table.notes)
    assert "is a loss" in " ".join(table.notes)

    returns = idata["posterior"]["reward"].values @ COUNTS.T
    assert_allclose(birl.return_draws(idata), returns, atol=1e-12)
    ax = birl.plot_ranks(idata, draws=16_000)
    inferred = stats.rankdata(-birl.return_draws(idata).values.reshape(-1, 7), axis=1)
    drawn = sorted(zip(stats.rankdata(RANKS), np.median(inferred, axis=0), strict=True))
    assert sorted(map(tuple, ax.lines[0].get_xydata())) == drawn
    assert "rests on a loss" in ax.figure.get_supxlabel()
    ax = birl.plot_violins(idata, ["far", "far", None])
    means = idata["posterior"]["reward_direction"].mean(("chain", "draw"))
    assert_allclose(ax.lines[0].get_ydata(), means[:2])
    plt.close("all")


@pytest.mark.parametrize("evidence", [birl.RWSDMatch, birl.Ranking])
@pytest.mark.slow
def test_default_fits_converge_on_the_lake(evidence):
    idata = birl.fit(gallery("frozen_lake_ranks")(200, evidence))
    assert birl.summary(idata)["r_hat"].max() <= 1.01


@pytest.mark.slow
@pytest.mark.optimised
def test_the_rwsd_loss_ignores_scale_and_a_colder_one_ranks_new_episodes_better():
    truth, demos = np.random.default_rng(0).normal(size=16), wandering(100)
    ranks, new, agreement = noisy_ranks(demos, truth, 1), wandering(100, seed=1), []
    for temperature in (1, 1e-3, 1e-5):
        match = birl.RWSDMatch(demos, ranks, temperature=temperature)
        model = birl.Model(LAKE, birl.StateReward(NORMAL), match)
        agreement += [held_out_agreement(birl.fit(model), new, truth)]
    assert abs(agreement[0]) < 0.15
    assert agreement[0] + 0.2 < agreement[1] < agreement[2] - 0.1
    counts = oracles.visit_matrix(demos, 16)
    expected = -oracles.rwsd_loss((counts @ truth)[None], counts, ranks) / 1e-5
    for scale in (1e-6, 1, 1e6):
        assert_allclose(log_terms(model, reward=scale * truth), expected, rtol=1e-7)


@pytest.mark.parametrize(("episodes", "noise"), [(40, 1), (400, 8)])
@pytest.mark.slow
@pytest.mark.optimised
def test_the_default_temperature_is_informative_and_covers_the_truth(episodes, noise):
    covered, agreement, new = [], [], wandering(100, seed=9)
    for seed in range(4):
        truth, demos = np.random.default_rng(seed).normal(size=16), wandering(episodes, seed)
        match = birl.RWSDMatch(demos, noisy_ranks(demos, truth, noise, seed + 10))
        idata = birl.fit(birl.Model(LAKE, birl.StateReward(NORMAL), match))
        agreement += [held_out_agreement(idata, new, truth)]
        table, truth = birl.summary(idata), truth / np.linalg.norm(truth)
        covered += [(table["5%"] < truth) & (truth < table["95%"])]
    assert np.mean(covered) >= 0.8
    assert np.mean(agreement) > 0.3  # the prior's is 0


@pytest.mark.parametrize("method", ["nuts", "map", "laplace", "vi"])
def test_gradient_methods_ask_for_softness(method):
    with pytest.raises(ValueError, match="softness above 0"):
        birl.fit(on_chain(birl.RWSDMatch(DEMOS, RANKS)), method)


def test_map_on_soft_ranks_finds_the_best_direction():
    vectors = np.random.default_rng(0).normal(size=(50, 2))
    ranks = stats.rankdata(-vectors @ [1, -2] + np.random.default_rng(1).normal(size=50))
    angles = np.linspace(-np.pi, np.pi, 4001)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    returns = circle @ vectors.T
    returns /= 0.1 * returns.std(axis=1, keepdims=True)
    soft = 0.5 + expit(returns[:, :, None] - returns[:, None]).sum(axis=2)
    parts = np.maximum(np.hstack([vectors, -vectors]), 0)
    loss = oracles.jensenshannon(soft @ parts, ((51 - ranks) @ parts)[None], axis=1)
    reward = birl.LinearReward(None, NORMAL, names="ab")
    idata = birl.fit(birl.Model(None, reward, birl.RWSDMatch(vectors, ranks, softness=0.1)), "map")
    assert_allclose(point(idata, "weights_direction"), circle[loss.argmin()], atol=2e-3)


@pytest.mark.parametrize("kind", slow_after(2, KINDS))
def test_every_form_of_reward_and_episode_gives_the_same_likelihood(kind):
    make, reward, known = KINDS[kind], np.array([0.3, -1, 0.8]), {"tie_weight": 0.7}
    expected = log_terms(on_chain(make(DEMOS, discount=0.8)), reward=reward, **known)
    mixing = np.array([[1, 2, 0], [0, 1, 0], [1, 0, 3.0]])
    linear = birl.LinearReward(mixing, NORMAL)
    states_only = birl.Demonstrations([(states, None) for states, _ in DEMOS])
    steps = [np.eye(3)[states] for states, _ in DEMOS]
    stateless, prior = birl.LinearReward(None, NORMAL.expand([3])), dist.Beta(2, 2)
    known |= {"reward": reward, "discount": 0.8}
    for form, evidence, weights in [
        (birl.StateReward(NORMAL, states=3), make(states_only, discount=prior), None),
        (linear, make(DEMOS, discount=0.8), np.linalg.solve(mixing, reward)),
        (linear, make(DEMOS, discount=prior), np.linalg.solve(mixing, reward)),
        (stateless, make(steps, discount=prior), reward),
    ]:
        found = log_terms(birl.Model(None, form, evidence), weights=weights, **known)
        assert_allclose(found, expected, rtol=1e-9)
    whole = log_terms(on_chain(make(DEMOS)), **known)
    found = log_terms(birl.Model(None, stateless, make(COUNTS)), weights=reward, **known)
    assert_allclose(found, whole, rtol=1e-9)
    assert not np.allclose(whole, expected)


def test_a_state_action_return_counts_decisions_and_large_tables_stay_sparse():
    mdp = birl.worlds.chain(400, discount=0.9)
    demos = birl.simulate(mdp, np.zeros(400), birl.Boltzmann(0), episodes=50, steps=3, seed=0)
    table = np.random.default_rng(0).normal(size=(400, 2))
    returns = [table[states[:-1], actions].sum() for states, actions in demos]
    model = birl.Model(mdp, birl.StateActionReward(NORMAL), birl.Scores(demos, [1] * 50, noise=2))
    assert_allclose(log_terms(model, reward=table), stats.norm.logpdf(1, returns, 2))


def test_preferences_and_ratings_have_their_textbook_probabilities():
    reward = np.array([0.3, -1, 0.8])
    worth = np.exp(2 * COUNTS @ reward)
    pairs = birl.Preferences(DEMOS, [(0, 2)] * 3, [1, 0, 0.5], rationality=2, tie_weight=0.7)
    odds = np.array([worth[0], worth[2], 0.7 * np.sqrt(worth[0] * worth[2])])
    assert_allclose(np.exp(log_terms(on_chain(pairs), reward=reward)), odds / odds.sum())
    strict = birl.Preferences(DEMOS, [(0, 2)] * 2, [1, 0], rationality=2)
    assert_allclose(np.exp(log_terms(on_chain(strict), reward=reward)), odds[:2] / odds[:2].sum())
    words, levels = ["b", "a", "d", "a", "b", "d", "d"], "abcd"
    stars = birl.Ratings(DEMOS, words, levels=levels, cutpoints=[-1, 0.5, 1], rationality=2)
    shares = np.diff(expit(np.array([-np.inf, -1, 0.5, 1, np.inf]) - np.log(worth)[:, None]))
    expected = shares[range(7), [levels.index(word) for word in words]]
    assert_allclose(np.exp(log_terms(on_chain(stars), reward=reward)), expected)


@pytest.mark.parametrize("pair", [(0, 1), (1, 0)])
def test_ties_alone_give_a_posterior_symmetric_about_no_difference(pair):
    reward = birl.LinearReward(None, NORMAL, names="ab")
    idata = birl.fit(birl.Model(None, reward, birl.Preferences(np.eye(2), [pair] * 5, [0.5] * 5)))

    def density(x):
        ties = 5 * (x[:, 1] - np.logaddexp(x[:, 1], np.log(2 * np.cosh(x[:, 0] / 2))))
        return ties - x[:, 0] ** 2 / 4 - x[:, 1] ** 2 / 4.5

    sd = oracles.quadrature(density, *[np.linspace(-10, 10, 201)] * 2)[1][0]
    oracles.assert_moments(idata["posterior"]["weights"].values @ [1, -1], 0, sd)


def test_scores_give_conjugate_regression_and_under_a_flat_prior_least_squares():
    design = oracles.visit_matrix(DEMOS, 3, discount=0.7)
    scores = birl.Scores(DEMOS, RANKS, noise=0.5, discount=0.7)
    covariance = np.linalg.inv(np.eye(3) + design.T @ design / 0.25)
    mean = covariance @ design.T @ RANKS / 0.25
    draws = birl.fit(on_chain(scores))["posterior"]["reward"]
    oracles.assert_moments(draws, mean, np.sqrt(np.diag(covariance)))
    found = point(birl.fit(on_chain(scores, prior=birl.Flat()), "map"))
    assert_allclose(found, np.linalg.lstsq(design, RANKS)[0], atol=1e-6)


def test_faultless_scores_still_converge():
    vectors = np.random.default_rng(0).normal(size=(40, 3))
    reward = birl.LinearReward(None, NORMAL, names="abc")
    idata = birl.fit(birl.Model(None, reward, birl.Scores(vectors, vectors @ [1, -2, 0.5])))
    assert_allclose(birl.plot_reward(idata).lines[0].get_ydata(), [1, -2, 0.5], atol=1e-3)
    plt.close("all")


def test_five_bins_recover_the_order_of_returns():
    truth, demos = np.random.default_rng(0).normal(size=16), wandering(200)
    stars = np.ceil((201 - noisy_ranks(demos, truth, 1)) / 40)
    idata = birl.fit(birl.Model(LAKE, birl.StateReward(NORMAL), birl.Ratings(demos, stars)))
    inferred = birl.return_draws(idata).mean(("chain", "draw"))
    assert stats.spearmanr(inferred, oracles.visit_matrix(demos, 16) @ truth)[0] > 0.97
    assert (np.diff(idata["posterior"]["cutpoints"]) > 0).all()


def test_planning_on_preferences_beats_the_best_demonstration():
    mdp = birl.worlds.gridworld(["S...", "....", "....", "...."], discount=0.95)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(16, 4))
    truth = features @ rng.normal(size=4)
    demos = birl.simulate(mdp, truth, birl.Boltzmann(0), episodes=40, steps=20, seed=0)
    returns, pairs = oracles.visit_matrix(demos, 16) @ truth, rng.permutation(40).reshape(20, 2)
    wins = rng.random(20) < expit(returns[pairs] @ [1, -1])
    reward = birl.LinearReward(features, NORMAL)
    idata = birl.fit(birl.Model(mdp, reward, birl.Preferences(demos, pairs, wins)), "map")
    planned = birl.simulate(mdp, point(idata), birl.Boltzmann(1e6), episodes=1, steps=20, seed=0)
    assert (oracles.visit_matrix(planned, 16) @ truth)[0] > returns.max()


def test_expert_values_come_out_in_rank_order():
    skills = {"poor": 0, "best": 100, "fair": 15}
    episodes = [one for skill in skills.values() for one in wandering(30, rationality=skill)]
    demos = birl.Demonstrations(episodes, agents=np.repeat(list(skills), 30))
    experts = birl.RankedExperts(demos, {"poor": 3, "best": 2, "fair": 1})
    idata = birl.fit(birl.Model(LAKE, birl.StateReward(NORMAL), experts), "map")
    poor, best, fair = (oracles.visit_matrix(demos, 16) @ point(idata)).reshape(3, 30).mean(axis=1)
    assert_allclose([fair - best, best - poor], 1, atol=1e-3)  # the least norm meets both exactly


def test_what_rankings_cannot_tell_is_said():
    demos = wandering(30, steps=1000)
    ranking = birl.Ranking(demos, range(30), rationality=dist.LogNormal(0, 0.2))

    def scaled(shape):
        return 2 * numpyro.sample("noise", NORMAL.expand(shape))

    idata = birl.fit(birl.Model(LAKE, birl.StateReward(scaled), ranking), "map")
    table = birl.summary(idata)
    assert table.index[0] == "reward_direction[0]"
    assert "every terminal state's reward" in " ".join(table.notes)
    assert "confounded with the inferred rationality" in " ".join(table.notes)
    with pytest.raises(ValueError, match="cannot fix the reward's scale"):
        birl.fit(on_chain(birl.RWSDMatch(DEMOS, RANKS), prior=birl.Flat()))


def test_masked_ranks_and_text_ids_give_the_same_partial_ranking():
    named = birl.Demonstrations(DEMOS, ids=list("gfedcba"))
    masked = np.ma.masked_equal([[0, 2, 0, 0, 1, 0, 3]], 0)
    expected = oracles.plackett_luce(COUNTS[[1, 4, 6]] @ [1, 0, -1.0], [2, 1, 3])
    for ranks in (masked, {"f": 2, "c": 1, "a": 3}):
        found = log_terms(on_chain(birl.Ranking(named, ranks)), reward=[1, 0, -1.0])
        assert_allclose(found, [expected])


CUT = birl.Demonstrations([([0], [1]), ([0, 4], [1])])


@pytest.mark.parametrize(
    "make", [birl.Ranking, birl.RWSDMatch, birl.RankedExperts, lambda *a: birl.rwsd(CHAIN, *a)]
)
@pytest.mark.parametrize(
    ("ranks", "message"),
    [([1, 2], "there are 7 episodes"), ([1] * 6 + [np.nan], r"\[6\] is nan"), ([3] * 7, "tied")],
)
def test_bad_ranks_are_refused(make, ranks, message):
    with pytest.raises(ValueError, match=message):
        make(DEMOS, ranks)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: birl.Preferences(DEMOS, [(0, 1), (2, 2)]),
            "compares episode 2 with itself",
        ),
        (lambda: birl.Preferences(DEMOS, [(0, -1)]), "names episode -1"),
        (lambda: birl.Preferences(DEMOS, [(0, 1)], [2]), r"outcomes\[0\] is 2"),
        (lambda: birl.Preferences(DEMOS, [(0, 1)], [0.5], tie_weight=0), "tie_weight must lie"),
        (lambda: birl.Ranking(DEMOS, {0: 1, "0": 2, 1: 3}), "twice"),
        (lambda: birl.Ranking(DEMOS, RANKS, rationality=[1, 2]), "Give one number"),
        (lambda: birl.Ranking(list(DEMOS), RANKS), "Give Demonstrations"),
        (lambda: birl.Ranking(COUNTS, RANKS, discount=0.9), "A discount needs each step"),
        (lambda: on_chain(birl.Ranking(COUNTS[:, :2], RANKS)), "2 features"),
        (lambda: birl.Ratings(DEMOS, [4] * 7), "tied"),
        (lambda: birl.Ratings(DEMOS, RANKS, levels=range(6)), "rating 7 is not among"),
        (lambda: birl.Ratings(DEMOS, RANKS, cutpoints=NORMAL.expand([4])), "ordered"),
        (lambda: birl.RWSDMatch(DEMOS, RANKS, temperature=dist.Gamma(1)), "not a prior"),
        (lambda: birl.Model(LAKE, birl.StateReward(NORMAL), birl.Ranking(CUT, [1, 2])), "final"),
        (lambda: birl.rank_difference(CHAIN, DEMOS, RANKS, distance=lambda *_: -1), "returned -1"),
    ],
)
def test_bad_judgements_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
