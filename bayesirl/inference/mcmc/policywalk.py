"""PolicyWalk (Ramachandran & Amir, 2007): a Metropolis walk that replans from the last values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bayesirl.core.checks import number_or_prior
from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program
from bayesirl.core.registry import register
from bayesirl.inference.curvature import BlockRoot
from bayesirl.inference.discrete.split_merge import SplitMerge
from bayesirl.inference.mcmc.jumps import Jumps
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.mass_matrix import colour, refit
from bayesirl.inference.mcmc.segment import History, Segment, one_chain, repeat, typical_step
from bayesirl.inference.starts import initial_points
from bayesirl.inference.target import Target, Values, Vector

MOVES = 16  # proposals whose random numbers are drawn together


class _State(NamedTuple):
    point: Any
    values: Values
    log_density: Any
    step_size: Any


class _Tuning(NamedTuple):
    root: Any  # None on a grid
    rounds: int  # of `MOVES` proposals, between one draw and the next
    chances: Vector | None  # cumulative, if one coordinate moves at a time
    conditional_sd: Vector | None = None  # then each one's standard deviation, given the others
    jumps: Jumps = Jumps()


@register("policywalk")
class PolicyWalk(Kernel):
    """Gaussian proposals shaped like the posterior, or the paper's steps along a `grid`.

    On a grid, or for a model with a `focus`, it moves one coordinate at a time.
    """

    method = "policywalk"
    warmup = 500
    priority = 10

    def __new__(cls, target: Any = None, *, grid: float | None = None) -> Any:
        """A mixture's labels must move too, so there the walk moves each cluster's reward."""
        if target is not None and grid is None and SplitMerge.suits(target):
            return SplitMerge(target, steered=False)
        return super().__new__(cls)

    def __init__(self, target: Target, *, grid: float | None = None) -> None:
        self.free = target
        self.grid: Any = None if grid is None else number_or_prior("grid", grid, allow_zero=False)
        if grid is not None:
            for block in target.blocks:
                if block.kind in ("discrete", "other"):
                    raise ValueError(
                        f"Steps along a grid cannot stay within the support of {block.name!r}. "
                        "Leave `grid` out."
                    )
            target = Target(target.function, "own")
        super().__init__(target)
        if grid is not None:
            self.notes.append(f"This is the posterior restricted to multiples of {grid:g}.")

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[_State], _Tuning]:
        start = initial_points(self.free, chains, rng)
        points, size = start.points, self.target.size
        if self.grid:
            points = np.array([self._nearest_node(point, rng) for point in points])
        tuning = _Tuning(None, -(-2 * size // MOVES), self._chances())
        step = np.float64(self.grid or self._step(tuning))
        states = [_State(x, self.target.cold, np.float64(self.target(x)[0]), step) for x in points]
        if self.grid:
            return states, tuning
        tuning = _shaped(tuning, start.root)._replace(jumps=Jumps.of(start))
        self.problems += tuning.jumps.problems()
        return states, tuning

    def advance(
        self, state: _State, tuning: _Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        return one_chain(
            _advance(self.placed(self.target.program, device), state, tuning, segment), segment
        )

    def retune(
        self, states: list[_State], tuning: _Tuning, history: History, *, last: bool
    ) -> tuple[list[_State], _Tuning]:
        if tuning.root is None:  # a walk needs the square of a distance in steps to cover it
            steps = history["point"].var(axis=1).max() / self.grid**2
            rounds = int(np.ceil(self.target.size * np.clip(steps, 2, 400) / MOVES))
            return states, tuning._replace(rounds=rounds)
        if last:
            step = np.float64(typical_step(history))
            return [state._replace(step_size=step) for state in states], tuning
        points = history["point"].copy()
        if modes := tuning.jumps.modes:  # steps suit one mode, whatever the gaps between modes
            for point in points.reshape(-1, self.target.size):
                point[: modes.centres.shape[1]] -= modes.centres[modes.nearest(point)]
        tuning = _shaped(tuning, refit(tuning.root, points))
        states = [state._replace(step_size=self._step(tuning)) for state in states]
        return states, tuning._replace(jumps=tuning.jumps.refitted(history))

    def evaluations(self, stats: History) -> float:
        return MOVES

    def _step(self, tuning: _Tuning) -> np.float64:
        return np.float64(2.38 / (self.target.size if tuning.chances is None else 1) ** 0.5)

    def _chances(self) -> Vector | None:
        focus, chances = getattr(self.target.model, "focus", None), np.ones(self.target.size)
        if focus is None and not self.grid:
            return None
        for block in self.target.blocks:
            if focus is not None and block.shape == focus.shape:
                chances[block.span] = focus.ravel() / focus.mean()
        return np.cumsum(chances) / chances.sum()

    def _nearest_node(self, point: Vector, rng: np.random.Generator) -> Vector:
        sites = self.free.evaluate(point).sites
        nodes = np.concatenate([np.ravel(sites[b.name]) for b in self.target.blocks]) / self.grid
        inward = self.free.evaluate(np.zeros_like(point)).sites
        middle = np.concatenate([np.ravel(inward[b.name]) for b in self.target.blocks]) / self.grid
        for share in np.linspace(0, 1, 50):
            node = self.grid * np.round(nodes + share * (middle - nodes) + rng.uniform(-0.5, 0.5))
            if np.isfinite(self.target(node)[0]):
                return node
        raise ValueError(f"No multiple of grid={self.grid} has any density. Use a finer grid.")


def _shaped(tuning: _Tuning, root: Any) -> _Tuning:
    if tuning.chances is None or isinstance(root, BlockRoot) or root.ndim == 1:
        return tuning._replace(root=root)
    return tuning._replace(
        root=root, conditional_sd=1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    )


@compiled
def _advance(program: Program, state: _State, tuning: _Tuning, segment: Segment) -> Any:
    size, shape = (
        len(state.point),
        tuning.root if tuning.conditional_sd is None else tuning.conditional_sd,
    )

    def move(state: _State, noise: tuple[Array, Array]) -> tuple[_State, Any]:
        direction, threshold = noise
        if tuning.root is None:
            point = state.step_size * (jnp.round(state.point / state.step_size) + direction)
        else:
            point = state.point + state.step_size * colour(shape, direction)
        found = program(point, state.values)
        log_ratio = (
            jnp.where(jnp.isfinite(found.log_density), found.log_density, -jnp.inf)
            - state.log_density
        )
        proposal = _State(point, found.values, found.log_density, state.step_size)
        state = jax.tree.map(lambda a, b: jnp.where(log_ratio > threshold, a, b), proposal, state)
        return state, (jnp.exp(jnp.minimum(log_ratio, 0)), ~found.solved)

    def transition(state: _State, n: Array) -> tuple[_State, dict[str, Array]]:
        def one_round(turn: Array, carried: tuple[_State, Array, Array]) -> Any:
            step_key, accept_key = jax.random.split(jax.random.fold_in(segment.key(n), turn))
            if tuning.chances is None:
                directions = jax.random.normal(step_key, (MOVES, size))
            else:
                which, far = jax.random.uniform(step_key, (2, MOVES, 1), minval=1e-15)
                moved = (which > tuning.chances[:-1]).sum(axis=1, keepdims=True)
                far = jnp.sign(far - 0.5) if tuning.root is None else jax.scipy.special.ndtri(far)
                directions = (moved == jnp.arange(size)) * far
            thresholds = -jax.random.exponential(accept_key, (MOVES,))
            state, record = jax.lax.scan(move, carried[0], (directions, thresholds))
            rates, unsolved = record
            return state, carried[1] + rates.mean() / tuning.rounds, carried[2] | unsolved.any()

        state = tuning.jumps.move(program, state, jax.random.fold_in(segment.key(n), tuning.rounds))
        state, rate, unsolved = jax.lax.fori_loop(0, tuning.rounds, one_round, (state, 0.0, False))
        row = {"point": state.point, "lp": state.log_density, "acceptance_rate": rate}
        row |= {"step_size": state.step_size, "unsolved": unsolved}
        if tuning.root is not None:
            # The best rate falls from 0.44 to 0.23 as more coordinates move together.
            miss = rate - 0.234 - 0.2 / (size if tuning.chances is None else 1)
            state = state._replace(step_size=state.step_size * jnp.exp(2 * segment.gain(n) * miss))
        return state, row

    record = dict.fromkeys(["lp", "acceptance_rate", "step_size"], 0.0)
    return repeat(transition, state, segment, record | {"point": state.point, "unsolved": False})
