"""A mass matrix for a large table of Q, split into states' values and actions' advantages.

A state's rewards depend on its own Q and on its successors' values. So, given the values, the
advantages of different states are nearly independent, and only the values need a dense matrix.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import helmert

from bayesirl.inference.mcmc.value_metric import Basis
from bayesirl.inference.target import Vector
from bayesirl.planning.moves import state_graph
from bayesirl.worlds.mdp import MDP

MOST_REGRESSORS = 16  # of each kind: successors' values, and the unknowns outside the table
DRAWS_EACH = 10  # that a regression needs for each of its coefficients


class Advantages:
    """Finds a basis for a table of Q in the `span` of `size` coordinates, and `noise` after them.

    Its first `n_dense` vectors move a state's value or another unknown, and with it the mean of
    the advantages. The next move the advantages by one standard deviation about that mean.
    """

    def __init__(self, mdp: MDP, span: slice, size: int, noise: int) -> None:
        self.table: NDArray[np.int64] = np.arange(size)[span].reshape(mdp.available.shape)
        self.others = np.delete(np.arange(size), span)
        self.size, self.noise = size, np.arange(size, size + noise)
        self.n_dense = mdp.n_states + len(self.others)
        graph = state_graph(mdp.possible) + mdp.n_actions * sparse.eye_array(mdp.n_states)
        likeliest = np.argsort(-graph.toarray(), axis=1, kind="stable")
        width = min(np.diff(graph.indptr).max(), MOST_REGRESSORS)
        shared = np.arange(mdp.n_states, self.n_dense)[:MOST_REGRESSORS]
        #: The dense coordinates that each state's advantages follow, its own value first.
        self.parents = np.hstack([likeliest[:, :width], np.tile(shared, (mdp.n_states, 1))])
        self.draws_needed = DRAWS_EACH * (self.parents.shape[1] + mdp.n_actions)

    def basis(self, policy: Vector, points: Vector, gradients: Vector) -> Basis:
        """Regress each state's gradient on its advantages and its parents, in rows of draws.

        By Stein's identity the coefficients are rows of the inverse covariance. A state's value
        is the mean of its Q under `policy`.
        """
        n_states, n_actions = self.table.shape
        points = points - points.mean(axis=0)
        contrasts, free = helmert(n_actions).T, n_actions - 1
        directions = contrasts - (policy @ contrasts)[:, None]  # which leave the value as it is
        q = points.T[self.table]
        dense = np.vstack([np.einsum("sa,san->sn", policy, q), points.T[self.others]])
        inputs = np.concatenate([contrasts.T @ q, dense[self.parents]], axis=1)
        scores = directions.mT @ gradients.T[self.table]
        precision = -scores @ inputs.mT @ np.linalg.pinv(inputs @ inputs.mT, hermitian=True)
        own, coupling = precision[..., :free], precision[..., free:]
        curvature, axes = np.linalg.eigh((own + own.mT) / 2)
        curvature = np.maximum(np.abs(curvature), 1e-2 * np.median(np.abs(curvature[:, 0])))
        root = axes / np.sqrt(curvature[:, None])
        by_parent = -directions @ root @ root.mT @ coupling
        by_parent[..., 0] += 1

        columns, weights = (own.T for own in self.blank())
        white = self.n_dense + np.arange(n_states * free).reshape(n_states, free)
        columns[self.table] = np.hstack([self.parents, white])[:, None]
        weights[self.table] = np.concatenate([by_parent, directions @ root], axis=2)
        columns[self.others, 0], weights[self.others, 0] = range(n_states, self.n_dense), 1
        columns[self.noise, 0], weights[self.noise, 0] = self.noise, 1
        return Basis(columns.T, weights.T)

    def blank(self) -> Any:
        """Return zeros in the shape of a basis."""
        shape = (self.table.shape[1] - 1 + self.parents.shape[1], self.size + len(self.noise))
        return Basis(np.zeros(shape, np.int32), np.zeros(shape))  # type: ignore[arg-type]
