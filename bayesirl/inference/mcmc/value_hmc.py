"""Hamiltonian Monte Carlo that steers in value space, and accepts by the exact density.

Leapfrog steps are reversible and keep volume whatever force they follow, so the chain is exact
however rough the stand-in is. A poor stand-in only lowers the acceptance rate.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program, call
from bayesirl.core.registry import register
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.coordinates import into_box
from bayesirl.inference.marginals import irregular, main_size, prior_range
from bayesirl.inference.mcmc.advantages import Advantages
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.mass_matrix import for_steering
from bayesirl.inference.mcmc.move_rewards import MoveRewards
from bayesirl.inference.mcmc.segment import History, Segment, repeat, typical_step
from bayesirl.inference.mcmc.value_metric import Metric
from bayesirl.inference.mcmc.value_space import Softness, ValueSpace
from bayesirl.inference.modes import distinct, rough_optimum
from bayesirl.inference.optimise.local import LARGEST_DENSE, Density
from bayesirl.inference.search_points import search_points
from bayesirl.inference.starts import around_modes, hyperparameters
from bayesirl.inference.target import Target, Vector

MISMATCH = 0.5  # the spread of the stand-in's log-likelihood error that the softness aims at
LEAST_ACCEPTANCE = 0.1
STUCK, STUCK_ERROR = 25, 2.0  # rejections in a row, where the stand-in is this many nats too low
MOST_STEPS = 400
SOFTEST = 0.15  # beyond which rare stiff corners trap a chain


class _Trajectories(NamedTuple):
    acceptance: float  # which the step size aims at, by the stand-in's density
    longest_step: float
    jitter: float  # the share by which the step size varies either way
    #: The range of durations, in standard deviations along the widest direction.
    shortest: float
    longest: float
    widest: float  # the most that this deviation counts as, in whitened coordinates


KINKED = _Trajectories(0.75, 0.2, 0.5, 0.75, 3.0, 1.7)
# Near a Gaussian, a quarter of a period makes both a draw and its square independent of the last.
SMOOTH = _Trajectories(0.85, 0.25, 0.2, 1.1, 2.0, 1.0)


class _State(NamedTuple):
    place: Any  # in value space
    step_size: Any
    # These follow from `place`. A log density of -inf asks the next transition to compute them.
    log_density: Any
    point: Any
    lp: Any
    mismatch: Any
    terms: dict[str, Any]


class _Tuning(NamedTuple):
    metric: Metric
    softness: Softness
    share: Any  # softness, as a share of how far the chain's values move
    widest: Any  # the standard deviation along the widest direction


@register("value_hmc")
class ValueHmc(Kernel):
    """The fast path for a table of rewards."""

    method = "value_hmc"
    warmup = 400
    pauses = (0.03, 0.08, 0.16, 0.3, 0.52, 0.88, 1.0)
    priority = 30
    provisional = True

    @classmethod
    def objection(cls, target: Target) -> str | None:
        usable = _sampled(target)[0]
        return None if usable else "It needs one table of rewards, in a discounted MDP."

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        space: Any
        space, self.moves = _sampled(target)
        self.sampled, self.block, self.mdp = space.target, space.block, space.mdp
        example = (np.zeros(self.sampled.size), self._even(1.0))
        try:
            self.steering = Program.trace(space.steering, *example)
        except NotImplementedError as error:
            raise UnsuitableError from error
        self.exact = Program.trace(space.exact, *example)
        self.model = Program.trace(space.evaluate, example[0], self.sampled.cold)
        size, self.advantages = main_size(self.sampled), None
        large = size > LARGEST_DENSE
        if large and len(self.block.shape) == 2 and self.mdp.n_actions > 1:
            self.advantages = Advantages(self.mdp, self.block.span, size, self.sampled.size - size)
        #: Whether the curvature is dear to measure, and has no kinks to straddle.
        self.smooth = large and self.block.kind == "real" and self.sampled.model.smooth
        self.trajectories = SMOOTH if self.smooth else KINKED
        if self.smooth:
            self.warmup = 200

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueHmc, (self.target,)

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[_State], _Tuning]:
        size, origin = main_size(self.sampled), np.zeros(self.sampled.size)
        with ThreadPoolExecutor(1) as pool:  # which compiles what is needed next
            pool.submit(call, self.steering, origin, self._even(1.0))
            # A posterior that needs jumps is left to NUTS, which makes them.
            draws = prior_range(self.sampled, rng)
            if draws is not None and irregular(draws).any():
                raise UnsuitableError
            places = rng.uniform(-1, 1, (chains, size))
            if not self._steer(places[0], self._even(1e-3))[0][1].error < 1e-6:
                raise UnsuitableError
            pool.submit(self._compile)
            places, metric = self._search(places, draws, rng)
        tuning = _Tuning(metric, self._softness(metric, places.mean(axis=0), 0.1), 0.1, 0.85)
        return [self._state_at(place) for place in places], tuning

    def advance(
        self, state: _State, tuning: _Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        programs = [self.placed(p, device) for p in (self.steering, self.exact, self.model)]
        size = self.sampled.size
        normal, uniform = segment.noise(size + (self.target.size if self.moves else 0), 3)
        noise = normal[:, :size], uniform
        found = _advance(*programs, state, tuning, self.trajectories, segment, noise)
        state, history = self.with_units(found, segment)
        if self.moves and segment.tuning_since < 0:
            given = history["point"][0], history["lp"][0], normal[: segment.length, size:]
            history["point"], history["lp"] = (own[None] for own in self.moves.complete(*given))
        return state, history

    def retune(
        self, states: list[_State], tuning: _Tuning, history: History, *, last: bool
    ) -> tuple[list[_State], _Tuning]:
        step = np.float64(typical_step(history))
        if last:
            if (
                history["acceptance_rate"].size > 100
                and history["acceptance_rate"].mean() < LEAST_ACCEPTANCE
            ):
                raise UnsuitableError
            return [state._replace(step_size=step) for state in states], tuning
        places, slopes, metric = history["_place"], history["_gradient"], tuning.metric
        rows = np.concatenate(places)
        if (split := self.advantages) and len(rows) >= split.draws_needed:
            basis = split.basis(self._policy(rows, tuning.softness), rows, np.concatenate(slopes))
            metric = metric._replace(scales=np.ones_like(metric.scales), basis=basis)
        metric, white = metric.refitted(places, slopes)
        changes = history["_mismatch"][np.isfinite(history["_mismatch"])]
        spread = np.inf
        if changes.size:  # the largest counts too, since a chain sticks where it is
            spread = max(np.sqrt(np.mean(changes**2) / 2), changes.max() / 5)
        share = float(
            min(tuning.share * np.clip((MISMATCH / (spread + 1e-9)) ** 0.7, 0.4, 1.6), SOFTEST)
        )
        softness = self._softness(metric, rows.mean(axis=0), share)
        tuning = _Tuning(metric, softness, share, min(_widest(white), self.trajectories.widest))
        return [s._replace(step_size=step, log_density=np.float64(-np.inf)) for s in states], tuning

    def restart(
        self, states: list[_State], tuning: _Tuning, stats: History
    ) -> tuple[Any, Any] | None:
        """Soften less if a chain stuck. Shorter steps would not free it."""
        error = stats["stand_in_error"]
        still = error[:, STUCK:] == error[:, :-STUCK]
        if not (error[:, STUCK:][still] > np.median(error) + STUCK_ERROR).any():
            return super().restart(states, tuning, stats)
        halved = Softness(*(own / 2 for own in tuning.softness))
        return [
            s._replace(step_size=0.65 * s.step_size, log_density=np.float64(-np.inf))
            for s in states
        ], tuning._replace(softness=halved, share=tuning.share / 2)

    def evaluations(self, stats: History) -> float:
        return float(stats["n_steps"].mean())

    def _search(
        self, places: Vector, draws: Vector | None, rng: np.random.Generator
    ) -> tuple[Vector, Metric]:
        """Scatter the chains around the mode, and measure the curvature there."""
        (chains, size), softness = places.shape, self._even(0.03)

        def density(y: Vector) -> tuple[float, Vector]:
            (value, _), gradient = self._steer(y, softness)
            return float(value) if np.isfinite(value + gradient.sum()) else -np.inf, gradient[:size]

        if not all(np.isfinite(density(place)[0]) for place in places):
            raise UnsuitableError
        moving = ~hyperparameters(self.sampled)[:size]
        if draws is not None:  # values are measured in the units of the rewards' own box
            span = self.block.span
            draws[:, span] = np.array([into_box([self.block], x)[span] for x in draws])
            for place, draw in zip(places[1:], draws, strict=False):
                if np.isfinite(density(draw)[0]):
                    place[:] = draw
        around, basis = partial(around_modes, rng=rng, smooth=self.smooth), None
        if split := self.advantages:
            mode = _only_mode(density, places, moving)
            near = mode + rng.normal(0, 1e-3 if self.smooth else 0.1, (split.draws_needed, size))
            slopes = np.array([density(y)[1] for y in near])
            basis = split.basis(self._policy(near, softness), near, slopes)
            start, _ = around(
                _restricted(density, mode, basis.matrix()[:size, : split.n_dense]),
                np.zeros((chains, split.n_dense)),
                np.append(np.ones(self.mdp.n_states, bool), moving[split.others]),
            )
        else:
            search = partial(search_points, self.sampled, draws, rng)
            start, _ = around(density, places, moving, search=search)
        if start.modes is not None:
            raise UnsuitableError
        rest = self.sampled.size - len(start.root)
        places = np.hstack([start.points, rng.normal(0, 0.5, (chains, rest))])
        if basis:
            places = places @ basis.matrix().T
            places[:, :size] += mode
        return places, Metric(start.root, np.ones(rest), basis)

    def _compile(self) -> None:
        """Make no transitions, from a state and tuning of the right shapes."""
        split, size = self.advantages, self.sampled.size
        dense = split.n_dense if split else main_size(self.sampled)
        metric = Metric(np.eye(dense), np.ones(size - dense), split.blank() if split else None)
        tuning, state = _Tuning(metric, self._even(1.0), 1.0, 1.0), self._state_at(np.zeros(size))
        self.advance(state, tuning, Segment(0, 0, 0, 0), jax.local_devices()[0])

    def _state_at(self, place: Vector) -> _State:
        nothing = np.float64(-np.inf)
        return _State(place, np.float64(0.1), nothing, place, nothing, nothing, self.recorded_terms)

    def _steer(self, place: Vector, softness: Softness) -> Any:
        """Evaluate the stand-in, with any noise that `place` leaves out at 0."""
        noise = np.zeros(self.sampled.size - len(place))
        return call(self.steering, np.append(place, noise), softness)

    def _even(self, width: float) -> Softness:
        return Softness(np.full(self.mdp.n_states, width), np.full(self.block.shape, width))

    def _policy(self, places: Vector, softness: Softness) -> Vector:
        """Return how each state's value follows its Q, on average over some of the places."""
        table = np.arange(places.shape[1])[self.block.span].reshape(self.block.shape)
        steps = np.zeros((table.shape[1] + 1, places.shape[1]))
        steps[np.arange(table.shape[1]), table] = 1e-4
        some = places[:: -(-len(places) // 48)]
        v = np.mean([[self._steer(y + own, softness)[0][1].v for own in steps] for y in some], 0)
        gains = np.maximum(v[:-1] - v[-1], 1e-12).T
        return gains / gains.sum(axis=1, keepdims=True)

    def _softness(self, metric: Metric, centre: Vector, share: float) -> Softness:
        """Soften each state in proportion to how fast its closest rival action gains on its best.

        Every state is then equally stiff, and those that the data pin down are hardly softened.
        """
        mdp, shape = self.mdp, self.mdp.available.shape
        by_state = len(self.block.shape) == 1
        root = metric.sketch()
        q, motion = centre[self.block.span], root[self.block.span]
        if by_state:
            q, motion = mdp.transitions @ q, mdp.transitions @ motion
        motion = motion.reshape(*shape, -1)
        leader = np.where(mdp.available, q.reshape(shape), -np.inf).argmax(axis=1)
        best = motion[np.arange(mdp.n_states), leader]
        ahead = best if by_state else mdp.transitions @ best
        reward = np.linalg.norm(root[self.block.span] - ahead, axis=1) + 1e-12
        rivals, typical = np.linalg.norm(motion - best[:, None], axis=2), np.median(reward)
        closest = np.where(mdp.available & (rivals > 1e-9 * typical), rivals, np.inf).min(axis=1)
        choice = np.where(np.isfinite(closest), closest, typical)
        return Softness(share * choice, share * reward.reshape(self.block.shape))


def _sampled(target: Target) -> tuple[ValueSpace | None, MoveRewards | None]:
    """Return the space to sample in, and what makes rewards on moves of its draws if need be."""
    moves = MoveRewards.of(target)
    return ValueSpace.of(moves.averaged if moves else target), moves


def _only_mode(density: Density, starts: Vector, moving: Any) -> Vector:
    """Optimise the `moving` coordinates from each start, and give up on separate modes."""
    bounds = np.where(moving[:, None], [-np.inf, np.inf], starts[0, :, None])
    starts = np.where(moving, starts, starts[0])
    optima = [rough_optimum(density, x, None if moving.all() else bounds) for x in starts]
    best, *others = distinct(density, optima)
    if others:
        raise UnsuitableError
    return best.x


def _restricted(density: Density, origin: Vector, directions: sparse.csr_array) -> Density:
    """Return the density along some directions from an origin."""
    back = directions.T.tocsr()

    def along(x: Vector) -> tuple[float, Vector]:
        value, gradient = density(origin + directions @ x)
        return value, back @ gradient

    return along


def _widest(white: Vector) -> float:
    """The spread along the widest direction: found in half of the draws, measured in the rest."""
    white = white - white.mean(axis=(0, 1))
    early, late = (part.reshape(-1, white.shape[2]) for part in np.array_split(white, 2, axis=1))
    if not late.size:
        return 1.0
    direction = np.linalg.svd(early, full_matrices=False)[2][0]
    return float(max(np.sqrt(np.mean((late @ direction) ** 2)), white.std(), 0.8))


@compiled
def _advance(
    steering: Program,
    exact: Program,
    model: Program,
    state: _State,
    tuning: _Tuning,
    shape: _Trajectories,
    segment: Segment,
    noise: Any,
) -> Any:
    metric = tuning.metric._replace(root=for_steering(tuning.metric.root))
    softness = tuning.softness

    def transition(state: _State, n: Array) -> tuple[_State, dict[str, Array]]:
        momentum, (length, stride, uniform) = noise[0][n], noise[1][n]
        step_size = state.step_size * (1 + shape.jitter * (2 * stride - 1))
        steps = jnp.minimum(tuning.widest / step_size, MOST_STEPS / shape.longest)
        steps *= shape.shortest + (shape.longest - shape.shortest) * length
        steps = jnp.where(jnp.isneginf(state.log_density), 0, jnp.ceil(steps)).astype(int)

        def leapfrog(turn: Array, carried: Any) -> Any:
            """Step 0 has no length. It evaluates the start, with the same compiled code."""
            place, momentum, (_, _, force, _), first = carried
            step = jnp.where(turn == 0, 0, step_size)
            momentum += step / 2 * force
            place += step * metric.colour(momentum)
            (value, steered), gradient = steering(place, softness)
            here = (value, steered.log_likelihood, metric.whiten_gradient(gradient), gradient)
            first = jax.tree.map(lambda a, b: jnp.where(turn == 0, a, b), here, first)
            return place, momentum + step / 2 * here[2], here, first

        blank = (jnp.zeros(()), jnp.zeros(()), *[jnp.zeros_like(momentum)] * 2)
        start = (state.place, momentum, blank, blank)
        place, final, (value, likelihood, *_), first = jax.lax.fori_loop(
            0, steps + 1, leapfrog, start
        )
        kinetic = (momentum @ momentum - final @ final) / 2
        lost = ~jnp.isfinite(value + kinetic)

        mapped = exact(jnp.where(lost, state.place, place), softness)
        found = model(mapped.point, mapped.values)
        density = found.log_density + mapped.log_jacobian
        mismatch = found.log_likelihood - likelihood
        terms = {name: found.terms[name] for name in state.terms}
        proposal = _State(
            place, state.step_size, density, mapped.point, found.log_density, mismatch, terms
        )

        def chance(log_ratio: Array) -> Array:
            return jnp.where(
                lost | jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio + kinetic, 0))
            )

        acceptance = jnp.where(jnp.isfinite(density), chance(density - state.log_density), 0)
        after = jax.tree.map(lambda a, b: jnp.where(uniform < acceptance, a, b), proposal, state)
        miss = jnp.where(steps > 0, chance(value - first[0]) - shape.acceptance, 0)
        tuned = jnp.minimum(
            state.step_size * jnp.exp(0.5 * segment.gain(n) * miss), shape.longest_step
        )
        return after._replace(step_size=tuned), {
            "point": after.point,
            "_place": state.place,
            "_gradient": first[3],
            "_mismatch": jnp.where((steps > 0) & (miss > -0.7), mismatch - state.mismatch, jnp.nan),
            "lp": after.lp,
            "terms": after.terms,
            "stand_in_error": after.mismatch,
            "acceptance_rate": acceptance,
            "step_size": state.step_size,
            "n_steps": steps,
            "unsolved": ~found.solved,
            "diverging": lost | (value - first[0] + kinetic < -1000),
        }

    record = (
        dict.fromkeys(["point", "_place", "_gradient"], state.point)
        | dict.fromkeys(["_mismatch", "lp", "stand_in_error", "acceptance_rate", "step_size"], 0.0)
        | {"n_steps": 0, "diverging": False, "unsolved": False, "terms": state.terms}
    )
    return repeat(transition, state, segment, record)
