"""Moving a component while owners join or leave it little by little.

A reward that suits some owners hardly ever suits another by chance, so labels stick if they must
change at a stroke. Along a gradual path the reward has time to follow. Accepting the whole path by
its summed change of log density is exact, however short it is (Karagiannis & Andrieu, 2013). A path
on which nobody joins or leaves is an ordinary Markov chain.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.linalg import eigh

from bayesirl.compiler import compiled
from bayesirl.inference.labels.component import Place
from bayesirl.inference.metric import colour, whiten_gradient
from bayesirl.inference.program import Program
from bayesirl.inference.target import Vector

MEMORY = 2.0  # the time over which momentum is kept; a standard deviation takes about 1 to cross
STAY = 6.0  # the time that a path takes if nobody joins or leaves
CARE = 3.0  # the time added for each squared unit of a path's thermodynamic length
MOST_STEPS = 600


class Path(NamedTuple):
    """From heat 0, where the owners in ``powers[0]`` count, to heat 1, with ``powers[1]``."""

    powers: Any  # [2, owner]
    root: Any  # whitens at heat 0
    stiffening: Any  # of each whitened coordinate, by heat 1
    growth: Any  # heat rises as exp(growth · time) − 1
    step_size: Any
    steps: Any
    kept: Any  # of the momentum, at each step
    backward: Any

    @classmethod
    def between(
        cls, powers: Vector, precisions: Any, step_size: float, *, backward: bool, steered: bool
    ) -> Path:
        """Lay a path, from rough precisions at its ends. Both directions get the same one."""
        before, after = precisions
        if before.ndim == 1:
            stiffening, root = after / before - 1, before**-0.5
        else:
            stiffening, root = eigh(after - before, before, check_finite=False)
        stiffening = np.maximum(stiffening, 0)
        time = max(STAY, CARE * (np.log1p(stiffening) ** 2).sum() / 2)
        pace = step_size if steered else min(step_size, 1) ** 2  # a walk only diffuses
        steps = int(min(np.ceil(time / pace), MOST_STEPS))
        growth = np.log1p(4 * stiffening.max()) + 1e-6
        kept = np.exp(-step_size / MEMORY) * steered
        return cls(powers, root, stiffening, growth, np.float64(step_size), steps, kept, backward)

    def noises(self, rng: np.random.Generator) -> Vector:
        """Return the random numbers of each step, from NumPy, whose are several times cheaper."""
        found = np.empty((MOST_STEPS + 1, len(self.stiffening) + 2))
        rng.standard_normal(out=found[: self.steps + 1])
        return found


class Journey(NamedTuple):
    place: Place
    log_weight: Any
    acceptance: Any
    unsolved: Any


@compiled
def travel(program: Program, start: Place, shared: Array, path: Path, noises: Array) -> Journey:
    """Follow a path by Hamiltonian steps that are accepted one by one (Horowitz, 1991)."""
    base, change = path.powers[0], path.powers[1] - path.powers[0]

    def heat_at(n: Array) -> Array:
        time = jnp.clip(n / (path.steps + 1), 0, 1)
        time = jnp.where(path.backward, 1 - time, time)
        return jnp.expm1(path.growth * time) / jnp.expm1(path.growth)

    def step(n: Array, carried: Any) -> Any:
        """Step 0 has no length. It evaluates the start, with the same compiled code."""
        (place, slopes), momentum, log_weight, acceptance, unsolved = carried
        heat, noise = heat_at(n), noises[n]
        length = (n > 0) * path.step_size * jax.lax.rsqrt(1 + heat * path.stiffening)
        kept = (n > 0) * path.kept
        momentum = kept * momentum + jnp.sqrt(1 - kept**2) * noise[2:]

        def kick(slopes: Array) -> Array:
            slope = slopes[0] + heat * (slopes[1] - slopes[0])
            return length / 2 * whiten_gradient(path.root, slope)

        def energy(place: Place, momentum: Array) -> Array:
            return momentum @ momentum / 2 - place.log_prior - place.fits @ (base + heat * change)

        halfway = momentum + kick(slopes)
        point = place.point + colour(path.root, length * halfway)
        there = program(point, shared, place.values, path.powers)
        final = halfway + kick(there[1])
        fall = jnp.nan_to_num(energy(place, momentum) - energy(there[0], final), nan=-jnp.inf)
        taken = (n == 0) | (fall > -(noise[:2] @ noise[:2]) / 2)  # which is exponential
        here, momentum = jax.tree.map(
            lambda a, b: jnp.where(taken, a, b), (there, final), ((place, slopes), -momentum)
        )
        log_weight += (heat_at(n + 1) - heat) * (here[0].fits @ change)
        acceptance += (n > 0) * jnp.exp(jnp.minimum(fall, 0)) / path.steps
        return here, momentum, log_weight, acceptance, unsolved | ~there[0].solved

    still = jnp.zeros_like(start.point)
    first = ((start, jnp.stack([still, still])), still, 0.0, 0.0, False)
    (place, _), _, *totals = jax.lax.fori_loop(0, path.steps + 1, step, first)
    return Journey(place, *totals)
