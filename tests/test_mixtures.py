"""Mixtures of rewards, against enumeration of their partitions."""

import itertools
from dataclasses import replace

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from problems import point, slow_after
from scipy import stats
from scipy.special import gammaln, log_expit, logsumexp, softmax

import bayesirl as birl
from bayesirl.inference.discrete import partitions, split_merge
from bayesirl.inference.discrete.component import Annealer, Component
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.target import Target

NORMAL = dist.Normal(0, 1)
# One state, in which action 1 pays the weight: P(action 1) = σ(rationality · weight).
COIN = birl.MDP(np.ones((1, 2, 1)), discount=0.5)
HEADS, TOSSES = np.array([0, 1, 4, 5, 3]), 6
GRID = oracles.quantile_points(stats.norm(0, 2), 2000)


@pytest.fixture(autouse=True)
def enough_draws_to_judge(monkeypatch):
    monkeypatch.setattr("bayesirl.inference.convergence.LEAST_ESS", 600)
    monkeypatch.setattr(split_merge, "MOST_WORK", 10**7)


def coin(prior=None):
    return birl.LinearReward([[[0], [1]]], dist.Normal(0, 2) if prior is None else prior)


def tosses(heads=HEADS, count=TOSSES, **labels):
    return birl.Demonstrations([([0] * count, np.arange(count) < n) for n in heads], **labels)


def coins(reward, demos=None, rationality=1):
    return birl.Model(COIN, reward, birl.Choices(demos or tosses(), birl.Boltzmann(rationality)))


def fits_at(weights, heads=HEADS, count=TOSSES):
    weights = np.asarray(weights)[..., None]
    return heads * log_expit(weights) + (count - heads) * log_expit(-weights)


def restaurant(way, concentration):
    groups = len(way) * np.log(concentration) + sum(gammaln(len(group)) for group in way)
    return groups + gammaln(concentration) - gammaln(concentration + sum(map(len, way)))


def enumerated(fits, log_prior=lambda way: restaurant(way, 1)):
    """Each partition and its log weight, from [..., grid point, owner] log-likelihoods."""
    ways = list(oracles.partitions(tuple(range(fits.shape[-1]))))

    def marginal(group):
        return logsumexp(fits[..., group].sum(axis=-1), axis=-1) - np.log(fits.shape[-2])

    return ways, np.array([log_prior(way) + sum(map(marginal, way)) for way in ways])


def assert_partitions(idata, ways, log_weights):
    chances, labels = softmax(log_weights), idata["posterior"]["label"].values
    pairs = list(itertools.combinations(range(labels.shape[2]), 2))
    together = [[any({*pair} <= {*group} for group in way) for pair in pairs] for way in ways]
    first, second = np.transpose(pairs)
    oracles.assert_rate(labels[..., first] == labels[..., second], chances @ together)
    counts = idata["posterior"]["n_clusters"].values[..., None] == np.arange(1, 4)
    oracles.assert_rate(counts, np.bincount([len(way) for way in ways], chances)[1:4])


@pytest.mark.parametrize("method", slow_after(1, ["auto", "policywalk", "nuts"]))
@pytest.mark.optimised
def test_a_dirichlet_process_matches_enumeration(method):
    settings = {"draws": 1500} if method == "nuts" else {}
    idata = birl.fit(coins(birl.DPMixture(coin(), truncation=10)), method, **settings)
    ways, log_weights = enumerated(fits := fits_at(GRID))
    assert_partitions(idata, ways, log_weights)
    own = [softmax(fits[:, next(g for g in way if 0 in g)].sum(axis=1)) for way in ways]
    expected = oracles.weighted_moments(GRID, np.log(softmax(log_weights) @ own))
    posterior = idata["posterior"]
    first = posterior["weights"].isel(component=posterior["label"].isel(episode=0, drop=True))
    oracles.assert_moments(first, *expected)
    mixed = np.log(posterior["shares"].values)[..., None] + fits_at(posterior["weights"][..., 0])
    assert_allclose(idata["log_likelihood"]["choices"], logsumexp(mixed, axis=2), atol=1e-9)


@pytest.mark.slow
@pytest.mark.optimised
def test_annealed_regrouping_alone_is_exact(monkeypatch):
    monkeypatch.setattr(split_merge.Sweep, "relabel", lambda *_: None)
    monkeypatch.setattr(split_merge, "ENOUGH", 0.8)
    monkeypatch.setattr(partitions, "MOST_OWNERS", 0)
    heads = np.array([2, 8, 15, 20])
    idata = birl.fit(coins(birl.DPMixture(coin(), truncation=5), tosses(heads, 24)))
    assert_partitions(idata, *enumerated(fits_at(GRID, heads, 24)))


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.optimised
def test_jumps_between_partitions_alone_are_exact_under_a_poor_proposal(monkeypatch):
    def tilted(shape):  # to Normal(1, 2), by a factor that empty components have too
        weights = numpyro.sample("noise", dist.Normal(0, 2).expand(shape))
        numpyro.factor("tilt", weights.sum() / 4 + 1)
        return weights

    def poor(*arguments, fit=partitions.Partitions.fit):
        good = fit(*arguments)
        references = {
            key: replace(own, centre=own.centre + own.root[0] / 3, root=1.4 * own.root, steps=2)
            for key, own in good.references.items()
        }
        return partitions.Partitions(references, {way: -len(way) / 4 for way in good.log_chances})

    monkeypatch.setattr(partitions.Partitions, "fit", poor)
    for other in ("relabel", "regroup"):
        monkeypatch.setattr(split_merge.Sweep, other, lambda *_: False)
    heads = HEADS[:4]
    idata = birl.fit(coins(birl.DPMixture(coin(tilted), truncation=5), tosses(heads)), draws=1200)
    assert_partitions(idata, *enumerated(fits_at(GRID + 1, heads)))


def test_pivoting_from_the_last_policy_gives_newtons_density_and_gradient():
    mdp, agent = birl.worlds.gridworld(["..."] * 3, discount=0.95, slip=0.2), birl.Boltzmann(2)
    demos = birl.simulate(mdp, np.eye(9)[0], agent, episodes=2, steps=9, seed=0)
    model = birl.Model(mdp, birl.Mixture(birl.StateReward(NORMAL), 2), birl.Choices(demos, agent))
    component, both = Component(Target(model), steered=True), np.ones(2)
    points = np.random.default_rng(0).normal(size=(30, 9))
    points[3], points[5] = 0, np.nan  # every action ties; and nothing may be left of a failure
    paths = [component.standing(x, both) for x in points]
    found = (annealer := Annealer(component)).follow(paths, np.zeros(0))
    assert all(hasattr(start, "inverse") for start in annealer.values.values())
    for n in set(range(30)) - {5}:
        density, gradient = component.target(points[n])
        assert_allclose(found[n].place.log_prior + found[n].place.fits.sum(), density, rtol=1e-10)
        assert n == 3 or np.allclose(found[n].slope, gradient, atol=1e-8)  # ties make a kink


@pytest.mark.slow
@pytest.mark.optimised
def test_concentration_and_a_shared_rationality_are_inferred_exactly():
    def scaled(shape):
        return 2 * numpyro.sample("noise", NORMAL.expand(shape))

    reward = birl.DPMixture(coin(scaled), concentration=dist.Gamma(2, 2), truncation=8)
    idata = birl.fit(coins(reward, rationality=dist.LogNormal(0, 0.5)))
    concentration = oracles.quantile_points(stats.gamma(2, scale=0.5), 300)[:, None]
    rationality = oracles.quantile_points(stats.lognorm(0.5), 200)
    fits = fits_at(np.outer(rationality, GRID[2::5]))
    ways, joint = enumerated(fits, lambda way: restaurant(way, concentration))
    assert_partitions(idata, ways, logsumexp(joint, axis=(1, 2)))
    for name, values, others in (
        ("concentration", concentration[:, 0], (0, 2)),
        ("rationality", rationality, (0, 1)),
    ):
        expected = oracles.weighted_moments(np.log(values), logsumexp(joint, axis=others))
        oracles.assert_moments(np.log(idata["posterior"][name]), *expected, slack=0.02)
    assert idata["posterior"]["noise"].dims[2:] == ("component", "feature")
    assert_allclose(2 * idata["posterior"]["noise"], idata["posterior"]["weights"])


@pytest.mark.slow
@pytest.mark.optimised
def test_a_finite_mixture_with_a_discrete_prior_and_two_kinds_of_evidence_matches_enumeration():
    demos, scores = tosses([0, 1, 4, 5, 3, 3], agents=list("abcdee")), [0, -2, 4, 6, 1, 0]
    levels = np.arange(-2, 3)
    reward = birl.Mixture(coin(dist.DiscreteUniform(-2, 2)), 3, concentration=2)
    choices, marks = birl.Choices(demos, birl.Boltzmann(1)), birl.Scores(demos, scores, noise=4)
    idata = birl.fit(birl.Model(COIN, reward, choices, marks))
    heads = np.array([0, 1, 4, 5, 3, 3])
    fits = fits_at(levels, heads) + stats.norm.logpdf(scores, np.outer(levels, heads), 4)
    fits = np.column_stack([fits[:, :4], fits[:, 4:].sum(axis=1)])

    def dirichlet(way):
        orders = -gammaln(4 - len(way)) if len(way) < 4 else -np.inf
        return orders + sum(gammaln(len(group) + 2) for group in way)

    assert_partitions(idata, *enumerated(fits, dirichlet))
    posterior, pointwise = idata["posterior"], idata["log_likelihood"]
    mixed = np.log(posterior["shares"].values)[..., None]
    mixed = mixed + fits[posterior["weights"].values[..., 0].astype(int) + 2]
    assert_allclose(pointwise["choices"].values + pointwise["scores"].values, logsumexp(mixed, 2))
    assert birl.clusters(idata)["agent"].values.tolist() == list("abcde")


SHOWN = np.array([3, 4, 5, 7] * 3 + [33, 35, 36, 37] * 7)  # of 40: weights near −2 and +2


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    path = tmp_path_factory.mktemp("groups") / "fit.nc"
    birl.fit(coins(birl.DPMixture(coin(), concentration=0.2), tosses(SHOWN, 40))).to_netcdf(path)
    yield xr.load_datatree(path)
    plt.close("all")


@pytest.mark.slow
@pytest.mark.optimised
def test_switched_labels_are_aligned_and_planted_clusters_found(groups):
    table = birl.summary(groups)
    rows = table.loc[["weights[0, 0]", "weights[1, 0]", "shares[0]", "shares[1]"]]
    assert_allclose(rows["mean"], [2, -2, 0.7, 0.3], atol=0.2)
    assert rows["r_hat"].max() <= 1.01
    assert "weights[2, 0]" not in table.index
    assert birl.clusters(groups).values.tolist() == [1] * 12 + [0] * 28
    assert birl.cluster_count(groups).idxmax() == 2
    assert "Occupied clusters: 2 (" in table.notes[0]


def test_chains_in_truly_different_modes_are_flagged_and_relabelled_ones_are_not():
    target = Target(coins(birl.Mixture(coin(), 2), tosses(SHOWN, 40)))
    noise = 0.05 * np.random.default_rng(0).normal(size=(2, 500, 3))
    for other, flagged in (([2, -2, 0.85], False), ([2.5, -2, 0.85], True)):
        points = noise + np.array([[-2, 2, -0.85], other])[:, None]
        assert (Outcome("nuts", target, points).worst().r_hat > 1.02) == flagged


@pytest.mark.slow
@pytest.mark.optimised
def test_new_episodes_get_their_predictive_membership_from_a_loaded_file(groups):
    new, posterior = np.array([0, 3, 6]), groups["posterior"]
    joint = np.log(posterior["shares"].values)[..., None]
    joint = joint + fits_at(posterior["weights"][..., 0], new)
    expected = softmax(logsumexp(joint, axis=(0, 1)), axis=0).T
    assert_allclose(birl.membership(groups, tosses(new), draws=10**6), expected, atol=1e-9)
    held_out = coins(birl.DPMixture(coin(), concentration=0.2), tosses(new))
    assert_allclose(birl.log_likelihood(groups, held_out)["choices"], logsumexp(joint, axis=2))


def test_plots_and_decisions_take_components_apart(groups):
    first, second = birl.plot_reward(groups, var_name="weights")
    assert_allclose([ax.lines[0].get_ydata()[0] for ax in (first, second)], [2, -2], atol=0.2)
    labels = groups["posterior"]["label"].values.reshape(-1, 40)
    together = (labels[:, None] == labels[..., None]).mean(axis=0)
    assert_allclose(birl.co_assignment(groups), together)
    image = birl.plot_co_assignment(groups).images[0].get_array()
    assert image[:28, :28].min() > 0.5 > image[:28, 28:].max()
    heights = [bar.get_height() for bar in birl.plot_cluster_count(groups).patches]
    assert heights[1] == np.mean([len(set(row)) == 2 for row in labels])
    with pytest.raises(ValueError, match=r"idata.sel\(component=0\)"):
        birl.plot_policy(groups)
    assert birl.best_action_probability(groups.sel(component=1)).values.tolist() == [[1, 0]]


@pytest.mark.slow
@pytest.mark.optimised
def test_data_from_one_reward_gives_one_cluster():
    idata = birl.fit(coins(birl.DPMixture(coin()), tosses(SHOWN[12:24], 40)))
    assert not birl.clusters(idata).any()


def test_a_truncation_that_binds_is_reported():
    model = coins(birl.DPMixture(coin(), truncation=2), tosses([0, 20, 40], 40))
    with pytest.warns(birl.ConvergenceWarning, match="truncation binds"):
        birl.fit(model, "map")


def test_the_mode_is_a_fixed_point_of_em_and_one_component_is_map_birl():
    demos, flat = tosses(SHOWN, 40), coin(birl.Flat())
    model = coins(birl.Mixture(flat, 2), demos)
    idata = birl.fit(model, "map")
    weights, shares = point(idata, "weights")[:, 0], point(idata, "shares")
    blame = softmax(np.log(shares)[:, None] + fits_at(weights, SHOWN, 40), axis=0)
    assert_allclose(shares, blame.mean(axis=1), atol=1e-5)
    assert_allclose(shares, [0.7, 0.3], atol=1e-5)
    assert_allclose(weights, np.log(blame @ SHOWN / (blame @ (40 - SHOWN))), atol=1e-5)
    assert_allclose(birl.membership(idata), blame.T, atol=1e-9)
    with pytest.warns(birl.ConvergenceWarning, match="had not converged"):
        early = [birl.fit(model, "map", iterations=n, starts=1) for n in (1, 2, 4)]
    assert np.all(np.diff([own["log_likelihood"]["choices"].sum() for own in [*early, idata]]) > 0)
    alone, plain = (birl.fit(coins(r, demos), "map") for r in (birl.Mixture(coin(), 1), coin()))
    assert_allclose(point(alone, "weights")[0], point(plain, "weights"), atol=1e-6)
    with pytest.raises(ValueError, match="nobody follows"):
        birl.fit(model)


def test_numpyro_simulates_the_stick_breaking_prior():
    model = coins(birl.DPMixture(coin(), concentration=3, truncation=4))
    drawn = numpyro.infer.Predictive(model, num_samples=4000)(jax.random.key(0))
    assert_allclose(drawn["shares"].mean(axis=0), [1 / 4, 3 / 16, 9 / 64, 27 / 64], atol=0.015)
    assert drawn["reward"].shape == (4000, 4, 1, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: birl.DPMixture(NORMAL), "form of one reward"),
        (lambda: birl.DPMixture(coin(), concentration=0), "concentration must lie"),
        (lambda: birl.Mixture(coin(), 2, by="task"), "Choose from"),
        (lambda: coins(birl.Mixture(coin(), 2, by="agent")), "cannot be split by agent"),
        (lambda: birl.Model(COIN, birl.DPMixture(coin())), "need evidence"),
    ],
)
def test_bad_mixtures_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.slow
def test_rankers_form_clusters_and_an_unnamed_one_is_not_a_demonstrator():
    vectors = np.linspace(-3, 3, 6)[:, None]
    ranking = birl.Ranking(vectors, [range(6), range(6, 0, -1), range(6)])
    choices = birl.Choices(tosses([6], agents=[0]), birl.Boltzmann(1))
    found = birl.clusters(
        birl.fit(birl.Model(COIN, birl.Mixture(coin(), 2), ranking, choices), "map")
    )
    assert found["agent"].values.tolist() == ["ranker 0", "ranker 1", "ranker 2", "0"]
    assert found[0] == found[2] != found[1] == found[3]
