from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from bayesirl import MDP, Demonstrations
from bayesirl.worlds import frozen_lake


def make(name, **options):
    """The installed version of an environment."""
    return gym.make(max(key for key in gym.registry if key.startswith(f"{name}-v")), **options)


def test_repeated_outcomes_are_summed():
    mdp = MDP.from_gymnasium(make("FrozenLake"), discount=0.9)
    np.testing.assert_allclose(mdp.to_dense()[0, 0, [0, 4]], [2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("name", "n_states", "terminal", "shape"),
    [
        ("FrozenLake", 16, [5, 7, 11, 12, 15], (4, 4)),
        ("CliffWalking", 48, [47], (4, 12)),
        ("Taxi", 500, [0, 85, 410, 475], None),
    ],
)
def test_states_ends_and_starts_are_those_of_the_environment(name, n_states, terminal, shape):
    env = make(name)
    mdp = MDP.from_gymnasium(env, discount=1)
    assert mdp.n_states == n_states
    assert np.flatnonzero(mdp.terminal).tolist() == terminal
    assert not mdp.to_dense()[terminal].any()
    assert getattr(mdp.grid, "shape", None) == shape
    np.testing.assert_allclose(mdp.initial, env.unwrapped.initial_state_distrib)


@pytest.mark.parametrize("name", ["FrozenLake", "CliffWalking", "Taxi"])
def test_real_rollouts_are_possible_and_end_only_in_terminal_states(name):
    env, rng = make(name), np.random.default_rng(0)
    mdp = MDP.from_gymnasium(env, discount=0.9)
    for seed in range(5):
        states, actions, ended = [env.reset(seed=seed)[0]], [], False
        while not ended and len(actions) < 2000:
            actions.append(int(rng.integers(mdp.n_actions)))
            state, _, ended, _, _ = env.step(actions[-1])
            states.append(state)
        Demonstrations([(states, actions)]).check(mdp)
        assert mdp.terminal[states[-1]] == ended


@pytest.mark.parametrize("slippery", [True, False])
@pytest.mark.parametrize(
    ("lake", "options"),
    [(4, {}), ("8x8", {"map_name": "8x8"}), (["SFH", "SFG"], {"desc": ["SFH", "SFG"]})],
)
def test_the_built_in_lake_is_gymnasiums(lake, options, slippery):
    theirs = MDP.from_gymnasium(make("FrozenLake", is_slippery=slippery, **options), discount=0.9)
    ours = frozen_lake(lake, discount=0.9, slippery=slippery)
    np.testing.assert_allclose(ours.to_dense(), theirs.to_dense())
    for name in ("terminal", "available", "initial", "grid"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_an_unflagged_move_into_an_end_matters_only_if_it_can_happen():
    table = [[[(1.0, 2, 0, True)]], [[(1.0, 2, 0, False)]], [[(1.0, 1, 0, False)]]]
    MDP.from_gymnasium(SimpleNamespace(P=table, initial_state_distrib=[1, 0, 0]), discount=0.9)
    with pytest.raises(ValueError, match=r"P\[1\]\[0\] enters state 2 without ending"):
        MDP.from_gymnasium(SimpleNamespace(P=table, initial_state_distrib=[0, 1, 0]), discount=0.9)


def test_an_environment_with_no_table_is_refused():
    with pytest.raises(TypeError, match=r"CartPoleEnv has no transition table.*FrozenLake"):
        MDP.from_gymnasium(make("CartPole"), discount=0.9)


def test_a_taxi_that_departs_from_its_table_is_refused():
    with pytest.raises(ValueError, match="fickle_passenger=False"):
        MDP.from_gymnasium(make("Taxi", fickle_passenger=True), discount=0.9)


@pytest.mark.parametrize("outcome", [(1.0, 0), (1.0, 7, 0, False)])
def test_a_malformed_outcome_is_refused_with_its_place(outcome):
    with pytest.raises(ValueError, match=r"P\[0\]\[0\] lists \(1.0, .*states from 0 to 0"):
        MDP.from_gymnasium(SimpleNamespace(P={0: {0: [outcome]}}), discount=0.9)
