"""log det(I − M) for a policy's discounted transitions M: the Jacobian from values to rewards."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from bayesirl.planning.moves import Moves, take


class ShortCycles(NamedTuple):
    """A local estimate of the determinant, from self-loops and moves that can be undone.

    It is exact where the moves form a star, and leaves out cycles of three or more states.
    """

    stays: Bool[Array, "slot #action page"]
    pair_of_move: Int[
        Array, "slot #action state"
    ]  # a position in the flat [neighbour, state] table
    reverse: Int[Array, "neighbour state"]  # the position of the way back, or one past the end

    @classmethod
    def of(cls, moves: Moves) -> "ShortCycles":
        """Index the two-way pairs of states."""
        n_states, target = moves.n_states, np.asarray(moves.successors)
        source = np.broadcast_to(moves.owner, target.shape)
        stays = target == source
        graph = sparse.csr_array(
            (np.ones((~stays).sum()), (source[~stays], target[~stays])), shape=(n_states, n_states)
        )
        pairs = sparse.csr_array(graph.multiply(graph.T))
        pairs.sort_indices()
        degree = np.diff(pairs.indptr)
        row = np.repeat(np.arange(n_states), degree)
        place = (np.arange(pairs.nnz) - pairs.indptr[row]) * n_states + row
        end = degree.max() * n_states
        # Stored as distances from the end, so that an absent pair reads as the end.
        table = sparse.csr_array((end - place, pairs.indices, pairs.indptr), shape=pairs.shape)
        reverse = np.full(end, end)
        if pairs.nnz:
            reverse[place] = end - table[pairs.indices, row]
        found = end - table[source.ravel(), target.ravel()].reshape(target.shape)
        return cls(stays, found.astype(np.int32), reverse.reshape(-1, n_states).astype(np.int32))  # type: ignore[arg-type]

    def log_determinant(self, moves: Moves, weights: Array) -> Float[Array, ""]:
        pivots = 1 - moves.total(jnp.where(self.stays, weights, 0).sum(axis=(0, 1))[None])[0]
        if not self.reverse.size:
            return jnp.log(pivots).sum()
        flat = jnp.zeros(self.reverse.size).at[self.pair_of_move].add(weights, mode="drop")
        onward = flat.reshape(self.reverse.shape) / pivots
        returns = onward * take(jnp.append(onward, 0), self.reverse)
        # Each state's chance of no return in two steps; the root undoes counting each pair twice.
        return jnp.log(pivots * (1 - returns.sum(0)) / jnp.sqrt((1 - returns).prod(0))).sum()
