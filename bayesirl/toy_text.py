"""Dynamics from the ``P`` table of a Gymnasium toy-text environment."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph


def read_toy_text(env: Any) -> dict[str, Any]:
    """Return the keywords of `MDP`, all but the discount, that describe `env`.

    ``env.unwrapped.P[state][action]`` lists ``(probability, next_state, reward, terminated)``.
    Repeated outcomes are summed. Rewards and wrappers, time limits among them, are not read.

    Examples
    --------
    >>> from types import SimpleNamespace
    >>> env = SimpleNamespace(P={0: {0: [(1.0, 1, 0, True)]}, 1: {0: [(1.0, 0, 0, False)]}})
    >>> read_toy_text(env)["terminal"].tolist()
    [False, True]
    """
    env = getattr(env, "unwrapped", env)
    outcomes = _outcomes(env)
    state, action, target = outcomes[:, :3].astype(np.int64).T
    probability, ends = outcomes[:, 3], outcomes[:, 4] != 0
    n_states, n_actions = len(env.P), action.max() + 1

    terminal = np.isin(np.arange(n_states), target[ends])
    initial = getattr(env, "initial_state_distrib", None)
    starts = np.flatnonzero(~terminal if initial is None else initial)
    # Tables go on from the goal, and list states that no episode visits; neither is a conflict.
    goes_on = ~terminal[state] & ~ends
    reachable = _reachable(starts, state[goes_on], target[goes_on], n_states)
    if (conflicts := np.flatnonzero(goes_on & reachable[state] & terminal[target])).size:
        move = conflicts[0]
        raise ValueError(
            f"P[{state[move]}][{action[move]}] enters state {target[move]} without ending the "
            "episode, but another move into that state ends it. Here an end belongs to a state: "
            "send the terminated moves to a state of their own."
        )

    available = np.repeat(terminal[:, None], n_actions, axis=1)
    available[state, action] = True
    return {
        "transitions": sparse.coo_array(
            (probability, (state * n_actions + action, target)),
            shape=(n_states * n_actions, n_states),
        ),
        "terminal": terminal,
        "available": available,
        "initial": initial,
        "grid": _grid(env, n_states),
    }


def _outcomes(env: Any) -> NDArray[np.float64]:
    """Return one row ``(state, action, next_state, probability, terminated)`` per outcome."""
    if not isinstance(getattr(env, "P", None), Mapping | list | tuple):
        raise TypeError(
            f"{type(env).__name__} has no transition table `P`. Pass a toy-text environment, such "
            "as gymnasium.make('FrozenLake-v1'), or give the transitions to MDP yourself."
        )
    if getattr(env, "fickle_passenger", False):
        raise ValueError(
            "With fickle_passenger=True, Taxi makes moves that its table `P` does not list. "
            "Make the environment with fickle_passenger=False."
        )
    rows = []
    states = range(len(env.P))
    for state, moves in _numbered(env.P):
        for action, listed in _numbered(moves):
            for outcome in listed:
                if len(outcome) != 4 or state not in states or int(outcome[1]) not in states:
                    raise ValueError(
                        f"P[{state!r}][{action!r}] lists {outcome!r}. Give (probability, "
                        f"next_state, reward, terminated), with states from 0 to {states[-1]}."
                    )
                if outcome[0] != 0:
                    rows.append((state, action, outcome[1], outcome[0], outcome[3]))
    if not rows:
        raise ValueError(f"{type(env).__name__}'s table `P` lists no moves. Fill it in first.")
    return np.array(rows, dtype=np.float64)


def _numbered(entries: Any) -> Iterable[tuple[Any, Any]]:
    return entries.items() if isinstance(entries, Mapping) else enumerate(entries)


def _reachable(
    starts: NDArray[np.int64], sources: NDArray[np.int64], targets: NDArray[np.int64], count: int
) -> NDArray[np.bool_]:
    graph = sparse.csr_array(
        (np.ones(len(sources)), (sources.astype(np.int32), targets.astype(np.int32))),
        shape=(count, count),
    )
    return np.isfinite(csgraph.dijkstra(graph, indices=starts, min_only=True))


def _grid(env: Any, n_states: int) -> NDArray[np.int64] | None:
    """FrozenLake keeps its map in `desc`, and CliffWalking its size in `shape`."""
    shape = getattr(getattr(env, "desc", env), "shape", ())
    # Taxi has a `desc` too, but its states are not that map's cells.
    is_map = len(shape) == 2 and np.prod(shape) == n_states
    return np.arange(n_states).reshape(shape) if is_map else None
