"""The independence sampler's proposal, and how it learns from importance weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, gammaln, logsumexp, softmax

from bayesirl.inference.target import Vector

TAIL_FREEDOM, TAIL_SCALE = 4.0, 1.3  # of the Student t that keeps the weights bounded
TAIL_SHARES = np.array([0.05, 0.15, 0.3, 0.6])  # of the proposals, among which warm-up chooses
NARROWEST = 0.2  # a cone's width near the origin and beyond it, as a share of that at the mode


class Proposal(NamedTuple):
    """A Gaussian mixed with a wider Student t.

    Evidence that sees only a reward's direction makes the posterior a cone. Given an `axis`, the
    proposal's width around that line grows likewise with the distance from the origin.
    """

    centre: Vector
    root: Vector
    tail_share: float
    axis: Vector | None = None

    def white(self, normal: Vector, uniform: Vector) -> Vector:
        """Draw in whitened coordinates, given two uniform numbers for each draw."""
        chi_squared = 2 * gammaincinv(TAIL_FREEDOM / 2, 1 - uniform[:, 1])
        wide = TAIL_SCALE * np.sqrt(TAIL_FREEDOM / chi_squared)
        return normal * np.where(uniform[:, 0] < self.tail_share, wide, 1)[:, None]

    def place(self, white: Vector) -> tuple[Vector, Vector]:
        """Return the points with these whitened coordinates, and the log Jacobian at each."""
        # Unlike a matrix product, einsum rounds a row alike wherever it stands in a batch.
        points, log_growth = self._widened(
            self.centre + np.einsum("nj,ij->ni", white, self.root), 1
        )
        return points, log_growth + np.linalg.slogdet(self.root)[1]

    def log_density(self, points: Vector) -> Vector:
        white = self._whitened(points)
        return self.log_white(white) - self.place(white)[1]

    def log_white(self, white: Vector) -> Vector:
        """Return the log density in whitened coordinates."""
        size, squared = white.shape[1], (white**2).sum(axis=1)
        power, spread = (TAIL_FREEDOM + size) / 2, TAIL_FREEDOM * TAIL_SCALE**2
        student = gammaln(power) - gammaln(TAIL_FREEDOM / 2) - size / 2 * np.log(np.pi * spread)
        return np.logaddexp(
            np.log1p(-self.tail_share) - squared / 2 - size / 2 * np.log(2 * np.pi),
            np.log(self.tail_share) + student - power * np.log1p(squared / spread),
        )

    def refitted(self, points: Vector, log_weights: Vector) -> Proposal:
        """Move towards the moments of weighted draws of itself, by as much as is not noise."""
        white = self._whitened(points)
        size = white.shape[1]
        # The Gaussian's own weights have known moments, so only the difference has any error.
        weights, own = softmax(log_weights), softmax(-(white**2).sum(1) / 2 - self.log_white(white))
        excess = weights - own
        shift = _shrunk(excess @ white, excess**2 @ white**2)
        squares = (white * excess[:, None]).T @ white
        change = _shrunk(squares, (white**2 * excess[:, None] ** 2).T @ white**2)
        variances, axes = np.linalg.eigh(np.eye(size) + change - np.outer(shift, shift))
        root = self.root @ (axes * np.clip(variances, 0.3, None) ** 0.5)
        centre = self.centre + self.root @ shift
        options = [Proposal(centre, root, own, self.axis) for own in TAIL_SHARES]
        ratios = 2 * log_weights + self.log_density(points)
        return min(options, key=lambda new: logsumexp(ratios - new.log_density(points)))

    def _whitened(self, points: Vector) -> Vector:
        return np.linalg.solve(self.root, (self._widened(points, -1)[0] - self.centre).T).T

    def _widened(self, points: Vector, power: int) -> tuple[Vector, Vector]:
        """Stretch or shrink each point's distance from the axis. Also return the log Jacobian."""
        if self.axis is None:
            return points, np.zeros(len(points))
        length = np.einsum("ni,i->n", points, self.axis / (self.axis @ self.axis))
        foot, factor = length[:, None] * self.axis, np.maximum(length, NARROWEST) ** power
        return foot + factor[:, None] * (points - foot), (len(self.axis) - 1) * np.log(factor)


def efficiency(log_weights: Vector) -> float:
    """Return the effective share of some importance weights: 1 if they are all equal."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / (softmax(log_weights) ** 2).sum() / len(log_weights))


def _shrunk(estimate: Vector, variance: Vector) -> Vector:
    """Shrink towards zero, as James and Stein do."""
    return estimate * max(1 - variance.sum() / ((estimate**2).sum() + 1e-300), 0)
