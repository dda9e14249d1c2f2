"""One component of a mixture, as a density whose data can be turned up and down."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from bayesirl.core.compiler import unshared
from bayesirl.core.latent import is_scoped
from bayesirl.core.program import Program, call
from bayesirl.core.scene import Planner
from bayesirl.inference.discrete.annealing import (
    MOST_STEPS,
    Annealed,
    Evaluated,
    Path,
    anneal_each,
    unpacked,
)
from bayesirl.inference.discrete.pivoting import by_pivoting, cold_start
from bayesirl.inference.marginals import main_size
from bayesirl.inference.optimise.local import optimise
from bayesirl.inference.prior import prior_sampler
from bayesirl.inference.starts import feasible
from bayesirl.inference.target import Target, Values, Vector

MOST_ENTRIES = 20_000_000  # of the owners' information matrices, beyond which diagonals are kept
PATHS = 12  # in one compiled call


class _Recorder(Planner):
    """Keeps each evidence's terms as they are before owners sum them."""

    def __init__(self, starts: Values) -> None:
        super().__init__(starts, method=by_pivoting)
        self.terms: list[Array] = []

    def each(self, function: Any, batch: Any) -> Array:
        self.terms.append(super().each(function, batch))
        return self.terms[-1]


class Component:
    """The model of a mixture, cut down to one component and the unknowns that all share."""

    def __init__(self, whole: Target, *, steered: bool) -> None:
        model: Any = whole.model.one_component()  # type: ignore[union-attr]
        self.target, self.by_evidence = Target(model), model.latent.owners.by_evidence
        self.size = max(block.span.stop for block in self.target.blocks if is_scoped(block.name))
        self.owners, self.steered = len(model.latent.owners.labels), steered
        point, shared = np.zeros(self.size), np.zeros(self.target.size - self.size)
        plans = Program.trace(self._plans, np.zeros(self.target.size))
        self.cold = cold_start(plans.output_shapes())
        self.program = Program.trace(
            self._evaluate, point, shared, self.cold, np.zeros((2, self.owners))
        )
        self.slopes = (
            None if whole.no_gradient else Program.trace(self._slopes, point, shared, self.cold)
        )
        terms = self.slopes.output_shapes().values() if self.slopes else ()
        self.full = (
            max([self.owners, *(own.shape[0] for own in terms)]) * self.size**2 <= MOST_ENTRIES
        )
        self._root = np.zeros((self.size,) * (1 + self.full))
        self._draw = prior_sampler(self.target)

    def prior(self, seeds: Any) -> Vector:
        """Draw a point from the sample sites for each seed."""
        return self._draw(seeds)[:, : self.size]

    def anywhere(self, rng: np.random.Generator, spread: float) -> Vector:
        """Return a point, with the shared unknowns, whose density is not zero."""
        x = rng.uniform(-spread, spread, self.target.size)
        x[main_size(self.target) :] = 0
        usable = np.isfinite(self.at([x[: self.size]], x[self.size :])[0].log_prior)
        return x if usable else feasible(self.target, rng, spread)

    def at(self, points: Any, shared: Vector) -> list[Evaluated]:
        """Evaluate at some points."""
        return [own.place for own in Annealer(self).follow([*map(self.standing, points)], shared)]

    def standing(self, point: Vector, members: Any = None) -> Path:
        """Return a path that only evaluates a point."""
        return Path.within(point, np.zeros(self.owners) if members is None else members, self._root)

    def mode(self, point: Vector, shared: Vector, members: Any) -> Evaluated:
        """Roughly maximise a cluster's density from this point."""
        annealer = Annealer(self)

        def density(x: Vector) -> tuple[float, Vector]:
            (found,) = annealer.follow([self.standing(x, members)], shared)
            return float(found.place.log_prior + found.place.fits @ members), found.slope

        return self.at([optimise(density, point, iterations=40, gain=0.1).x], shared)[0]

    def information(self, point: Vector, shared: Vector, owners: Any) -> Vector:
        """Return the empirical Fisher information of some owners: matrices, or their diagonals."""
        slopes = {} if self.slopes is None else call(self.slopes, point, shared, self.cold)
        full = self.full
        found = np.zeros((self.owners, self.size**2 if full else self.size))[owners]
        for name, slope in slopes.items():
            slope, holding = np.nan_to_num(slope), self.by_evidence[name]
            tally = holding.tally_of(len(slope))
            placed = (tally.data, (holding.members[tally.row], tally.col))
            counts = sparse.csr_array(placed, shape=(self.owners, len(slope)))[owners]
            squares = slope[:, None] * slope[..., None] if full else slope**2
            found += counts @ squares.reshape(len(slope), -1)
        return found.reshape(len(found), self.size, self.size) if full else found

    def _plans(self, x: Array) -> Values:
        return self.target.run(x, Planner(self.target.cold, method=by_pivoting)).values

    def _evaluate(
        self, point: Array, shared: Array, values: Values, powers: Array
    ) -> tuple[Evaluated, Values, Array, Array]:
        """Return the place, its values, whether they exist, and a gradient for each of `powers`."""

        def parts(point: Array) -> tuple[tuple[Array, Array], tuple[Evaluated, Values, Array]]:
            found = self.target.run(jnp.append(point, shared), Planner(values, method=by_pivoting))
            fits = jnp.zeros(self.owners)
            for name, holding in self.by_evidence.items():
                fits = fits.at[unshared(holding.members)].add(found.terms[name])
            usable = jnp.isfinite(found.log_density)
            factors = jnp.where(
                usable, found.log_likelihood - fits.sum() - found.log_moves, -jnp.inf
            )
            log_prior = jnp.where(usable, found.log_prior + found.log_moves + factors, -jnp.inf)
            kept = jnp.where(usable, fits, 0)
            place = Evaluated(point, log_prior, factors, kept)
            return (log_prior, fits), (place, found.values, found.solved)

        if not self.steered:
            return *parts(point)[1], jnp.zeros((len(powers), self.size))
        _, pull, found = jax.vjp(parts, point, has_aux=True)
        return *found, jax.vmap(lambda row: pull((jnp.ones(()), row))[0])(powers)

    def _slopes(self, point: Array, shared: Array, values: Values) -> dict[str, Array]:
        def terms(point: Array) -> dict[str, Array]:
            self.target.run(jnp.append(point, shared), recorder := _Recorder(values))
            return {
                name: own.ravel()
                for name, own in zip(self.by_evidence, recorder.terms, strict=True)
            }

        return jax.jacfwd(terms)(point)


class Annealer:
    """Follows a component's paths, each from the last one's plans, and counts what that costs."""

    def __init__(
        self,
        component: Component,
        rng: np.random.Generator | None = None,
        program: Program | None = None,
        values: Values | None = None,
    ) -> None:
        self.rng, self.program = rng, program or component.program
        self.values = values or component.cold
        self.size, self.owners = component.size, component.owners
        self.steps, self.unsolved = 0, False

    def follow(self, paths: Sequence[Path], shared: Vector) -> list[Annealed]:
        if not paths:
            return []
        size, noises = self.size, np.zeros((MOST_STEPS + 1, self.size + 2))
        used = np.cumsum([path.steps + 1 for path in paths[:PATHS]])
        count = int(np.count_nonzero(used <= len(noises)))
        if self.rng:  # NumPy's random numbers are several times cheaper than JAX's
            self.rng.standard_normal(out=noises[: used[count - 1]])
        rows = [np.concatenate([*map(np.ravel, path[:5]), path[5:]]) for path in paths[:count]]
        packed = np.zeros((PATHS, len(rows[0])))
        packed[:count] = rows
        self.values, ends = anneal_each(self.program, self.values, shared, packed, noises)
        shapes = [(size,), (), (), (self.owners,), (size,), (), (), ()]
        found = [unpacked(row, shapes) for row in ends[:count]]
        journeys = [Annealed(Evaluated(*parts[:4]), *parts[4:]) for parts in found]
        self.steps += int(used[count - 1])
        self.unsolved |= any(
            own.unsolved for own, path in zip(journeys, paths, strict=False) if path.steps
        )
        return journeys + self.follow(paths[count:], shared)
