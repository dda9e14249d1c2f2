"""Solving Bellman equations near a solved one, by Newton steps that keep its Jacobian.

Each step is one backup and one matrix product, so many problems can share vector instructions.
The inverse only steers: the answer's error is that of the residual, which is in full precision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

from bayesirl.planning.backups import tolerance
from bayesirl.planning.bellman import Problem, Solution

MOST_STATES = 1500  # above which a product with the dense inverse costs more than it saves
EXACT_STEPS, ROUGH_STEPS = 24, 400  # at most


class Chord(NamedTuple):
    """A solution, and the inverse of I − γP under its policy."""

    v: Float[Array, " state"]
    inverse: Any  # a [state, state] array or, for `solve` alone, a `SparseInverse`

    @staticmethod
    def suits(problem: Problem, *, dense: bool = True) -> bool:
        """Whether the problem needs iterating, and is small enough for a `dense` inverse."""
        world = problem.dynamics
        one_pass = world.horizon is not None or world.acyclic
        too_large = dense and len(world.terminal) > MOST_STATES
        return not (one_pass or world.undiscounted or too_large)

    @staticmethod
    def transitions(problem: Problem, v: Array) -> tuple[Array, ...]:
        """Return the entries of γP under the policy of the values `v`, their rows and columns."""
        moves, weights = problem.dynamics.moves, problem.linearise(v)[1]
        owner = jnp.concatenate([jnp.arange(len(v)), moves.spilled_from])
        return tuple(map(jnp.ravel, jnp.broadcast_arrays(weights, owner, moves.successors)))

    @staticmethod
    def system(problem: Problem, v: Array) -> Float[Array, "state state"]:
        """Return I − γP under the policy of the values `v`."""
        weights, rows, columns = Chord.transitions(problem, v)
        return jnp.eye(len(v)).at[rows, columns].add(-weights)

    def solve(self, problem: Problem) -> Solution:
        """Solve to rounding error. If the policy is far from the chord's, it may not converge."""
        moves, unit = problem.dynamics.moves, problem.unit
        back_up = _residual_in_turn if len(self.v) > MOST_STATES else _residual

        def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
            v, error, steps = state
            residual, error = back_up(problem, unit, v, error)
            return v + self.inverse @ residual, error, steps + 1

        v, error, _ = jax.lax.while_loop(
            lambda state: (state[1] > 1) & (state[2] < EXACT_STEPS),
            improve,
            (self.v, jnp.array(jnp.inf, self.v.dtype), 0),
        )
        return Solution(problem.update(moves.ahead(v))[0], v, error <= 1)

    def solve_roughly(self, problem: Problem, reduction: Array) -> tuple[Solution, Array]:
        """Cut the residual to `reduction` times the first. Return the number of steps too.

        The gradient is as rough. Both depend on the problem alone, and on no earlier call.
        """
        v, steps = _roughly(problem, self, reduction)
        q = problem.update(problem.dynamics.moves.ahead(v))[0]
        return Solution(q, v, (steps < ROUGH_STEPS) & jnp.isfinite(v).all()), steps


@jax.custom_jvp
def confirmed(problem: Problem, v: Array) -> Solution:
    """Solve from `v`, without factorising anything if it is already right to rounding error."""
    error = _residual(problem, problem.unit, v)[1]
    given = Solution(problem.update(problem.dynamics.moves.ahead(v))[0], v, error <= 1)
    return jax.lax.cond(given.converged, lambda: given, lambda: problem.solve(v))


confirmed.defjvp(lambda primals, tangents: jax.jvp(Problem.solve, primals, tangents))


def _residual(problem: Problem, unit: Array, v: Array, _: Any = None) -> tuple[Array, Array]:
    """Return the residual, and its largest relative size in units of rounding error."""
    residual = problem.update(problem.dynamics.moves.ahead(v))[1] - v
    error = (jnp.abs(residual) / (unit + jnp.abs(v))).max() / tolerance(v.dtype)
    return residual.astype(jnp.float32), error


@sequential_vmap
def _residual_in_turn(problem: Problem, unit: Array, v: Array, error: Array) -> tuple[Array, Array]:
    """For a batch too large for the processor's cache. It skips the problems that are solved."""
    nothing = jnp.zeros_like(v, jnp.float32), error
    return jax.lax.cond(error > 1, _residual, lambda *_: nothing, problem, unit, v, error)


@jax.custom_vjp
def _roughly(problem: Problem, chord: Chord, reduction: Array) -> tuple[Array, Array]:
    return _roughly_forward(problem, chord, reduction)[0]


def _roughly_forward(problem: Problem, chord: Chord, reduction: Array) -> Any:
    def residual(v: Array) -> Array:
        return problem.update(problem.dynamics.moves.ahead(v))[1] - v

    v, steps = _iterate(residual, lambda r: chord.inverse @ r, chord.v, reduction)
    return (v, steps), (problem, chord, reduction, v)


def _roughly_backward(saved: Any, cotangents: Any) -> Any:
    problem, chord, reduction, v = saved
    moves, pulled = problem.dynamics.moves, cotangents[0]
    weights = problem.linearise(v)[1]
    flow = jax.linear_transpose(lambda x: moves.apply(weights, x), v)
    visits, _ = _iterate(
        lambda x: pulled + flow(x)[0] - x, lambda r: r @ chord.inverse, 0 * v, reduction
    )
    return jax.vjp(lambda p: p.update(moves.ahead(v))[1], problem)[1](visits)[0], None, None


_roughly.defvjp(_roughly_forward, _roughly_backward)


def _iterate(
    residual: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    x: Array,
    goal: Array,
) -> tuple[Array, Any]:
    """Find a fixed point. When the residual grows, lean towards plain sweeps, which converge."""

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, first, before, trust, steps = state
        size = jnp.linalg.norm(r := residual(x))
        trust = jnp.where(size > before, trust / 2, trust)
        x += (1 - trust) * r + trust * precondition(r.astype(jnp.float32))
        return x, jnp.where(steps == 0, size, first), size, trust, steps + 1

    zero = jnp.zeros((), x.dtype)
    x, *_, steps = jax.lax.while_loop(
        lambda state: (state[2] > goal * state[1] + 1e-11) & (state[4] < ROUGH_STEPS),
        improve,
        (x, zero, zero + jnp.inf, zero + 1, 0),
    )
    return x, steps
