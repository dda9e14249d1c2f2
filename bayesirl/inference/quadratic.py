"""A stand-in for a log-likelihood: its expansion to second order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from bayesirl.core.compiler import unshared
from bayesirl.core.evidence import Evidence
from bayesirl.core.model import Model
from bayesirl.core.scene import Scene
from bayesirl.inference.curvature import whitening
from bayesirl.inference.target import Target, Vector
from bayesirl.rewards import StateActionReward, StateReward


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


class Quadratic(Evidence):
    """All of a model's evidence, as a quadratic in the reward table around the one given.

    It needs no planning, and is close wherever the data leave the table few ways to vary.
    """

    def __init__(self, model: Model, table: Vector) -> None:
        super().__init__()
        self.centre, spread = table.ravel(), float(table.std()) or 1.0
        form = (StateReward, StateActionReward)[table.ndim - 1](dist.Normal(0, spread))
        target = Target(model.with_form(form))
        root = whitening(target, self.centre, smooth=model.smooth)
        self.slope = target(self.centre)[1] + self.centre / spread**2
        found = Gaussian.of(root, np.full(table.size, spread), self.centre, self.slope)
        self.information = found.information.astype(np.float32)

    def log_terms(self, scene: Scene) -> Array:
        centre, slope, information = unshared((self.centre, self.slope, self.information))
        change = scene.reward.ravel() - centre
        pull = information @ jax.lax.stop_gradient(change).astype(jnp.float32)
        # The matrix is symmetric, so this has the right gradient after one product.
        return ((slope - pull) @ change + jax.lax.stop_gradient(pull @ change) / 2)[None]
