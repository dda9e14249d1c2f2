"""Coordinates in which a reward table needs no planning: its values.

ValueWalk (Bajgar et al., 2024) samples V and reads off r = V − γ·max PV. That change of variables
has the Jacobian det(I − γP_π), which jumps whenever the policy does. Here the max is softened a
little, so that the map is a smooth bijection. V is then only close to the true values, which is
good enough to steer by; the exact density is the model's own at the mapped point, times the
Jacobian. A reward for each state and action is read off Q in the same way, with the same Jacobian.
"""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bayesirl.core.scene import Planner
from bayesirl.core.unknowns import is_noise
from bayesirl.inference.coordinates import Block
from bayesirl.inference.curvature import LARGEST_MATRIX
from bayesirl.inference.marginals import main_size
from bayesirl.inference.target import Evaluation, Target, Values
from bayesirl.planning import Problem, SoftMax, Solution
from bayesirl.planning.backups import HARD
from bayesirl.planning.chord import confirmed
from bayesirl.planning.determinant import ShortCycles
from bayesirl.worlds.mdp import MDP, is_finite

SMALLEST = 5  # states; below this, planning is as cheap as avoiding it
FAR = 40.0  # an unconstrained coordinate at which a bounded value has reached its bound


class Softness(NamedTuple):
    """How far the map departs from true planning, state by state, in the coordinates' units."""

    choice: Any  # [state]: the least temperature of the max
    bound: Any  # shaped like the reward: the width over which a bounded reward levels off


class Mapped(NamedTuple):
    point: Any  # in the target's coordinates
    log_jacobian: Any
    values: Values
    error: Any  # how far the point's reward is from the one that the values imply, if unbounded


class Steered(NamedTuple):
    log_likelihood: Any
    error: Any  # as in `Mapped`
    v: Any


class _Given(Planner):
    """Answers with given values instead of solving, and remembers the question."""

    def __init__(self, v: Array) -> None:
        super().__init__()
        self.v, self.problems = v, dict[str, Problem]()

    def solve(self, name: str, problem: Problem) -> Solution:
        self.problems[name] = problem
        return Solution(
            problem.update(problem.dynamics.moves.ahead(self.v))[0], self.v, jnp.array(True)
        )


class ValueSpace:
    """A target's coordinates, with the block that makes the reward replaced by values.

    The map treats the reward as a rescaling of that block, entry by entry. If it is not one, the
    density is still exact, but the steering is poor.
    """

    def __init__(self, target: Target, block: Block, mdp: MDP) -> None:
        self.target, self.block, self.mdp = target, block, mdp
        self.cycles = ShortCycles.of(mdp.layout().moves)

    @classmethod
    def of(cls, target: Target) -> ValueSpace | None:
        """Return the value space of a model that has one, judged by its structure."""
        model = target.model
        if not model or len(model.evidence) != 1 or len(target.cold) != 1 or target.no_gradient:
            return None
        if model.stacked:
            return None
        (piece,) = model.evidence.values()
        mdp = piece.mdp
        if not is_finite(mdp) or mdp.undiscounted or piece.loss_based or target.constrained:
            return None
        world, shape = mdp.layout(), model.form.shape(mdp)
        blocks = [b for b in target.blocks if b.shape == shape and not is_noise(b.name)]
        usable = (
            hasattr(world.solver, "log_determinant")
            and mdp.n_states >= SMALLEST
            and main_size(target) - prod(shape) + mdp.n_states <= LARGEST_MATRIX
            and len(blocks) == 1  # a scale for each state would make a funnel of each value
            and blocks[0].kind != "other"
            and not any(block.improper for block in target.blocks)
        )
        return cls(target, blocks[0], mdp) if usable else None

    def exact(self, y: Array, softness: Softness) -> Mapped:
        """Map to the target's coordinates."""
        mapped, weights = self._map(y, softness)
        solver: Any = self.mdp.layout().solver
        determinant = solver.log_determinant(solver.factor(weights), self.mdp.n_states)
        return mapped._replace(log_jacobian=mapped.log_jacobian + determinant)

    def evaluate(self, point: Array, values: Values) -> Evaluation:
        """Run the model at a mapped point. Where no state was softened, its values are exact."""
        return self.target.run(point, Planner(values, method=lambda *own: (confirmed(*own), None)))

    def steering(self, y: Array, softness: Softness) -> tuple[tuple[Array, Steered], Array]:
        """Return a cheap stand-in for the log density, what went into it, and its gradient."""

        def density(y: Array) -> tuple[Array, Steered]:
            mapped, weights = self._map(y, softness)
            (v,) = mapped.values.values()
            found = self.target.run(mapped.point, _Given(v))
            jacobian = mapped.log_jacobian + self.cycles.log_determinant(
                self.mdp.layout().moves, weights
            )
            return found.log_density + jacobian, Steered(found.log_likelihood, mapped.error, v)

        return jax.value_and_grad(density, has_aux=True)(y)

    def _map(self, y: Array, softness: Softness) -> tuple[Mapped, Array]:
        """Return the map without its determinant, and the transitions that determine that."""
        span, kind = self.block.span, self.block.kind

        def reward_at(entries: Any) -> tuple[Array, dict[str, Problem]]:
            planner = _Given(jnp.zeros(self.mdp.n_states))
            return self.target.run(y.at[span].set(jnp.ravel(entries)), planner).sites[
                "reward"
            ], planner.problems

        ends = {"real": (0.0, 1.0), "half-line": (-FAR, 0.0), "interval": (-FAR, FAR)}[kind]
        (base, problems), (top, _) = map(reward_at, ends)
        if [p.backup.max_temperature is not None for p in problems.values()] != [True]:
            raise NotImplementedError("value space needs one hard or soft max")
        ((name,), (problem,)) = self.target.cold, problems.values()
        if not np.array_equal(
            problem.dynamics.moves.successors, self.mdp.layout().moves.successors
        ):
            raise NotImplementedError("the agent plans with other moves than the world's")
        # Values are measured in the prior's own scale, so a scale * noise prior stays non-centred.
        stretch = top - base
        unit = jnp.sqrt(jnp.mean(stretch**2))
        least = unit * softness.choice
        soft: Any = SoftMax(0.0) if problem.backup.max_temperature is HARD else problem.backup
        backup = replace(soft, temperature=jnp.maximum(soft.temperature, least))
        given = unit * y[span].reshape(self.block.shape)
        v, extra, weights = _read_off(replace(problem, backup=backup), given)
        share = extra / stretch  # of the way from `base` to `top`
        entries, log_slope = _unconstrain(share, softness.bound * unit / jnp.abs(stretch), kind)
        log_jacobian = (log_slope + jnp.log(unit / jnp.abs(stretch))).sum()
        inside = (kind == "real") | (jnp.abs(share - 0.5) < 0.45)
        miss = jnp.where(inside, (reward_at(entries)[0] - base) / stretch - share, 0)
        return Mapped(
            y.at[span].set(jnp.ravel(entries)), log_jacobian, {name: v}, jnp.abs(miss).max()
        ), weights


def _read_off(problem: Problem, given: Array) -> tuple[Array, Array, Array]:
    """Return V, the extra reward that makes `given` the problem's V or Q, and its transitions."""
    if given.ndim == 1:
        backed_up, weights = problem.linearise(given)
        return given, given - backed_up, weights
    world, q = problem.dynamics, given.T
    chosen = problem.backup.value(jnp.where(world.available, q, -jnp.inf))
    v = jnp.where(world.terminal, problem.payoff.final, chosen)
    paid = world.available & ~world.terminal  # the other entries stand for themselves
    extra = q - jnp.where(paid, problem.update(world.moves.ahead(v))[0], 0)
    payoff = replace(problem.payoff, step=problem.payoff.step + extra)
    return v, extra.T, replace(problem, payoff=payoff).linearise(v)[1]


def _unconstrain(share: Array, width: Array, kind: str) -> tuple[Array, Array]:
    """Return the coordinate whose value is `share`, eased into its bounds, and the log slope."""
    if kind == "real":
        return share, jnp.zeros_like(share)

    def log_softplus(z: Array) -> Array:
        return jnp.where(z < -30, z, jnp.log(jax.nn.softplus(jnp.maximum(z, -30))))

    def coordinate(share: Array) -> Array:
        above = log_softplus(share / width)
        return above - (
            log_softplus((1 - share) / width) if kind == "interval" else -jnp.log(width)
        )

    entries, slope = jax.jvp(coordinate, (share,), (jnp.ones_like(share),))
    return entries, jnp.log(slope)
