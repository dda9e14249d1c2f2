"""An MDP as arrays, with the solver that suits its structure."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Int
from numpy.typing import NDArray
from scipy import sparse

from bayesirl.planning.elimination import Elimination, plan_elimination
from bayesirl.planning.iteration import Iteration
from bayesirl.planning.moves import Moves, lay_out, state_graph, take

ALWAYS_ELIMINATE, NEVER_ELIMINATE = 256, 500_000  # numbers of states
DEEPEST_PASS = 64


class Stages(NamedTuple):
    """An acyclic MDP's states in chunks, each of which leads only to earlier chunks."""

    states: Int[Array, "chunk member"]  # padded with S
    moves: Moves  # with a leading chunk axis


@register_dataclass
@dataclass(frozen=True)
class Dynamics:
    """What the planner needs of an MDP. A pytree, so compiled code is shared by shape."""

    moves: Moves
    available: Bool[Array, "action state"]  # all true in terminal states, whose rows are ignored
    terminal: Bool[Array, " state"]
    solver: Elimination | Iteration | Stages | None  # None under a horizon
    horizon: int | None = field(metadata={"static": True})
    undiscounted: bool = field(metadata={"static": True})

    @property
    def acyclic(self) -> bool:
        return isinstance(self.solver, Stages)

    def filled(self, probabilities: Array) -> Dynamics:
        """Put probabilities into a layout of their positions, counted from 1."""

        def fill(part: Any) -> Any:
            if not isinstance(part, Moves):
                return part
            positions = part.probability.astype(np.int32)
            return part._replace(probability=take(jnp.pad(probabilities, (1, 0)), positions))

        return jax.tree.map(fill, self, is_leaf=lambda part: isinstance(part, Moves))


def prepare(
    transitions: sparse.csr_array,
    entries: sparse.csr_array,
    *,
    terminal: Any,
    available: Any,
    horizon: int | None,
    discount: float | None,
) -> Dynamics:
    """Lay out the `entries` of some ``(S*A, S)`` transitions. An unknown discount is None."""
    graph = state_graph(transitions)
    moves = lay_out(entries, graph)
    choosable: Any = np.ascontiguousarray((available | terminal[:, None]).T)
    solver = None if horizon else _choose_solver(moves, graph, terminal, discount)
    return Dynamics(moves, choosable, terminal, solver, horizon, discount == 1 and not horizon)


def _choose_solver(
    moves: Moves, graph: sparse.csr_array, terminal: Any, discount: float | None
) -> Elimination | Iteration | Stages:
    if not moves.spilled_from.size and (levels := _levels(graph, terminal)):
        return _stages(moves, levels)
    if len(terminal) > NEVER_ELIMINATE:
        return Iteration.of(moves)
    budget = np.inf
    if len(terminal) > ALWAYS_ELIMINATE and discount != 1:
        # A product costs about 1.5 ns an entry, and a sharp policy mixes more slowly than the
        # uniform one that is measured.
        products = _products_needed(graph, 0.99 if discount is None else discount)
        budget = 1.5 * moves.successors.size * 4 * products
    return plan_elimination(moves, graph, budget) or Iteration.of(moves)


def _products_needed(graph: sparse.csr_array, discount: float) -> int:
    """Estimate the matrix products of an iterative solve, by trying one for the uniform policy."""
    from scipy.sparse.linalg import bicgstab

    walk = sparse.diags_array(discount / np.maximum(graph.sum(axis=1), 1)) @ graph
    steps: list[None] = []
    reward = np.random.default_rng(0).normal(size=graph.shape[0])
    system = sparse.eye_array(len(reward)) - walk
    bicgstab(system, reward, rtol=1e-6, maxiter=500, callback=lambda _: steps.append(None))
    return 16 + 4 * len(steps)


def _levels(graph: sparse.csr_array, terminal: NDArray[np.bool_]) -> list[NDArray[np.int64]]:
    """Group non-terminal states by their longest way to the end; empty if there is a cycle."""
    solved, levels = terminal.copy(), list[NDArray[np.int64]]()
    while not solved.all():
        ready = np.flatnonzero(~solved & (graph @ ~solved == 0))
        if not ready.size or len(levels) == DEEPEST_PASS:
            return []
        levels.append(ready)
        solved[ready] = True
    return levels


def _stages(moves: Moves, levels: list[NDArray[np.int64]]) -> Stages:
    width = -(-sum(map(len, levels)) // (2 * len(levels)))
    states = np.concatenate(
        [
            np.pad(level, (0, -len(level) % width), constant_values=moves.n_states)
            for level in levels
        ]
    ).reshape(-1, width)
    successors, probability = (
        np.ascontiguousarray(np.moveaxis(np.take(array, states, axis=2, mode="clip"), 2, 0))
        for array in (moves.successors, moves.probability)
    )
    nothing_spilled = np.zeros((len(states), 0), dtype=np.int32)
    return Stages(states, Moves(successors, probability, nothing_spilled))  # type: ignore[arg-type]
