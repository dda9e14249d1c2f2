"""Drawing episodes from an agent that knows its reward."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bayesirl.checks import whole_number
from bayesirl.demonstrations import NO_ACTION, Demonstrations
from bayesirl.mdp import MDP


class Actor(Protocol):
    def policy(self, mdp: MDP, reward: Any) -> NDArray[np.float64]: ...


def simulate(
    mdp: MDP, reward: ArrayLike, agent: Actor, *, episodes: int, steps: int | None = None, seed: int
) -> Demonstrations:
    """Draw episodes that start from ``mdp.initial``. Each lists T actions and T+1 states.

    An episode stops in a terminal state, at the horizon, or after `steps` decisions.

    Examples
    --------
    >>> import bayesirl as birl
    >>> mdp = birl.MDP([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], discount=0.9)
    >>> birl.simulate(mdp, [0, 1], birl.Boltzmann(2.0), episodes=3, steps=5, seed=0)
    Demonstrations(3 episodes, 15 decisions)
    """
    episodes = whole_number("episodes", episodes)
    steps = whole_number("steps", mdp.horizon if steps is None else steps)
    policy = agent.policy(mdp, reward).reshape(-1, mdp.n_actions)
    rng = np.random.default_rng(seed)
    choose, move = _RowSampler(sparse.csr_array(policy)), _RowSampler(mdp.transitions)

    episode = np.arange(episodes)
    state = rng.choice(mdp.n_states, size=episodes, p=mdp.initial)
    rows = []
    for step in range(min(steps, mdp.horizon or steps) + 1):
        going = ~mdp.terminal[state] & (step not in (steps, mdp.horizon))
        action = np.full(len(state), NO_ACTION)
        action[going] = choose(state[going] + (step * mdp.n_states if mdp.horizon else 0), rng)
        rows.append((episode, state, action))
        if not going.any():
            break
        episode, state = episode[going], move((state * mdp.n_actions + action)[going], rng)
    episode, state, action = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(episode, kind="stable")
    return Demonstrations.from_rows(state[order], action[order], np.bincount(episode))


class _RowSampler:
    """Draws a column from each of many rows of a sparse stochastic matrix."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix = matrix
        self.cumulative = np.concatenate([[0], np.cumsum(matrix.data)])

    def __call__(self, rows: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        first, end = self.matrix.indptr[rows], self.matrix.indptr[rows + 1]
        point = self.cumulative[first] + rng.random(len(rows))
        found = np.searchsorted(self.cumulative, point, side="right") - 1
        return self.matrix.indices[np.clip(found, first, end - 1)].astype(np.int64)
