"""The No-U-Turn sampler (Hoffman & Gelman, 2014): NumPyro's trees, with a warm-started planner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.infer.hmc_util import IntegratorState, build_tree

from bayesirl.core.checks import number_or_prior
from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program
from bayesirl.core.protocols import Whitenable
from bayesirl.core.registry import register
from bayesirl.inference.curvature import BlockRoot
from bayesirl.inference.discrete.starts import grouped_starts
from bayesirl.inference.marginals import main_size
from bayesirl.inference.mcmc.jumps import Jumps
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.mass_matrix import colour, for_steering, refit, whiten_gradient
from bayesirl.inference.mcmc.segment import History, Segment, one_chain, repeat, typical_step
from bayesirl.inference.starts import Start, initial_points, rough_root
from bayesirl.inference.target import Target, Values

MAX_TREE_DEPTH = 10
# Long trajectories are wasted until the mass matrix is near right, so warm-up starts with short
# ones and doubles their limit every so many transitions.
FIRST_DEPTH, DEEPEN_EVERY = 5, 50


class State(NamedTuple):
    point: Any
    values: Values
    log_density: Any
    gradient: Any
    step_size: Any


class Tuning(NamedTuple):
    root: Any
    jumps: Jumps
    planning: Any = None  # the settings of a rough planner


@register("nuts")
class Nuts(Kernel):
    """NUTS in coordinates whitened first by the curvature at the mode, then by warm-up draws."""

    method = "nuts"
    priority = 20

    @classmethod
    def objection(cls, target: Target) -> str | None:
        return target.lacks_gradient()

    @classmethod
    def suits(cls, target: Target) -> bool:
        return not target.constrained and super().suits(target)

    def __init__(self, target: Target, *, target_accept: float = 0.8) -> None:
        super().__init__(target)
        size = main_size(target)
        if size < target.size or (target.model and target.model.smooth and len(target.blocks) == 1):
            # The mode tells most of the shape.
            self.warmup = min(150 + 2 * size, self.warmup)
        if size < target.size and not isinstance(target.latent, Whitenable):
            self.draws = 500  # noise lengthens trajectories, whose ends are nearly independent
        self.target_accept = number_or_prior("target_accept", target_accept, high=0.9999)

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[State], Tuning]:
        if (points := grouped_starts(self.target, chains, rng)) is None:
            start = initial_points(self.target, chains, rng)
        else:
            start = Start(points, rough_root(self.target, points[0], smooth=False))
        return self.started(start)

    def started(self, start: Start) -> tuple[list[State], Tuning]:
        step, jumps = np.float64(self.target.size**-0.25), Jumps.of(start)
        self.problems += jumps.problems()
        states = []
        for point in start.points:
            density, gradient = self.target(point)
            states.append(State(point, self.target.cold, np.float64(density), gradient, step))
        return states, Tuning(start.root, jumps)

    def advance(
        self, state: State, tuning: Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        program = self.placed(self.target.program, device)
        return one_chain(_advance(program, state, tuning, segment, self.target_accept), segment)

    def retune(
        self, states: list[State], tuning: Tuning, history: History, *, last: bool
    ) -> tuple[list[State], Tuning]:
        states = [state._replace(step_size=np.float64(typical_step(history))) for state in states]
        if last:
            return states, tuning
        root = refit(tuning.root, history["point"], history["_gradient"])
        return states, tuning._replace(root=root, jumps=tuning.jumps.refitted(history))

    def evaluations(self, stats: History) -> float:
        return stats["n_steps"].mean()


@compiled
def _advance(program: Program, state: State, tuning: Tuning, segment: Segment, aim: Array) -> Any:
    tuning = tuning._replace(root=for_steering(tuning.root))

    def transition(state: State, n: Array) -> tuple[State, dict[str, Array]]:
        keys = jax.random.split(segment.key(n), 3)
        state = tuning.jumps.move(program, state, keys[0])
        return no_u_turn(program, state, tuning, keys[1:], segment, n, aim)

    return repeat(transition, state, segment, record_of(state))


def no_u_turn(
    program: Callable[[Array, Any], Any],
    state: State,
    tuning: Tuning,
    keys: Array,
    segment: Segment,
    n: Array,
    aim: Array,
) -> tuple[State, dict[str, Array]]:
    """Trace a segment's n-th transition. In warm-up, its step size adapts to `aim`."""
    gain, depth = segment.gain(n), FIRST_DEPTH + (segment.first + n) // DEEPEN_EVERY
    depth = jnp.where(gain > 0, jnp.minimum(depth, MAX_TREE_DEPTH), MAX_TREE_DEPTH)
    # Separate modes have a metric each. A trajectory that ends in another is rejected, since it
    # could not be retraced. Redraws mean more modes than are listed, so those share one metric.
    modes, root = None if tuning.jumps.redraws else tuning.jumps.modes, tuning.root
    if modes is not None:
        own = modes.roots[modes.nearest(state.point)]
        root = root._replace(dense=own) if isinstance(root, BlockRoot) else own

    def leapfrog(step: Array, _: Any, start: tuple[Any, Array, Array, Array]) -> Any:
        (point, values, _, _), momentum, _, force = start
        momentum += step / 2 * force
        point += step * colour(root, momentum)
        found = program(point, values)
        force = whiten_gradient(root, found.gradient)
        position = (point, found.values, found.solved, found.gradient)
        return position, momentum + step / 2 * force, -found.log_density, force

    momentum = jax.random.normal(keys[0], state.point.shape)
    position = (state.point, state.values, jnp.array(True), state.gradient)
    force = whiten_gradient(root, state.gradient)
    tree = build_tree(
        leapfrog,
        lambda _, momentum: momentum @ momentum / 2,
        IntegratorState(position, momentum, -state.log_density, force),
        jnp.ones_like(momentum),
        state.step_size,
        keys[1],
        max_tree_depth=(depth, MAX_TREE_DEPTH),
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    unsolved = ~(tree.z_left[2] & tree.z_right[2])
    point, values, _, gradient = tree.z_proposal
    after = State(point, values, -tree.z_proposal_pe, gradient, state.step_size)
    if modes is not None:
        stayed = modes.nearest(point) == modes.nearest(state.point)
        after = jax.tree.map(lambda a, b: jnp.where(stayed, a, b), after, state)
    return after._replace(step_size=state.step_size * jnp.exp(gain * (acceptance - aim))), {
        "point": after.point,
        "_gradient": after.gradient,
        "lp": after.log_density,
        "acceptance_rate": acceptance,
        "step_size": state.step_size,
        "energy": tree.z_proposal_energy,
        "n_steps": tree.num_proposals,
        "diverging": tree.diverging & ~unsolved,
        "unsolved": unsolved,
    }


def record_of(state: State) -> dict[str, Any]:
    """Return an example of what `no_u_turn` records."""
    return (
        dict.fromkeys(["point", "_gradient"], state.point)
        | dict.fromkeys(["lp", "acceptance_rate", "step_size", "energy"], 0.0)
        | {"n_steps": 0, "diverging": False, "unsolved": False}
    )
