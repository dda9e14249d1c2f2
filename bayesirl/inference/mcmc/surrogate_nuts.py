"""NUTS that steers by a rough planner, and accepts by the exact density.

The stand-in is the model itself, with its own prior and evidence, but each plan takes only a few
steps from a linearised one. NUTS is reversible under that density, so one Metropolis step makes
the chain exact: the surrogate transition method of Liu (2001).
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program, call
from bayesirl.core.protocols import Clustered
from bayesirl.core.registry import register
from bayesirl.core.scene import Planner
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.linearised import Linearised
from bayesirl.inference.mcmc.mass_matrix import for_steering
from bayesirl.inference.mcmc.nuts import Nuts, State, Tuning, no_u_turn, record_of
from bayesirl.inference.mcmc.segment import History, Segment, repeat
from bayesirl.inference.target import Evaluation, Target, Values
from bayesirl.planning.chord import Chord

FEWEST_STATES = 200  # below which exact planning costs too little to be worth avoiding
ERROR = 0.2  # the spread of the stand-in's error, in nats, that warm-up aims at
MOST_SWEEPS = 12.0  # steps of the rough planner, at which it is as slow as the exact one
ANCHORS = 12  # points whose policies are averaged


class _Exact(NamedTuple):
    """What the exact planner gives at a state."""

    log_density: Any
    terms: dict[str, Any]
    values: Values

    @classmethod
    def of(cls, found: Evaluation, names: Iterable[str]) -> _Exact:
        return cls(found.log_density, {name: found.terms[name] for name in names}, found.values)


@register("surrogate_nuts")
class SurrogateNuts(Nuts):
    """The fast path for any model whose plans are large."""

    method = "surrogate_nuts"
    priority = 22

    @classmethod
    def objection(cls, target: Target) -> str | None:
        if why := target.lacks_gradient() or target.has_constraints():
            return why
        suited = not isinstance(target.latent, Clustered) and Linearised(target).suited
        return None if suited else "It needs discounted MDPs of moderate size, and no mixture."

    @classmethod
    def suits(cls, target: Target) -> bool:
        large = any(v.shape[-1] >= FEWEST_STATES for v in target.cold.values())
        return large and super().suits(target)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), target_accept=self.target_accept), (self.target,)

    @cached_property
    def linearised(self) -> Linearised:
        return Linearised(self.target)

    @cached_property
    def stand_in(self) -> Program:
        """Takes a point, the chords and the planner's tolerance."""

        def evaluate(x: Array, chords: dict[str, Chord], reduction: Array) -> Any:
            def roughly(problem: Any, chord: Chord) -> Any:
                solution, steps = chord.solve_roughly(problem, reduction)
                return solution, (jax.lax.stop_gradient(solution.v), steps)

            return self.target.differentiated(x, lambda: Planner(chords, method=roughly))

        try:
            return Program.trace(evaluate, *self._example())
        except (ValueError, TypeError) as error:  # a user's code differentiates a plan itself
            raise UnsuitableError from error

    def _example(self) -> tuple[Any, ...]:
        chords = {
            key: Chord(v, np.zeros((*v.shape, v.shape[-1]), np.float32))  # type: ignore[arg-type]
            for key, v in self.target.cold.items()
        }
        return np.zeros(self.target.size), chords, np.float64(1)

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[Any], Tuning]:
        with ThreadPoolExecutor(1) as pool:  # the stand-in compiles while the mode is found
            pool.submit(call, self.stand_in, *self._example())
            states, tuning = super().begin(chains, rng)
        anchors = np.array([state.point for state in states])
        tuning = tuning._replace(planning=(anchors, np.float64(0.01)))
        pairs = self._renewed(states, tuning)
        if np.mean([_sweeps(own) for own, _ in pairs]) > 1.5 * MOST_SWEEPS:
            raise UnsuitableError
        return pairs, tuning

    def advance(
        self, state: Any, tuning: Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        stand_in, arguments = self.steering(tuning.planning)
        programs = [self.placed(own, device) for own in (stand_in, self.target.program)]
        tuning = tuning._replace(planning=arguments)
        found = _advance(*programs, state, tuning, segment, self.target_accept)
        return self.with_units(found, segment)

    def retune(
        self, states: list[Any], tuning: Tuning, history: History, *, last: bool
    ) -> tuple[list[Any], Tuning]:
        moved, retuned = super().retune([own for own, _ in states], tuning, history, last=last)
        if last:
            return [(new, old[1]) for new, old in zip(moved, states, strict=True)], retuned
        later = {name: own[:, own.shape[1] // 2 :] for name, own in history.items()}
        if later["_sweeps"].mean() > MOST_SWEEPS and later["_sweeps"].size > 50:
            raise UnsuitableError
        points = np.concatenate(later["point"])
        spread = np.sqrt(np.mean(later["_change"] ** 2) / 2) + 1e-9
        reduction = min(tuning.planning[1] * np.clip(ERROR / spread, 0.1, 3), 0.2)
        anchors = points[:: -(-len(points) // ANCHORS)]
        retuned = retuned._replace(planning=(anchors, np.float64(reduction)))
        return self._renewed(moved, retuned), retuned

    def restart(self, states: list[Any], tuning: Tuning, stats: History) -> Any:
        if stats["unsolved"].any():  # the exact planner may have reached that point
            raise UnsuitableError
        if safer := super().restart([own for own, _ in states], tuning, stats):
            return self._renewed(*safer), safer[1]
        return None

    def steering(self, planning: Any) -> tuple[Program, tuple[Any, ...]]:
        """Return the stand-in for these settings, and what it takes after the point."""
        anchors, reduction = planning
        return self.stand_in, (self.linearised.around(anchors), reduction)

    def _renewed(self, states: list[State], tuning: Tuning) -> list[tuple[State, Any]]:
        """Give each state the stand-in's density, and pair it with the exact one."""
        (stand_in, arguments), pairs = self.steering(tuning.planning), []
        for state in states:
            found = call(stand_in, state.point, *arguments)
            if not np.isfinite(found.log_density):
                raise UnsuitableError
            own = State(
                state.point, found.values, found.log_density, found.gradient, state.step_size
            )
            exact = call(self.target.program, state.point, self.target.cold)
            pairs.append((own, _Exact.of(exact, self.recorded_terms)))
        return pairs


def _sweeps(state: State) -> Any:
    return 1.0 * sum(steps.max() for _, steps in state.values.values()) / max(len(state.values), 1)


def _accepted(log_ratio: Array, key: Array) -> Array:
    return jnp.log(jax.random.uniform(key)) < log_ratio


@compiled
def _advance(
    stand_in: Program, exact: Program, pair: Any, tuning: Tuning, segment: Segment, aim: Array
) -> Any:
    tuning = tuning._replace(root=for_steering(tuning.root))

    def rough(point: Array, _: Any) -> Any:
        return stand_in(point, *tuning.planning)

    def corrected(pair: Any, new: State, key: Array) -> tuple[Any, Array, Array]:
        """Accept a move that was reversible under the stand-in."""
        old, before = pair
        found = exact(new.point, before.values | {name: v for name, (v, _) in new.values.items()})
        change = (found.log_density - new.log_density) - (before.log_density - old.log_density)
        taken = _accepted(change, key)
        options = (
            (new, _Exact.of(found, before.terms)),
            (old._replace(step_size=new.step_size), before),
        )
        after = jax.tree.map(lambda a, b: jnp.where(taken, a, b), *options)
        return after, jnp.where(jnp.isfinite(change), change, 0), found.solved

    def transition(pair: Any, n: Array) -> tuple[Any, dict[str, Any]]:
        keys = jax.random.split(segment.key(n), 5)
        if any(tuning.jumps):
            pair, *_ = corrected(pair, tuning.jumps.move(rough, pair[0], keys[0]), keys[1])
        new, row = no_u_turn(rough, pair[0], tuning, keys[2:4], segment, n, aim)
        (after, true), change, solved = corrected(pair, new, keys[4])
        return (after, true), row | {
            "point": after.point,
            "_gradient": after.gradient,
            "lp": true.log_density,
            "terms": true.terms,
            "unsolved": row["unsolved"] | ~solved,
            "stand_in_error": true.log_density - after.log_density,
            "_change": change,
            "_sweeps": _sweeps(new),
        }

    record = record_of(pair[0]) | dict.fromkeys(["stand_in_error", "_change", "_sweeps"], 0.0)
    return repeat(transition, pair, segment, record | {"terms": pair[1].terms})
