import runpy

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from problems import ROOT, gallery, point

import bayesirl as birl


@pytest.mark.parametrize(
    ("groups", "discount", "expected"),
    [
        ((4,), 0.9999, [10.0750, 2.2930]),
        ((1, 2, 3, 4), 0.9999, [9.7558, 2.6275]),
        ((4,), 0, [7.6358, 71.5133]),
    ],
)
def test_map_reproduces_rusts_table_ix(mirror, groups, discount, expected):
    idata = birl.fit(gallery("bus_engines")(groups, discount), "map")
    assert_allclose(point(idata, "weights"), expected, atol=5e-4, rtol=0)


def test_the_bus_likelihood_and_standard_errors_match(mirror):
    model = gallery("bus_engines")()
    idata = birl.fit(model, "map")
    assert_allclose(idata["log_likelihood"]["choices"].sum(), -163.584, atol=5e-4)
    assert_allclose(birl.summary(idata)["std_error"], [1.351, 0.554], atol=5e-4)
    table = birl.summary(birl.fit(model, "laplace", draws=4000))
    assert_allclose(table["mean"], [10.075, 2.293], rtol=0.02)
    assert_allclose(table["sd"], [1.351, 0.554], rtol=0.05)


def test_map_reproduces_the_labyrinth_figures(mirror):
    build = gallery("labyrinth")
    idata, held_out = birl.fit(build(), "map"), build("test")
    minus_log_posterior = (point(idata) ** 2).sum() / 2 - idata["log_likelihood"]["choices"].sum()
    assert_allclose(minus_log_posterior, 82468.131, atol=5e-4, rtol=0)
    assert_allclose(
        birl.log_likelihood(idata, held_out)["choices"].sum() / 24000, -0.873680, atol=1e-6
    )
    idata["posterior"]["reward"].values = np.eye(127)[None, None, 116]
    assert_allclose(
        birl.log_likelihood(idata, held_out)["choices"].sum(), -22574.749226, rtol=1e-10
    )


@pytest.mark.parametrize("name", ["bus_engines", "labyrinth"])
@pytest.mark.slow
@pytest.mark.optimised
def test_the_default_fit_converges(mirror, name):
    table = birl.summary(birl.fit(gallery(name)()))
    assert table["r_hat"].max() <= 1.01
    assert table["ess_bulk"].min() >= 400


def test_the_demand_for_bus_engines_falls_with_their_cost(mirror):
    script = runpy.run_path(str(ROOT / "models/bus_demand.py"))
    model = script["build"]()
    idata = birl.fit(model, "laplace", draws=50)
    curve = script["demand"](idata, [4, 10, 16])
    assert (curve.diff("replacement cost RC") < 0).all()
    reward = model.form.features @ [10, idata["posterior"]["weights"].values[0, 0, 1]]
    policy = birl.SoftOptimal().policy(model.mdp, reward)
    steps = np.linalg.matrix_power(np.einsum("sa,sat->st", policy, model.mdp.to_dense()), 10**5)
    assert_allclose(curve[1, 0, 0], 12 * steps[0] @ policy[:, 1], rtol=0.01)
    assert len(birl.plot_band(curve).collections) == 1


@pytest.mark.slow
def test_three_policies_have_their_published_values_in_icu_sepsis(data):
    mdp, _, clinicians, _ = runpy.run_path(str(ROOT / "models/icu_sepsis.py"))["load"](
        data / "icu_sepsis"
    )
    survival = birl.LinearReward(np.eye(716)[:, [714]], dist.Normal(1, 1e-9))
    idata = birl.sample_prior(birl.Model(mdp, survival), draws=1)
    values = [
        birl.plan_draws(idata, p)["start_value"].item()
        for p in (np.full(716, -1), clinicians, None)
    ]
    assert_allclose(values, [0.780071, 0.781845, 0.875142], atol=1e-6)
    assert_allclose(birl.regret(idata, clinicians), 0.875142 - 0.781845, atol=2e-6)
