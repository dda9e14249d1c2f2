"""Entries with normal priors of unknown scales, integrated out of a Gaussian likelihood."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from bayesirl.core.protocols import Scales
from bayesirl.inference.quadratic import Gaussian
from bayesirl.inference.target import Vector

BLOCK = 96  # entries in one sweep. With more, the stand-in errs too much for one acceptance.
PARTNERS = np.array([0, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 6])  # by their rank in correlation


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


class Visits(NamedTuple):
    """Which scales to move."""

    weights: Any  # how often each is chosen
    partners: Any  # [entry, choice]: those that may move with it, itself among them

    @classmethod
    def of(cls, weights: Vector, precision: Vector) -> Visits:
        """Pair entries that are correlated, since one may not leave 0 without the other."""
        covariance = np.linalg.inv(precision)
        closest = np.argsort(-np.abs(covariance) / np.diag(covariance) ** 0.5, axis=1)
        return cls(weights, closest[:, np.minimum(PARTNERS, len(weights) - 1)])


def sweep(
    scales: Scales,
    ordered: Gaussian,
    factor: Factor,
    local: Array,
    overall: Array,
    visits: Visits,
    noise: tuple[Array, Array],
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

    def rescale(old: Array, new: Array, sparsity: Array, quality: Array) -> tuple[Array, Array]:
        change = jnp.exp(2 * (new + overall)) - jnp.exp(2 * (old + overall))
        weight = change / (1 + change * sparsity)
        rise = (weight * quality**2 - jnp.log1p(change * sparsity)) / 2
        return weight, rise + scales.log_local(new) - scales.log_local(old)

    def step(state: tuple[Array, ...], visit: tuple[Array, ...]) -> tuple[Any, None]:
        """Rescale two entries at once, unless they are the same."""
        (own, sparsity, quality, total), (i, j, normal, threshold) = state, visit
        first = scales.propose(own[i], normal[0])
        second = jnp.where(i == j, own[j], scales.propose(own[j], normal[1]))
        weight, rise = rescale(own[i], first, sparsity[i, i], quality[i])
        row, pull = sparsity[i], weight * quality[i]
        next_row, next_quality = sparsity[j] - weight * row[j] * row, quality[j] - pull * row[j]
        next_weight, next_rise = rescale(own[j], second, next_row[j], next_quality)

        def taken() -> tuple[Array, ...]:
            return (
                own.at[j].set(second).at[i].set(first),
                sparsity - weight * row[:, None] * row - next_weight * next_row[:, None] * next_row,
                quality - pull * row - next_weight * next_quality * next_row,
                total + rise + next_rise,
            )

        return jax.lax.cond(rise + next_rise > threshold, taken, lambda: state), None

    swept, (normal, uniform) = factor.order[rest:], noise
    chances = visits.weights[swept].cumsum()
    i = jnp.searchsorted(chances[:-1], uniform[:, 0] * chances[-1], method="compare_all")
    partner = visits.partners[swept[i], (uniform[:, 1] * visits.partners.shape[1]).astype(int)]
    j = jnp.argsort(factor.order)[partner] - rest
    steps = i, jnp.where(j < 0, i, j), normal, jnp.log(uniform[:, 2])
    own, *_, gain = jax.lax.scan(step, (local[swept], sparsity, quality, jnp.zeros(())), steps)[0]
    end = Factor.of(Gaussian(information, linear), jnp.arange(len(own)), own + overall)
    lower = factor.lower.at[rest:, rest:].set(end.lower)
    other = Factor(factor.order, lower, factor.white_mean.at[rest:].set(end.white_mean))
    return local.at[swept].set(own), other, gain
