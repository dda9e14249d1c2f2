"""Entries with normal priors of unknown scales, integrated out of a Gaussian likelihood."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from bayesirl.core.protocols import Scales
from bayesirl.inference.target import Vector

BLOCK = 96  # entries in one sweep. With more, the stand-in errs too much for one acceptance.


class Gaussian(NamedTuple):
    """The log-likelihood ``linear · x − x · information · x / 2``."""

    information: Any
    linear: Any

    @classmethod
    def of(cls, root: Vector, spread: Vector, x: Vector, gradient: Vector) -> Gaussian:
        """Take a prior of this `spread` out of a posterior's covariance, given by its `root`."""
        inverse = np.linalg.inv(root / spread[:, None])
        values, axes = np.linalg.eigh(inverse.T @ inverse)
        axes /= spread[:, None]
        return cls(axes * np.maximum(values - 1, 0) @ axes.T, None).through(x, gradient)

    def through(self, x: Vector, gradient: Vector) -> Gaussian:
        """Return the one of this curvature that has this gradient at `x`."""
        return self._replace(linear=gradient + self.information @ x)

    def in_order(self, order: Array) -> Gaussian:
        return Gaussian(self.information[order][:, order], self.linear[order])


class Factor(NamedTuple):
    """The entries' posterior given their scales, by the Cholesky factor of its precision."""

    order: Any  # of the entries, in the factor
    lower: Any
    white_mean: Any

    @classmethod
    def of(cls, ordered: Gaussian, order: Array, log_scales: Array) -> Factor:
        precision = ordered.information + jnp.diag(jnp.exp(-2 * log_scales[order]))
        lower = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
        return cls(order, lower, solve_triangular(lower, ordered.linear, lower=True))

    @property
    def log_volume(self) -> Array:
        return -jnp.log(jnp.diag(self.lower)).sum()

    def colour(self, white: Array) -> Array:
        step = solve_triangular(self.lower, white, lower=True, trans=1)
        return jnp.zeros_like(step).at[self.order].set(step)

    def whiten_gradient(self, gradient: Array) -> Array:
        return solve_triangular(self.lower, gradient[self.order], lower=True)

    def follow(self, other: Factor, x: Array) -> Array:
        """Return the point whose whitened coordinates here are those of `x` in the `other`."""
        return self.colour(x[self.order] @ other.lower - other.white_mean + self.white_mean)


def sweep(
    scales: Scales,
    ordered: Gaussian,
    factor: Factor,
    local: Array,
    overall: Array,
    noise: tuple[Array, Array, Array],
) -> tuple[Array, Factor, Array]:
    """Make Metropolis steps on the local scales of the factor's last `BLOCK` entries.

    Return all the scales, their factor, and the rise of their marginal log density. The steps are
    in random order, so the whole is reversible. Each is a rank-one update (Tipping & Faul, 2003).
    """
    rest = max(len(local) - BLOCK, 0)
    shear, corner = factor.lower[rest:, :rest], factor.lower[rest:, rest:]
    information = ordered.information[rest:, rest:] - shear @ shear.T
    explained = solve_triangular(corner, information, lower=True)
    sparsity = information - explained.T @ explained
    linear = ordered.linear[rest:] - shear @ factor.white_mean[:rest]
    quality = linear - factor.white_mean[rest:] @ explained

    def step(state: tuple[Array, ...], noise: tuple[Array, ...]) -> tuple[Any, None]:
        (own, sparsity, quality, gain), (normal, at, threshold) = state, noise
        old, row = own[at], sparsity[at]
        new = scales.propose(old, normal)
        change = jnp.exp(2 * (new + overall)) - jnp.exp(2 * (old + overall))
        weight = change / (1 + change * row[at])
        rise = (weight * quality[at] ** 2 - jnp.log1p(change * row[at])) / 2
        rise += scales.log_local(new) - scales.log_local(old)
        new, weight, rise = jnp.where(
            rise > threshold, jnp.array([new, weight, rise]), jnp.array([old, 0, 0])
        )
        sparsity -= weight * row[:, None] * row
        return (own.at[at].set(new), sparsity, quality - weight * quality[at] * row, gain + rise), None

    swept = factor.order[rest:]
    noise = noise[0], (noise[1] * len(swept)).astype(int), jnp.log(noise[2])
    own, *_, gain = jax.lax.scan(step, (local[swept], sparsity, quality, jnp.zeros(())), noise)[0]
    end = Factor.of(Gaussian(information, linear), jnp.arange(len(own)), own + overall)
    lower = factor.lower.at[rest:, rest:].set(end.lower)
    other = Factor(factor.order, lower, factor.white_mean.at[rest:].set(end.white_mean))
    return local.at[swept].set(own), other, gain
