"""Sums over all walks between two nodes of a graph, for many destinations at once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray
from scipy import sparse

from bayesirl.planning.elimination import Elimination, plan_elimination
from bayesirl.planning.moves import Moves, lay_out


class Walks(NamedTuple):
    """With W holding exp(reward) for each edge, the sums are the columns of (I − W)⁻¹."""

    moves: Moves
    solver: Elimination
    edge: Int[Array, "slot 1 page"]  # -1 in unused slots
    targets: Int[Array, " target"]
    reaches: Bool[Array, "target node"]
    first: Int[Array, " edge"] | None  # of the edges with the same ends; None if all ends differ

    @classmethod
    def of(cls, ends: NDArray[np.int64], targets: NDArray[np.int64]) -> Walks:
        """Prepare a graph of ``[edge, (from, to)]``."""
        from scipy.sparse.csgraph import dijkstra

        pairs, numbers, pair = np.unique(ends, axis=0, return_index=True, return_inverse=True)
        size, first = int(ends.max()) + 1, numbers[pair] if len(pairs) < len(ends) else None
        graph = sparse.csr_array((numbers + 1.0, tuple(pairs.T.astype(np.int32))), (size, size))
        moves = lay_out(graph, graph)
        if (solver := plan_elimination(moves, graph, np.inf)) is None:
            raise ValueError("This network is too large to factorise. Keep only the routes' area.")
        reaches: Any = np.isfinite(dijkstra(graph.T, indices=targets, unweighted=True))
        return cls(moves, solver, moves.probability.astype(int) - 1, targets, reaches, first)  # type: ignore[arg-type]

    def merged(self, reward: Float[Array, " edge"]) -> Float[Array, " edge"]:
        """Give each edge log Σ exp(reward) over all the edges with its ends."""
        if self.first is None:
            return reward
        top = jax.ops.segment_max(jax.lax.stop_gradient(reward), self.first, len(reward))[
            self.first
        ]
        sums = jax.ops.segment_sum(jnp.exp(reward - top), self.first, len(reward))
        return top + jnp.log(sums[self.first])

    def log_sums(self, reward: Float[Array, " edge"]) -> tuple[Array, Bool[Array, ""]]:
        """Return ``[target, node]`` log Σ exp(return), and whether the sums are finite.

        The entry of a node that does not reach its target is 0, and means nothing.
        """
        moves, solver = self.moves, self.solver
        weights = jnp.where(self.edge >= 0, jnp.exp(self.merged(reward))[self.edge], 0)
        factors = solver.factor(jax.lax.stop_gradient(weights))

        def column(target: Array) -> Array:
            return jax.lax.custom_linear_solve(
                lambda x: x - moves.apply(weights, x),
                jax.nn.one_hot(target, moves.n_states, dtype=weights.dtype),
                lambda _, b: solver.solve(moves, factors, b),
                lambda _, b: solver.solve(moves, factors, b, transpose=True),
            )

        sums = jax.lax.map(column, jnp.asarray(self.targets))
        # The series converges exactly when this solution is positive.
        finite = (solver.solve(moves, factors, jnp.ones(moves.n_states)) > 0).all()
        return jnp.log(jnp.where(self.reaches, jnp.maximum(sums, 1e-300), 1)), finite
