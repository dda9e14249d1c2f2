"""The value-space sampler's mass matrix: dense among values, and diagonal among the rest."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesirl.inference.mcmc.mass_matrix import colour, refit, whiten_gradient
from bayesirl.inference.target import Vector
from bayesirl.planning.moves import take

SKETCH = 128  # columns, from which a row's length has an error of 6%


class Basis(NamedTuple):
    """A sparse square matrix, with the same number of entries in each row."""

    columns: Int[Array, "entry row"]
    weights: Float[Array, "entry row"]

    def matrix(self) -> sparse.csr_array:
        rows = np.broadcast_to(np.arange(self.columns.shape[1]), self.columns.shape)
        return sparse.csr_array((self.weights.ravel(), (rows.ravel(), self.columns.ravel())))


class Metric(NamedTuple):
    """A root of the covariance: ``basis @ block_diag(root, diag(scales))``."""

    root: Any
    scales: Any  # of advantages and of noise, which are only loosely tied to the rest
    basis: Basis | None  # None for the standard one

    def colour(self, white: Array) -> Array:
        """Turn a whitened step into one in value space."""
        step, basis = self._by_block(colour, white), self.basis
        return (basis.weights * take(step, basis.columns)).sum(axis=0) if basis else step

    def whiten_gradient(self, gradient: Array) -> Array:
        """Turn a gradient into one in whitened coordinates."""
        if basis := self.basis:
            into = jnp.zeros_like(gradient).at[basis.columns]
            gradient = into.add(basis.weights * gradient, mode="promise_in_bounds")
        return self._by_block(whiten_gradient, gradient)

    def sketch(self) -> Vector:
        """Return rows whose inner products are about the covariances of the main coordinates."""
        if not self.basis:
            return self.root
        normal = np.random.default_rng(0).normal(0, SKETCH**-0.5, (self.basis[0].shape[1], SKETCH))
        main, rest = np.split(normal, [len(self.root)])
        return self.basis.matrix() @ np.vstack([self.root @ main, self.scales[:, None] * rest])

    def refitted(self, points: Vector, gradients: Vector) -> tuple[Metric, Vector]:
        """Learn from ``[chain, draw, coordinate]`` arrays. Return the whitened dense block too."""
        if self.basis:
            matrix = self.basis.matrix()
            points = _by_columns(splu(matrix.tocsc()).solve, points)
            gradients = _by_columns(matrix.T.dot, gradients)
        main, rest = np.split(points, [len(self.root)], axis=2)
        slopes, rest_slopes = np.split(gradients, [len(self.root)], axis=2)
        root = refit(self.root, main, slopes)
        scales = refit(self.scales, rest, rest_slopes) if rest.size else self.scales
        white = _by_columns(lambda own: np.linalg.solve(root, own), main)
        return Metric(root, scales, self.basis), white

    def _by_block(self, product: Any, vector: Array) -> Array:
        main, rest = jnp.split(vector, [len(self.root)])
        return jnp.append(product(self.root, main), product(self.scales, rest))


def _by_columns(function: Any, vectors: Vector) -> Vector:
    return function(np.concatenate(vectors).T).T.reshape(vectors.shape)
