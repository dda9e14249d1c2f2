"""Policy iteration that carries the inverse of I − γP from one solve to the next.

Under a hard max, a small change of reward changes the policy in few states. Each is one row of the
matrix, and so a Sherman-Morrison update of its inverse, as in the revised simplex method.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bayesirl.core.scene import from_values
from bayesirl.planning import Problem, Solution
from bayesirl.planning.backups import HARD, tolerance
from bayesirl.planning.chord import Chord
from bayesirl.planning.moves import take

MOST_STATES = 100  # above which sparse elimination is cheaper
MOST_ROUNDS = 1000


class Basis(NamedTuple):
    """Values, a policy's discounted moves, and the inverse of I − γP under them."""

    v: Float[Array, " state"]
    weights: Float[Array, "slot #action state"]
    inverse: Float[Array, "state state"]


def is_basis(start: Any) -> bool:
    return isinstance(start, Basis)


def by_pivoting(problem: Problem, start: Any) -> tuple[Solution, Any]:
    """A `Planner`'s method. From state values, it returns a `Basis` wherever one would pay."""
    moves = problem.dynamics.moves
    size, hard = moves.n_states, problem.backup.max_temperature is HARD
    if not (hard and size <= MOST_STATES and Chord.suits(problem)) or moves.spilled_from.size:
        return from_values(problem, start)
    if not is_basis(start):
        start = Basis(start, jnp.zeros(moves.successors.shape), jnp.eye(size))
    basis, converged = _iterate(*jax.lax.stop_gradient((problem, start)))
    # This adds nothing to the values, and gives them the derivative of the fixed point.
    backed_up = problem.update(moves.ahead(basis.v))[1]
    v = basis.v + basis.inverse @ (backed_up - jax.lax.stop_gradient(backed_up))
    usable = jnp.isfinite(basis.v).all() & converged
    kept = jax.tree.map(lambda new, old: jnp.where(usable, new, old), basis, start)
    return Solution(problem.update(moves.ahead(v))[0], v, usable), kept


def cold_start(shapes: Any) -> Any:
    """Return a start of these shapes: values of zero, and a policy that leads nowhere."""

    def blank(own: Any) -> Any:
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape), own)
        if not is_basis(own):
            return zeros
        return zeros._replace(inverse=zeros.inverse + np.eye(own.v.shape[-1]))

    return jax.tree.map(blank, shapes, is_leaf=is_basis)


def _iterate(problem: Problem, start: Basis) -> tuple[Basis, Array]:
    moves, unit = problem.dynamics.moves, problem.unit
    size = moves.n_states
    successors = jnp.asarray(moves.successors).reshape(-1, size).T

    def improve(carried: Any) -> Any:
        (v, before, inverse), residual, _, rounds = carried
        v += inverse @ residual
        backed_up, weights = problem.linearise(v)
        change = (weights - before).reshape(-1, size).T

        def pivot(carried: Any) -> Any:
            inverse, left = carried
            state = left.argmax()
            row = (take(inverse, take(successors, state)) * take(change, state)[:, None]).sum(0)
            column = jax.lax.dynamic_index_in_dim(inverse, state, 1) / (1 - take(row, state))
            return inverse + column * row, left & (jnp.arange(size) != state)

        inverse, _ = jax.lax.while_loop(lambda c: c[1].any(), pivot, (inverse, change.any(axis=1)))
        scale = unit + jnp.abs(backed_up) + moves.apply(weights, jnp.abs(v))
        error = (jnp.abs(backed_up - v) / scale).max() / tolerance(v.dtype)
        return Basis(v, weights, inverse), backed_up - v, error, rounds + 1

    residual = problem.update(moves.ahead(start.v))[1] - start.v
    basis, _, error, _ = jax.lax.while_loop(
        lambda c: (c[2] > 1) & (c[3] < MOST_ROUNDS), improve, (start, residual, jnp.inf, 0)
    )
    return basis, jnp.asarray(error <= 1)
