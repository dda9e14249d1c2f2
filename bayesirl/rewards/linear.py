"""A reward that is a weighted sum of features."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bayesirl.checks import distinct_labels, feature_table
from bayesirl.compiler import unshared
from bayesirl.mdp import MDP
from bayesirl.priors import Prior
from bayesirl.rewards.base import Reward


class LinearReward(Reward):
    """A reward ``features @ weights``, with the prior on the weights.

    Parameters
    ----------
    features
        ``[state, feature]`` or ``[state, action, feature]``. None if all episodes are given as
        feature vectors; `names`, or the prior's shape, then says how many features there are.
    prior
        The prior on the weights.
    names
        Labels for the features; by default the columns, if `features` is a DataFrame, or those
        that `read_features` gave.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> reward = LinearReward([[1, 0], [0, 1], [1, 1]], dist.Normal(0, 1), names=["mud", "gold"])
    """

    site, linear = "weights", True

    def __init__(
        self, features: ArrayLike | None, prior: Prior, *, names: Sequence[Hashable] | None = None
    ) -> None:
        super().__init__(prior)
        stateless = features is None
        if stateless:
            size = self._prior_shape() if names is None else (len(names),)
            if len(size) != 1 or not size[0]:
                raise ValueError("Without `features`, give `names`: one for each feature.")
            features = np.zeros((0, *size))
        self.features = feature_table(features, allow_empty=stateless)  # type: ignore[arg-type]
        self.axes = ("state", "action")[: self.features.ndim - 1]
        given = getattr(features, "columns", getattr(features, "coords", {}).get("feature"))
        given = (given if given is None else given.values.tolist()) if names is None else names
        self.names = distinct_labels("names", given, self.features.shape[-1])

    def labels(self, mdp: MDP | None) -> dict[str, Sequence[Hashable]]:
        return {"feature": self.names}

    def table(self, parameters: Array) -> Array:
        return jnp.matmul(unshared(self.features), parameters)

    def shape(self, mdp: MDP | None) -> tuple[int, ...]:
        return self.features.shape[:-1]

    def pull_back(self, amounts: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array(amounts @ self.features.reshape(-1, len(self.names)))

    def can_express(
        self, change: NDArray[np.float64], where: NDArray[np.bool_], free: NDArray[np.bool_]
    ) -> bool:
        used, target = self.features[where][:, free], change[where]
        used = used / np.maximum(np.abs(used).max(axis=0, initial=0), 1e-300)
        return np.allclose(used @ np.linalg.lstsq(used, target)[0], target, rtol=0, atol=1e-9)

    def touches(self, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return self.features[where].any(axis=0)

    def constants(self) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
        return {"features": ((*self.axes, "feature"), self.features)} if self.features.size else {}

    def story(self, mdp: MDP | None) -> list[str]:
        name = f"reward[{', '.join(self.axes)}]" if self.features.size else "reward"
        return [*super().story(mdp), f"{name} = features · weights"]
