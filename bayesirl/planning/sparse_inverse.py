"""A rough inverse of a large I − γP, as sparse triangular factors applied to many vectors at once.

SuperLU's own solve takes one vector at a time. Here rows that do not depend on one another form a
level, which is one product of a sparse matrix with all the vectors.
"""

import jax
import numpy as np
from jax.tree_util import register_static
from jaxtyping import Array
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

WIDEST_BAND = 1500  # beyond which elimination may fill in, and sweeps mix fast anyway
DROPPED = 1e-4  # the relative size of entries that the factors leave out

type _Levels = list[tuple[NDArray[np.int64], sparse.csr_array]]


@register_static
class SparseInverse:
    """Multiplies in float32, by ``@``, within traced code."""

    def __init__(self, system: sparse.csr_array) -> None:
        # The matrix is diagonally dominant, so it needs no pivoting.
        lu = spilu(
            system.tocsc(),
            drop_tol=DROPPED,
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        self.rows, self.columns = np.argsort(lu.perm_r), lu.perm_c
        scales = 1 / lu.U.diagonal()
        self.scales = scales[:, None].astype(np.float32)
        order = np.arange(len(scales))
        self.levels = _levels(sparse.tril(sparse.csr_array(lu.L), -1), order)
        self.levels += _levels(sparse.triu(sparse.csr_array(lu.U) * scales, 1), order[::-1])

    @staticmethod
    def suits(system: sparse.csr_array) -> bool:
        """Whether the states can be ordered so that moves are short, as on a map."""
        place = np.argsort(reverse_cuthill_mckee(system))
        rows, columns = system.tocoo().coords
        return bool(np.abs(place[rows] - place[columns]).max() <= WIDEST_BAND)

    def __matmul__(self, vector: Array) -> Array:
        return jax.pure_callback(self._solve, vector, vector, vmap_method="expand_dims")

    def _solve(self, vectors: Array) -> NDArray[np.float32]:
        x = np.asarray(vectors).reshape(-1, len(self.rows)).T.copy().take(self.rows, axis=0)
        for rows, entries in self.levels:
            x[rows] -= entries @ x
        return (self.scales * x).take(self.columns, axis=0).T.reshape(vectors.shape)


def _levels(triangle: sparse.coo_array, order: NDArray[np.int64]) -> _Levels:
    """Group the rows of a strict triangle, whose substitution could run in `order`."""
    entries, depth = sparse.csr_array(triangle, dtype=np.float32), np.zeros(len(order), int)
    needs = np.split(entries.indices, entries.indptr[1:-1])
    for row in order:
        depth[row] = depth[needs[row]].max(initial=-1) + 1
    groups = np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1])
    return [(rows, entries[rows]) for rows in groups[1:]]
