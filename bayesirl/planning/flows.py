"""How often a policy makes each choice: the gradient of its value in what each would pay."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float

from bayesirl.planning.backups import Follow
from bayesirl.planning.bellman import Problem
from bayesirl.planning.payoff import Payoff


class Flows(NamedTuple):
    """Expected discounted counts."""

    choices: Float[Array, "*step action state"]
    endings: Float[Array, " state"]
    converged: Bool[Array, ""] | bool = True

    def collected(self, shape: tuple[int, ...]) -> Any:
        """Return how much they collect of each entry of a reward of this shape."""
        pairs = self.choices.sum(axis=0) if self.choices.ndim == 3 else self.choices
        return pairs.T if len(shape) == 2 else pairs.sum(axis=0) + self.endings


@register_dataclass
@dataclass(frozen=True)
class _Metered(Follow):
    toll: Float[Array, "*step state"]

    def value(self, q: Array) -> Array:
        return super().value(q) + self.toll

    def at(self, step: Array) -> _Metered:
        return _Metered(super().at(step).probability, self.toll[step])


def flows(problem: Problem, start: Float[Array, " state"]) -> Flows:
    """Count the choices and endings of a problem whose backup is `Follow`. Differentiable."""
    world, policy = problem.dynamics, problem.backup.probability  # type: ignore[attr-defined]

    def value(toll: Array, final: Array) -> tuple[Array, Array]:
        payoff = Payoff(problem.payoff.step, final)
        _, v, converged = replace(problem, payoff=payoff, backup=_Metered(policy, toll)).solve()
        return start @ (v[0] if world.horizon else v), converged

    final = jnp.asarray(problem.payoff.final)
    toll = jnp.zeros((world.horizon, len(final)) if world.horizon else len(final), final.dtype)
    (visits, endings), converged = jax.grad(value, (0, 1), has_aux=True)(toll, final)
    spoil = jnp.where(converged, 1, jnp.nan).astype(final.dtype)
    return Flows(visits[..., None, :] * policy * spoil, endings * spoil, converged)
