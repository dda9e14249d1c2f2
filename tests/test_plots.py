import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose
from problems import tiny

import bayesirl as birl
from bayesirl.cli import main

MAP = ["..G", ".#."]
TRUTH = np.array([0, 0, 2, -1, 0.0])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def idata():
    mdp = birl.worlds.gridworld(MAP, discount=0.8)
    demos = birl.simulate(mdp, TRUTH, birl.SoftOptimal(0.5), episodes=30, steps=6, seed=0)
    return birl.fit(
        tiny(agent=birl.SoftOptimal(dist.LogNormal(0, 0.3)), mdp=mdp, demos=demos), "nuts"
    )


def pooled(idata):
    return idata["posterior"]["reward"].values.reshape(-1, 5)


def test_maps_show_the_mean_the_interval_and_what_is_not_identified(idata):
    mean, width = birl.plot_reward(idata, TRUTH, scale="raw", prob=0.8)
    assert_allclose(mean.images[0].get_array().compressed(), pooled(idata).mean(axis=0))
    low, high = np.quantile(pooled(idata), [0.1, 0.9], axis=0)
    assert_allclose(width.images[0].get_array().compressed(), high - low)
    assert "80%" in width.get_title()
    assert_allclose(mean.collections[-1].get_array(), TRUTH)
    caption = " ".join(mean.figure.get_supxlabel().split())
    assert "constant shift" in caption
    assert "scale is confounded" in caption


@pytest.mark.parametrize("kind", ["interval", "violin"])
def test_intervals_are_drawn_on_the_users_axes(idata, kind):
    _, ax = plt.subplots()
    assert birl.plot_reward(idata, TRUTH, kind=kind, ax=ax) is ax
    ends = np.array(ax.collections[-2].get_segments())[..., 1]  # the last is the prior
    # The temperature is inferred, so only the direction is identified.
    directions = pooled(idata) / np.linalg.norm(pooled(idata), axis=1, keepdims=True)
    assert_allclose(ends, np.quantile(directions, [0.05, 0.95], axis=0).T)
    assert_allclose(ax.lines[-1].get_ydata(), TRUTH / np.linalg.norm(TRUTH))
    assert "unit length" in ax.get_ylabel()
    assert "constant shift" in ax.texts[0].get_text()


def test_arrows_point_where_actions_lead_and_are_as_long_as_their_probability(idata):
    mdp, draws = birl.worlds.gridworld(MAP, discount=0.8), pooled(idata)
    q, _ = oracles.values(mdp, draws[..., None], draws)
    tied = q >= q.max(axis=-1, keepdims=True) - 1e-10
    expected = (tied / tied.sum(axis=-1, keepdims=True)).mean(axis=0) * mdp.choosable
    assert_allclose(birl.best_action_probability(idata, draws=len(draws)), expected, atol=1e-9)
    arrows = [
        c for c in birl.plot_policy(idata, draws=len(draws)).collections if isinstance(c, Quiver)
    ]
    (right,) = (arrow for arrow in arrows if (arrow.U > 0).all())
    assert_allclose(right.U / 0.47, expected[expected[:, 1] > 0.02, 1])


def test_labels_without_a_grid_are_drawn_as_text():
    mdp = birl.worlds.chain(2, discount=0.5).replace(grid=None, states=["$a^$", "b"])
    choices = birl.Choices(birl.Demonstrations([([0, 1], [1])]), birl.SoftOptimal())
    idata = birl.fit(birl.Model(mdp, birl.StateActionReward(dist.Normal(0, 1)), choices), "map")
    for plot in (birl.plot_reward, birl.plot_policy):
        ax = plot(idata)
        ax.figure.canvas.draw()
        assert [text.get_text() for text in ax.get_legend().texts] == ["left", "right"]
    with pytest.raises(ValueError, match="truth has shape"):
        birl.plot_reward(idata, [0, 1])


@pytest.mark.slow
def test_the_demo_recovers_its_reward_and_writes_its_files(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path / "out")]) == 0
    assert "r_hat" in capsys.readouterr().out
    assert plt.imread(tmp_path / "out" / "reward.png").std() > 0.1
    mean = xr.load_datatree(tmp_path / "out" / "posterior.nc")["posterior"]["reward"].mean(
        ("chain", "draw")
    )
    order = np.argsort(mean.values)
    assert (set(order[:4]), order[-1]) == ({12, 13, 18, 19}, 5)  # the swamp and the goal


def test_the_demo_does_not_overwrite_a_users_result(idata, tmp_path, capsys):
    idata.to_netcdf(tmp_path / "posterior.nc")
    assert main(["demo", "--output", str(tmp_path)]) == 2
    assert "not the demo's" in capsys.readouterr().err
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "posterior.nc"), idata)


def test_a_map_puts_each_states_value_and_name_in_its_cell():
    mdp = birl.worlds.gridworld([".#", ".G"], discount=0.9)
    ax = birl.plot_map(mdp, [5, 6, 7], title="$x$")
    assert ax.images[0].get_array().filled(-1).tolist() == [[5, -1], [6, 7]]
    places = {text.get_text(): tuple(np.round(text.get_position())) for text in ax.texts}
    assert places == {"0": (0, 0), "1": (0, 1), "2": (1, 1)}
    with pytest.raises(ValueError, match="each of the 3 states"):
        birl.plot_map(mdp, [5, 6])
    with pytest.raises(ValueError, match="needs an MDP with `grid`"):
        birl.plot_map(mdp.replace(grid=None), [5, 6, 7])


def test_a_cell_is_hatched_only_if_the_data_left_it_as_it_was():
    mdp = birl.worlds.gridworld(["...."], discount=0.9)
    idata = birl.fit(birl.Model(mdp, birl.StateReward(dist.Normal(0, 1))))
    idata["posterior"]["reward"] = idata["posterior"]["reward"] * [1, 1, 0.2, 2] + [5, 0, 0, 0]
    (hatched,) = [own for own in birl.plot_reward(idata)[1].collections if own.get_hatch()]
    assert [path.vertices[:4].mean(axis=0).tolist() for path in hatched.get_paths()] == [[1, 0]]

    draws = idata["posterior"]["reward"].values.reshape(-1, 4)
    ends = np.quantile(draws - draws.mean(axis=1, keepdims=True), [0.05, 0.95], axis=0)
    widths = birl.plot_reward(idata, scale="centred")[1].images[0].get_array()
    assert_allclose(widths, np.diff(ends, axis=0))


def test_a_band_does_not_join_numbered_features():
    draws = xr.DataArray(np.ones((1, 4, 3)), dims=("chain", "draw", "feature"))
    assert birl.plot_band(draws).lines[0].get_linestyle() == "None"
