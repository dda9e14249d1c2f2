import dataclasses
import tracemalloc

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bayesirl import MDP

SWAP = np.array([[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]])


def with_row(row):
    transitions = SWAP.copy()
    transitions[1, 0] = row
    return transitions


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_dense_and_sparse_input_give_the_same_world(n_states, n_actions, seed):
    dense = np.random.default_rng(seed).dirichlet(np.ones(n_states), (n_states, n_actions))
    for form in (dense, dense.tolist(), sparse.coo_matrix(dense.reshape(-1, n_states))):
        mdp = MDP(form, discount=0.9)
        assert (mdp.n_states, mdp.n_actions) == (n_states, n_actions)
        np.testing.assert_allclose(mdp.to_dense(), dense)


def test_rows_of_terminal_states_and_unavailable_actions_are_ignored():
    transitions = SWAP.copy()
    transitions[1], transitions[0, 0] = np.nan, -3
    mdp = MDP(transitions, discount=1, terminal=[0, 1], available=[[0, 1], [1, 1]])
    assert mdp.to_dense().tolist() == [[[0, 0], [0, 1]], [[0, 0], [0, 0]]]
    assert mdp.initial.tolist() == [1, 0]


def test_probabilities_rounded_to_float32_are_renormalised():
    mdp = MDP(np.full((3, 1, 3), 1 / 3, dtype=np.float32), discount=0.9)
    np.testing.assert_allclose(mdp.to_dense(), 1 / 3, rtol=1e-15)


def test_an_mdp_cannot_change_after_its_checks():
    matrix, terminal = sparse.csr_array(SWAP.reshape(4, 2)), np.array([False, True])
    mdp = MDP(matrix, discount=0.9, terminal=terminal)
    assert matrix.nnz == 4
    matrix.data[:], terminal[:] = 7, True
    assert mdp.transitions.data.tolist() == [1, 1]
    assert mdp.terminal.tolist() == [False, True]
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.discount = 2
    for array in (mdp.transitions.data, mdp.terminal, mdp.available, mdp.initial):
        assert not array.flags.writeable


def test_replace_changes_one_setting_and_checks_it():
    mdp = MDP(SWAP, discount=0.9, states=["a", "b"])
    changed = mdp.replace(horizon=3)
    assert (changed.horizon, changed.states, mdp.horizon) == (3, ("a", "b"), None)
    with pytest.raises(ValueError, match="discount must lie"):
        mdp.replace(discount=2)


def test_a_large_ring_takes_memory_in_proportion_to_its_moves():
    n = 100_000
    targets = (np.arange(n)[:, None] + [-1, 1]).ravel() % n
    ring = sparse.csr_array((np.ones(2 * n), (np.arange(2 * n), targets)))
    tracemalloc.start()
    MDP(ring, discount=0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * ring.nnz


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": with_row([0.5, 0.4])}, r"State 'b', action 0: .* 0\.9, not 1\. Divide"),
        ({"transitions": with_row([0, 0])}, "State 'b', action 0: .* 0, not 1.*`available`"),
        ({"transitions": with_row([np.nan, 1])}, "State 'b', action 0: .*'a' is nan. Give"),
        ({"transitions": with_row([1.5, -0.5])}, "State 'b', action 0: .*'b' is -0.5. Give"),
        ({"transitions": np.ones((3, 2, 2)) / 2}, r"shape \(3, 2, 2\).*transpose\(1, 0, 2\)"),
        ({"transitions": np.eye(2)}, r"shape \(2, 2\).*\[state, action, next_state\]"),
        ({"transitions": np.zeros((0, 1, 0))}, r"shape \(0, 1, 0\)"),
        ({"transitions": [[[1, 0]], [[1]]]}, "transitions must be a rectangular array of numbers"),
        ({"transitions": [sparse.eye_array(2)] * 2}, "transitions must be a rectangular array"),
        ({"transitions": sparse.eye_array(3, 2)}, r"shape \(3, 2\).*\(S\*A, S\)"),
        ({"discount": 1.1}, r"discount must lie in \[0, 1\]; got 1.1"),
        ({"discount": np.nan}, "discount must lie .* got nan"),
        ({"discount": 1}, "discount 1 and no end.*Give a horizon"),
        ({"discount": dist.Normal()}, "prior on discount, Normal, has mass outside.*Beta"),
        ({"terminal": [1]}, r"terminal must be a boolean mask of shape \(2,\).*np.isin"),
        ({"terminal": [True, True]}, "Every state is terminal"),
        ({"available": [[1, 1], [0, 0]]}, "State 'b' has no available action. Mark it terminal"),
        ({"available": [1, 1]}, r"available must be a boolean mask of shape \(2, 2\)"),
        ({"initial": [0.5, 0.6]}, "initial sums to 1.1"),
        ({"initial": [1.5, -0.5]}, "least entry is -0.5"),
        ({"initial": [1, np.nan]}, r"initial\[1\] is nan"),
        ({"initial": 0}, r"initial has shape \(\).*each of the 2 states"),
        ({"horizon": 0}, "horizon must be a whole number of at least 1; got 0"),
        ({"horizon": 2.5}, "horizon must be a whole number .* got 2.5"),
        ({"states": ["a"]}, "states has 1 labels, but there are 2"),
        ({"actions": [1, "1"]}, "actions lists '1' twice"),
        ({"grid": [[0, 0]]}, "grid must .* each state from 0 to 1 once"),
    ],
)
def test_a_bad_argument_is_refused_with_its_place_and_value(changes, message):
    with pytest.raises(ValueError, match=message):
        MDP(**{"transitions": SWAP, "discount": 0.9, "states": ["a", "b"]} | changes)


def test_a_discount_given_as_text_is_refused():
    with pytest.raises(TypeError, match=r"discount must be a number .* got '0\.9'"):
        MDP(SWAP, discount="0.9")
