"""An iterative solver for (I - M) x = b, for MDPs whose elimination would fill in."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import bicgstab
from jaxtyping import Array, Int

from bayesirl.planning.backups import tolerance
from bayesirl.planning.moves import Moves, take

SWEEPS, KRYLOV_STEPS, MOST_CYCLES = 8, 256, 3_000


class Iteration(NamedTuple):
    """BiCGSTAB, kept only where it beats plain sweeps, which always converge."""

    #: The moves into each state, if no state has many: their positions, and their own states.
    #: A product with the transpose is then a gather, which is several times faster than a scatter.
    incoming: tuple[Int[Array, "slot state"], Int[Array, "slot state"]] | None = None

    @classmethod
    def of(cls, moves: Moves) -> Iteration:
        targets = np.ravel(moves.successors)
        counts = np.bincount(targets, minlength=moves.n_states)
        if counts.max() > 2 * counts.mean():
            return cls()
        order = np.argsort(targets, kind="stable")
        slot = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        positions = np.full((counts.max(), moves.n_states), len(order), np.int32)
        positions[slot, targets[order]] = order
        sources = moves.owner[positions % len(moves.owner)].astype(np.int32)
        return cls((positions, sources))  # type: ignore[arg-type]

    @property
    def most_steps(self) -> int:
        return MOST_CYCLES

    def factor(self, weights: Array) -> Array:
        return weights

    def step(self, moves: Moves, weights: Array, b: Array) -> Array:
        """Solve well enough for a Newton step."""
        return _cycle(lambda x: moves.apply(weights, x), b, 1e-2, jnp.inf)[0]

    def solve(self, moves: Moves, weights: Array, b: Array, *, transpose: bool = False) -> Array:
        """Solve to rounding error, or return NaN."""
        if transpose and self.incoming:
            inflow = take(jnp.append(weights, 0), self.incoming[0])

        def multiply(x: Array) -> Array:
            if transpose and self.incoming:
                return (inflow * take(x, self.incoming[1])).sum(axis=0)
            if transpose:
                return jax.linear_transpose(lambda x: moves.apply(weights, x), x)(x)[0]
            return moves.apply(weights, x)

        norm = 1 if transpose else jnp.inf  # the norm in which a sweep contracts
        goal = tolerance(b.dtype)

        def unsolved(x: Array, residual: Array) -> Array:
            return jnp.linalg.norm(residual, norm) > goal * jnp.linalg.norm(x, norm)

        def improve(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            x, residual, cycles = state
            change, residual = _cycle(multiply, residual, goal**0.5, norm)
            return x + change, residual, cycles + 1

        x, residual, _ = jax.lax.while_loop(
            lambda state: unsolved(*state[:2]) & (state[2] < MOST_CYCLES),
            improve,
            (jnp.zeros_like(b), b, 0),
        )
        return jnp.where(unsolved(x, residual), jnp.nan, x)


def _cycle(
    multiply: Callable[[Array], Array], b: Array, reduction: float, norm: float
) -> tuple[Array, Array]:
    """Return an approximate solution and its residual."""
    swept = jax.lax.fori_loop(0, SWEEPS, lambda _, x: b + multiply(x), b)
    krylov, _ = bicgstab(lambda x: x - multiply(x), b, swept, tol=reduction, maxiter=KRYLOV_STEPS)
    left_swept, left_krylov = (b - x + multiply(x) for x in (swept, krylov))
    better = jnp.linalg.norm(left_krylov, norm) < jnp.linalg.norm(left_swept, norm)
    return jnp.where(better, krylov, swept), jnp.where(better, left_krylov, left_swept)
