"""Each Gymnasium space means what Gymnasium means by it."""

import gc
import itertools

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from problems import as_lists, minari_warns

import bayesirl as birl

ROW, COLUMN = spaces.Discrete(2, start=-1), spaces.Discrete(3, start=5)
#: For each space of six values: the value that has each index.
SPACES = {
    "Discrete": (spaces.Discrete(6, start=-2), lambda n: n - 2),
    "MultiDiscrete": (
        spaces.MultiDiscrete([2, 3], start=[-1, 5]),
        lambda n: np.array([n // 3 - 1, n % 3 + 5]),
    ),
    "Tuple": (spaces.Tuple([ROW, COLUMN]), lambda n: (n // 3 - 1, n % 3 + 5)),
    "Dict": (spaces.Dict(a=ROW, b=COLUMN), lambda n: {"b": n % 3 + 5, "a": n // 3 - 1}),
}


class Jumps(gymnasium.Env):
    """Each action is the value of the state to jump to. State 5 is the end."""

    def __init__(self, space, value):
        self.observation_space = self.action_space = space
        self.value = value

    def index(self, seen):
        flat = [spaces.flatten(self.action_space, self.value(n)).tolist() for n in range(6)]
        return flat.index(spaces.flatten(self.action_space, seen).tolist())

    def reset(self, *, seed=None, options=None):
        return self.value(0), {}

    def step(self, action):
        return self.value(self.index(action)), 0.0, self.index(action) == 5, False, {}

    def policy(self, seen):
        return self.value({0: 4, 4: 2, 2: 5}[self.index(seen)])


@minari_warns
def test_rollouts_and_minari_number_a_finite_space(tmp_path, monkeypatch):
    for name, layout in itertools.product(SPACES, ["arrow", "hdf5"]):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / name / layout))
        check_collected(name, layout)
    gc.collect()  # or Minari's temporary folders would warn during some later test


def check_collected(name, layout):
    env = minari.DataCollector(inner := Jumps(*SPACES[name]), data_format=layout)
    rolled = birl.io.from_rollouts(env, inner.policy, episodes=1)
    dataset = env.create_dataset("jumps/test-v0")
    assert as_lists(rolled) == as_lists(birl.io.from_minari(dataset)) == [([0, 4, 2, 5], [4, 2, 5])]
    if name != "Discrete":
        bins = birl.Bins([-1, 5], [1, 8], [2, 3])
        binned = birl.io.from_rollouts(inner, inner.policy, episodes=1, bins=bins)
        assert binned.states.tolist() == [0, 4, 2, bins.end]
        assert as_lists(birl.io.from_minari(dataset, bins=bins)) == as_lists(binned)
    env.close()


@pytest.mark.parametrize("name", ["Discrete", "Tuple"])
def test_a_table_of_moves_has_its_spaces_values_as_labels(name):
    env = Jumps(*SPACES[name])
    values = [env.value(n) for n in range(6)]
    env.P = {s: {a: [(1.0, a, 0, a == values[5])] for a in values} for s in values[::-1]}
    mdp = birl.MDP.from_gymnasium(env, discount=0.9)
    assert list(mdp.states) == list(mdp.actions) == values
    assert (mdp.to_dense()[0].tolist(), mdp.terminal.argmax()) == (np.eye(6).tolist(), 5)


def test_a_value_outside_its_space_and_a_space_of_text_are_refused():
    env = Jumps(*SPACES["Discrete"])
    env.observation_space = spaces.Discrete(6)
    with pytest.raises(ValueError, match="observation -2 is not in its space"):
        birl.io.from_rollouts(env, env.policy, episodes=1)
    env.observation_space = spaces.Text(5)
    with pytest.raises(TypeError, match="no fixed set of numbers"):
        birl.io.from_rollouts(env, env.policy, episodes=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("low", "high", "count"), [(-1.2, 0.6, 18), (0, 0.7, 70), (1990, 2039, 49)]
)
def test_an_edge_opens_its_bin(low, high, count, dtype):
    bins, width = birl.Bins([low], [high], count), (high - low) / count
    edges = np.round(low + width * np.arange(count), 6)[:, None]
    assert bins.states_of(edges.astype(dtype)).tolist() == [*range(count)]
    assert bins.states_of((edges[1:] - width / 100).astype(dtype)).tolist() == [*range(count - 1)]


def test_flat_arrays_end_an_episode_at_any_flag_or_reset():
    flat = {"observations": [0, 1, 4, 5], "actions": [1] * 4, "terminations": [0, 0, 0, 1]}
    assert birl.io.from_flat(flat | {"truncations": [0, 1, 0, 0]}).lengths.tolist() == [2, 2]
    unflagged = flat | {"next_observations": [1, 2, 5, 6]}
    assert as_lists(birl.io.from_flat(unflagged)) == [([0, 1, 2], [1, 1]), ([4, 5, 6], [1, 1])]
    coarse = birl.Bins([0], [10], 1)  # in which the reset does not change the state
    assert birl.io.from_flat(unflagged, bins=coarse).states.tolist() == [0, 0, 0, 0, 0, 1]
