"""Moving a component while owners join or leave it little by little.

A reward that suits some owners hardly ever suits another by chance, so labels stick if they must
change at a stroke. Along a gradual path the reward has time to follow. Accepting the whole path by
its summed change of log density is exact, however short it is (Karagiannis & Andrieu, 2013). A path
on which nobody joins or leaves is an ordinary Markov chain.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import eigh

from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program
from bayesirl.inference.discrete.pivoting import is_basis
from bayesirl.inference.mcmc.mass_matrix import colour, whiten_gradient
from bayesirl.inference.target import Values, Vector

MEMORY = 2.0  # the time over which momentum is kept; a standard deviation takes about 1 to cross
STAY = 5.0  # the time that a path takes if nobody joins or leaves
CARE = 1.5  # the time that it takes for each squared log of a direction's stiffening
MOST_STEPS = 600
ACCEPTANCE = 0.87  # of Hamiltonian steps, at which their size aims


class Evaluated(NamedTuple):
    """A component's coordinates, and what the model says there."""

    point: Any
    log_prior: Any  # with the shared unknowns'; -inf where there is no density
    factors: Any  # the part of that which drawing from the sample sites leaves out
    fits: Any  # each owner's log-likelihood


class Shape(NamedTuple):
    """A cluster's rough precision is the prior's plus its owners' information."""

    prior: Vector
    information: Vector
    swing: Vector  # the spread of each owner's log-likelihood under the prior


class Path(NamedTuple):
    """From inverse temperature beta = 0, where ``powers[0]`` weighs the owners, to 1.

    If it is `gaussian`, the density at beta 0 is instead a standard normal in whitened coordinates.
    """

    point: Any  # where it starts
    white: Any  # that point, whitened; only a `gaussian` path needs it
    stiffening: Any  # of each whitened coordinate, by beta 1
    powers: Any  # [2, owner]
    root: Any  # whitens at beta 0
    step_size: Any = 0.0
    steps: Any = 0  # with none, it only evaluates its start
    growth: Any = 3.0  # beta rises as exp(growth · time) − 1
    backward: Any = False
    gaussian: Any = False
    steered: Any = True  # by gradients; otherwise it is a random walk

    @classmethod
    def within(cls, point: Vector, members: Any, root: Vector, **settings: Any) -> Path:
        """Return a path on which nobody joins or leaves."""
        zeros = np.zeros(len(point))
        return cls(point, zeros, zeros, np.array([members, members]), root)._replace(**settings)

    @classmethod
    def between(
        cls, point: Vector, shape: Shape, members: Any, step_size: float, pace: float
    ) -> Path:
        """Lay a path between two nested sets of owners, on which a step takes the time `pace`.

        Both directions get the same one.
        """
        before, after = members
        powers = np.array([before & after, before | after], dtype=float)
        loose, tight = shape.prior + np.tensordot(powers, shape.information, 1)
        if loose.ndim == 1:
            stiffening, root = tight / loose - 1, loose**-0.5
        else:
            stiffening, root = eigh(tight - loose, loose, check_finite=False)
        stiffening = np.maximum(stiffening, 0)
        # Owners whom the posterior predicts perfectly carry no information, but may be hard to win.
        swing = shape.swing @ (powers[1] - powers[0])
        time = max(STAY, CARE * (np.log1p(stiffening) ** 2).sum(), 0.7 * np.log1p(swing) ** 2)
        growth = np.log1p(max(4 * stiffening.max(), swing / 8)) + 1e-6
        settings = step_size, steps_for(time, pace), growth, (before > after).any()
        return cls(point, np.zeros(len(point)), stiffening, powers, root, *settings)


class Annealed(NamedTuple):
    place: Evaluated
    slope: Any  # of the log density there at beta 1
    log_weight: Any
    acceptance: Any
    unsolved: Any


class _Visit(NamedTuple):
    place: Evaluated
    values: Values
    white: Any
    density: Any  # its logarithm at beta 1
    gap: Any  # by which that exceeds the one at beta 0
    pulls: Any  # their whitened gradients, at beta 0 and 1
    slope: Any


def steps_for(time: float, pace: float) -> int:
    return int(min(np.ceil(time / pace), MOST_STEPS))


def unpacked(row: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Cut a vector into arrays of these shapes."""
    parts, start = [], 0
    for shape in shapes:
        parts.append(row[start : start + prod(shape)].reshape(shape) if shape else row[start])
        start += prod(shape)
    return parts


@compiled
def anneal_each(
    program: Program,
    values: Values,
    shared: Array,
    paths: Float[Array, "path entry"],
    noises: Float[Array, "step noise"],
) -> tuple[Values, Float[Array, "path entry"]]:
    """Follow paths in turn, up to a row of zeros. Each `Path` and `Annealed` is packed in one row.

    Passing an array to compiled code costs as much as a step on a small MDP does.
    """
    place = program.output_shapes()[0]
    (size,), (owners,) = place.point.shape, place.fits.shape
    root = (size,) if paths.shape[1] < (3 + size) * size + 2 * owners + 6 else (size, size)
    shapes = [(size,)] * 3 + [(2, owners), root] + [()] * 6

    def follow(carried: Any) -> Any:
        n, used, values, rows = carried
        path = Path(*unpacked(paths[n], shapes))
        path = path._replace(steps=path.steps.astype(int))
        found, values = _anneal(program, values, shared, path, lambda step: noises[used + step])
        row = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(found)])
        return n + 1, used + path.steps + 1, values, rows.at[n].set(row)

    count, rows = paths.any(axis=1).sum(), jnp.zeros((len(paths), 2 * size + owners + 5))
    return jax.lax.while_loop(lambda carried: carried[0] < count, follow, (0, 0, values, rows))[2:]


def _anneal(
    program: Program, values: Values, shared: Array, path: Path, noises: Callable[[Array], Array]
) -> tuple[Annealed, Values]:
    """Follow a path by Hamiltonian steps that are accepted one by one (Horowitz, 1991)."""
    shapes = program.output_shapes()[0]
    memory = jnp.exp(-path.step_size / MEMORY) * path.steered

    def beta_at(n: Array) -> Array:
        time = jnp.clip(n / (path.steps + 1), 0, 1)
        time = jnp.where(path.backward, 1 - time, time)
        return jnp.expm1(path.growth * time) / jnp.expm1(path.growth)

    def visit(point: Array, white: Array, values: Values) -> tuple[_Visit, Array]:
        place, values, solved, slopes = program(point, shared, values, path.powers)
        loose, tight = (whiten_gradient(path.root, slope) for slope in slopes)
        density = place.log_prior + place.fits @ path.powers[1]
        joining = place.fits @ (path.powers[1] - path.powers[0])
        gap = jnp.where(path.gaussian, density + white @ white / 2, joining)
        pulls = jnp.where(path.gaussian, -white, loose), tight
        return _Visit(place, values, white, density, gap, pulls, slopes[1]), solved

    def step(n: Array, carried: Any) -> Any:
        """Step 0 has no length. It evaluates the start, with the same compiled code."""
        here, (momentum, drift), log_weight, acceptance, unsolved = carried
        beta, noise = beta_at(n), noises(n)
        length = (n > 0) * path.step_size * jax.lax.rsqrt(1 + beta * path.stiffening)
        kept = (n > 0) * memory
        momentum = kept * momentum + jnp.sqrt(1 - kept**2) * noise[2:]

        def kick(at: _Visit) -> Array:
            return length / 2 * (at.pulls[0] + beta * (at.pulls[1] - at.pulls[0]))

        def energy(at: _Visit, momentum: Array) -> Array:
            return momentum @ momentum / 2 - at.density + (1 - beta) * at.gap

        halfway = momentum + kick(here)
        point = here.place.point + colour(path.root, length * halfway)
        # Values move much as they did in the last step, which gives the planner a head start.
        ahead = {key: here.values[key] + own for key, own in drift.items()}
        there, solved = visit(point, here.white + length * halfway, here.values | ahead)
        final = halfway + kick(there)
        fall = jnp.nan_to_num(energy(here, momentum) - energy(there, final), nan=-jnp.inf)
        taken = (n == 0) | (fall > -(noise[:2] @ noise[:2]) / 2)  # which is exponential
        moved = {key: (n > 0) * (there.values[key] - here.values[key]) for key in drift}
        onward, back = (
            (there, (final, moved)),
            (here, jax.tree.map(jnp.negative, (momentum, drift))),
        )
        here, motion = jax.tree.map(lambda a, b: jnp.where(taken, a, b), onward, back)
        log_weight += (beta_at(n + 1) - beta) * here.gap
        acceptance += (n > 0) * jnp.exp(jnp.minimum(fall, 0)) / jnp.maximum(path.steps, 1)
        return here, motion, log_weight, acceptance, unsolved | ~solved

    zeros = jnp.zeros_like(path.point)
    place = jax.tree.map(lambda own: jnp.zeros(own.shape), shapes)._replace(point=path.point)
    start = _Visit(place, values, path.white, 0.0, 0.0, (zeros, zeros), zeros)
    drift = {key: jnp.zeros_like(own) for key, own in values.items() if not is_basis(own)}
    first = start, (zeros, drift), 0.0, 0.0, False
    end, _, *totals = jax.lax.fori_loop(0, path.steps + 1, step, first)
    return Annealed(end.place, end.slope, *totals), end.values
