"""Other libraries' own output."""

import gc
import pickle

import gymnasium
import h5py
import minari
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from problems import ROOT, as_lists, minari_warns, point
from scipy import sparse

import bayesirl as birl
from bayesirl import io

LAKE = birl.worlds.frozen_lake(4, discount=0.9)


@minari_warns
@pytest.mark.parametrize("layout", ["arrow", "hdf5"])
def test_rollouts_and_minari_agree_and_invent_no_last_action(layout, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(
        gymnasium.make("FrozenLake-v1", max_episode_steps=6), data_format=layout
    )
    demos = io.from_rollouts(env, lambda state: 1 + state % 2, episodes=12)
    env.create_dataset("lake/test-v0")
    demos.check(LAKE)
    assert {bool(LAKE.terminal[states[-1]]) for states, _ in demos} == {True, False}
    assert all((actions == 1 + states[:-1] % 2).all() for states, actions in demos)
    assert as_lists(io.from_minari(minari.load_dataset("lake/test-v0"))) == as_lists(demos)
    env.close()
    del env
    gc.collect()  # or Minari's temporary folder would warn during some later test


def test_imitations_saved_rollouts_are_read_without_it(tmp_path):
    assert as_lists(io.from_imitation(ROOT / "tests/data/imitation_rollouts")) == [
        ([0, 0, 0, 1, 2, 6, 5], [1, 1, 1, 1, 1, 1]),
        ([0, 0, 1, 2, 6, 10, 9, 10, 9, 13, 14, 15], [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]),
        ([0, 0, 4, 5], [1, 1, 1]),
    ]
    (old := tmp_path / "old.pkl").write_bytes(pickle.dumps([]))
    with pytest.raises(ValueError, match="can run code"):
        io.from_imitation(old)


def test_flat_arrays_never_join_two_episodes(tmp_path):
    flat = {"observations": [0, 1, 5, 6], "actions": [1, 0, 1, 0], "terminals": [0, 1, 0, 1]}
    assert as_lists(io.from_flat(flat)) == [([0, 1], [1, 0]), ([5, 6], [1, 0])]
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file.update({k: np.float32(v)[:, None] for k, v in flat.items()})
        file.update(
            timeouts=[True, False, False, False], next_observations=np.float32([3, 2, 6, 7])
        )
        assert as_lists(io.from_flat(file)) == [([0, 3], [1]), ([1, 2], [0]), ([5, 6, 7], [1, 0])]
    with pytest.raises(ValueError, match="bins="):
        io.from_flat(flat | {"observations": np.zeros((4, 2))})


@pytest.mark.filterwarnings("ignore")  # it has not been updated since 2015
@pytest.mark.parametrize("is_sparse", [False, True])
def test_pymdptoolboxs_forest_has_its_values(is_sparse):
    import mdptoolbox.example

    solver = mdptoolbox.mdp.PolicyIteration(*mdptoolbox.example.forest(6), 0.9)
    solver.run()
    moves, reward = mdptoolbox.example.forest(6, is_sparse=is_sparse)
    assert_allclose(birl.plan(io.from_mdptoolbox(moves, discount=0.9), reward).v, solver.V)


@pytest.mark.parametrize("form", ["product", "pairs", "sparse"])
def test_quantecons_program_has_its_values(form):
    from quantecon.markov import DiscreteDP

    rng = np.random.default_rng(0)
    reward, moves = rng.normal(size=(4, 3)), rng.dirichlet(np.ones(4), (4, 3))
    reward[[0, 2], [1, 2]] = -np.inf
    problem, at = DiscreteDP(reward, moves, 0.9), np.nonzero(np.isfinite(reward))
    if form != "product":
        layout = sparse.csr_matrix if form == "sparse" else np.array
        problem = DiscreteDP(reward[at], layout(moves[at]), 0.9, *at)
    mdp = io.from_quantecon(problem)
    assert mdp.available.tolist() == np.isfinite(reward).tolist()
    assert_allclose(birl.plan(mdp, reward).v, problem.solve().v)


def test_mountain_car_goes_from_rollouts_to_a_map():
    env, rng = gymnasium.make("MountainCar-v0"), np.random.default_rng(0)
    bins = birl.Bins(env.observation_space.low, env.observation_space.high, 20)
    swing = io.from_rollouts(
        env,
        lambda seen: rng.integers(3) if rng.random() < 0.2 else 2 * int(seen[1] >= 0),
        episodes=30,
        bins=bins,
    )
    mdp = birl.estimate_mdp(swing, discount=0.97, bins=bins)
    assert bins.end in swing.states
    idata = birl.fit(birl.methods.mce(mdp, swing).with_prior(dist.Normal()), "map")
    best, counts = (
        birl.SoftOptimal().policy(mdp, point(idata)).argmax(axis=1),
        np.bincount(swing.states),
    )
    assert np.average(best == 2 * (bins.centres[:, 1] > 0), weights=counts) > 0.8
    image = birl.plot_reward(idata).images[0].get_array()
    assert image[0, 0] == point(idata)[bins.states_of([[-1.2, 0.07]])[0]]
