import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesirl.worlds import chain, frozen_lake, gridworld, map_reward


def enumerated(rows, slip):
    """The transitions of a gridworld, cell by cell."""
    cells = [(r, c) for r, row in enumerate(rows) for c, x in enumerate(row) if x != "#"]
    transitions = np.zeros((len(cells), 4, len(cells)))
    for state, (r, c) in enumerate(cells):
        if rows[r][c] in "GH":
            continue
        for action in range(4):
            for move, cell in enumerate([(r - 1, c), (r, c + 1), (r + 1, c), (r, c - 1)]):
                target = cells.index(cell) if cell in cells else state
                transitions[state, action, target] += 1 - slip if move == action else slip / 3
    return transitions


@given(st.lists(st.text("#.SGH é", min_size=3, max_size=3), max_size=3), st.floats(0, 1))
def test_a_gridworld_moves_as_its_map_says(rows, slip):
    rows = [*rows, "#.."]
    mdp = gridworld(rows, discount=0.9, slip=slip)
    np.testing.assert_allclose(mdp.to_dense(), enumerated(rows, slip), atol=1e-15)


def test_an_indented_drawing_gives_starts_ends_walls_and_rewards():
    drawing = """
        S#G
        S.H
    """
    mdp = gridworld(drawing, discount=1, horizon=4)
    assert mdp.grid.tolist() == [[0, -1, 1], [2, 3, 4]]
    assert mdp.initial.tolist() == [0.5, 0, 0.5, 0, 0]
    assert mdp.terminal.tolist() == [False, True, False, False, True]
    assert (mdp.actions, mdp.horizon) == (("up", "right", "down", "left"), 4)
    assert map_reward(drawing, {"G": 1, "H": -1}, 0.5).tolist() == [0.5, 1, 0.5, 0.5, -1]


def test_with_no_start_an_episode_begins_in_any_open_cell():
    assert gridworld("..G", discount=0.9).initial.tolist() == [0.5, 0.5, 0]


def test_a_large_gridworld_stays_sparse():
    mdp = gridworld(["." * 300] * 300, discount=0.9, slip=0.1)
    assert mdp.transitions.nnz <= 16 * mdp.n_states == 16 * 90_000


def test_a_chain_slips_backwards_and_stops_at_its_ends():
    mdp = chain(3, discount=0.9, slip=0.25)
    left = [[0.75, 0.25, 0], [0.75, 0, 0.25], [0, 0.75, 0.25]]
    assert mdp.to_dense()[:, 0].tolist() == left
    assert mdp.to_dense()[::-1, 1, ::-1].tolist() == left
    assert (mdp.initial.tolist(), mdp.terminal.any()) == ([1, 0, 0], False)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gridworld(["S.", "..G"], discount=0.9), "Row 1 .*'..G', has 3 cells.* 2"),
        (lambda: gridworld("", discount=0.9), "no open cell"),
        (lambda: gridworld([], discount=0.9), "no open cell"),
        (lambda: gridworld("##", discount=0.9), "no open cell"),
        (lambda: gridworld("SG", discount=0.9, slip=10), r"slip .* \[0, 1\]; got 10"),
        (lambda: gridworld(5, discount=0.9), "list of strings; got 5"),
        (lambda: frozen_lake(5, discount=0.9), "size 5. Give 4, 8 or a map"),
        (lambda: frozen_lake("5x5", discount=0.9), "size '5x5'"),
        (lambda: chain(0, discount=0.9), "n_states .* got 0"),
        (lambda: map_reward("SG", {"goal": 1}), "key 'goal'.*one character"),
        (lambda: map_reward("SG", {"G": np.nan}), r"reward\[1\] is nan"),
    ],
)
def test_a_bad_world_is_refused_with_the_reason(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
