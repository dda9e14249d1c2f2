"""The exact density at many points near one centre, a batch at a time."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program, call
from bayesirl.core.scene import Planner
from bayesirl.inference.linearised import Linearised, sparse_chords
from bayesirl.inference.target import Target, Vector
from bayesirl.planning.chord import Chord


class Density(NamedTuple):
    """What a sampler needs of each point."""

    log_density: Any
    solved: Any
    terms: dict[str, Any]


class Nearby:
    """Evaluates points from the centre's solution, so that no point's result depends on another.

    Where every plan suits a `Chord`, the batch is solved as one. A point at which that does not
    converge is solved again by Newton's method.
    """

    def __init__(self, target: Target, centre: Vector, batch: int, terms: Iterable[str]) -> None:
        self.target, self.wanted = target, dict.fromkeys(terms)
        self.values = call(target.program, centre, target.cold).values
        self.starts, self.program, self.together = self.values, target.program, False
        if (linearised := Linearised(target)).suited:
            chords = linearised.around(centre[None])
        else:
            chords = sparse_chords(target, centre, self.values)
        if chords:
            # A user's code may differentiate a plan, or have no batched form.
            with suppress(ValueError, NotImplementedError):
                program = Program.trace(self._by_chord, centre, chords)
                _together(program, np.tile(centre, (batch, 1)), chords, self.wanted)
                self.starts, self.program, self.together = chords, program, True

    def __call__(self, points: Vector, first: int, count: int, program: Program) -> Density:
        """Evaluate the first `count` points of a batch, by a copy of `self.program`.

        They are numbered from `first`, and a number always has the same place in a batch.
        """
        wanted, places = self.wanted, np.arange(count)
        if self.together:
            found = _together(program, np.roll(points, first, axis=0), self.starts, wanted)
            places = (first + places) % len(points)
        else:
            found = _in_turn(program, points, count, self.starts, wanted)
        found = jax.tree.map(lambda rows: rows[places], found)
        for n in np.flatnonzero(~found.solved & self.together):
            again = _pick(call(self.target.program, points[n], self.values), wanted)
            for rows, row in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
                rows[n] = row
        return found

    def _by_chord(self, x: Array, chords: dict[str, Chord]) -> Any:
        planner = Planner(chords, method=lambda problem, chord: (chord.solve(problem), None))
        return self.target.run(x, planner)


def _pick(found: Any, terms: dict[str, None]) -> Density:
    return Density(found.log_density, found.solved, {name: found.terms[name] for name in terms})


@compiled
def _together(program: Program, points: Array, starts: Any, terms: Any) -> Density:
    return jax.vmap(lambda x: _pick(program(x, starts), terms))(points)


@compiled
def _in_turn(program: Program, points: Array, count: Array, starts: Any, terms: Any) -> Density:
    def one(x: Array) -> Density:
        return _pick(program(x, starts), terms)

    def add(n: Array, rows: Density) -> Density:
        return jax.tree.map(lambda own, row: own.at[n].set(row), rows, one(points[n]))

    shapes = jax.eval_shape(one, points[0])
    empty = jax.tree.map(lambda s: jnp.zeros((len(points), *s.shape), s.dtype), shapes)
    return jax.lax.fori_loop(0, count, add, empty)
