"""Forms of reward: how a prior's draw becomes a reward array."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution

from bayesirl.checks import distinct_labels, finite_array
from bayesirl.compiler import unshared
from bayesirl.mdp import MDP
from bayesirl.priors import Prior
from bayesirl.sites import Rename, Site, describe, is_latent, survey


class Reward(ABC):
    """A prior over an array of parameters, and a map from those to the reward."""

    site = "reward"  # the parameters' name in results
    axes: tuple[str, ...]  # of the reward

    def __init__(self, prior: Prior) -> None:
        if isinstance(prior, type) or not callable(prior):
            raise TypeError(
                f"The prior is {prior!r}. Give a NumPyro distribution, such as Normal(0, 1), or a "
                "function prior(shape) that calls numpyro.sample and returns the array."
            )
        self.prior = prior

    @abstractmethod
    def labels(self, mdp: MDP | None) -> dict[str, Sequence[Hashable]]:
        """Return the name and labels of each axis of the parameters."""

    def table(self, parameters: Array) -> Array:
        """Return the reward for some parameters."""
        return parameters

    def shape(self, mdp: MDP | None) -> tuple[int, ...]:
        """Return the shape of the reward."""
        return tuple(map(len, self.labels(mdp).values()))

    def can_express(self, change: NDArray[np.float64], where: NDArray[np.bool_]) -> bool:
        """Whether some change of parameters adds `change` to the reward's entries `where`."""
        return True

    def touches(self, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the parameters that affect the reward's entries `where`."""
        return where

    def constants(self) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
        """Return the arrays that a saved result needs, each with its axis names."""
        return {}

    def sample(self, mdp: MDP | None, taken: Collection[str] = ()) -> Array:
        """Declare the prior's sites, avoiding the names `taken`, and return the reward."""
        shape = tuple(map(len, self.labels(mdp).values()))
        if isinstance(self.prior, Distribution):
            parameters = numpyro.sample(self.site, self._expanded(unshared(self.prior), shape))
        else:
            parameters = self._call(shape, {*taken, "reward", self.site})
        reward = self.table(jnp.asarray(parameters, float))
        return reward if self.site == "reward" else numpyro.deterministic("reward", reward)

    def story(self, mdp: MDP | None) -> list[str]:
        """Return the lines that a model prints for this reward."""
        name = f"{self.site}[{', '.join(self.labels(mdp))}]"

        def lines(sites: dict[str, Site], _: Any) -> list[str]:
            latent = {key: site["fn"] for key, site in sites.items() if is_latent(site)}
            told = [f"{name if k == self.site else k} ~ {describe(v)}" for k, v in latent.items()]
            maker = getattr(self.prior, "__name__", "prior")
            return told if self.site in latent else [*told, f"{name} = {maker}(…)"]

        if isinstance(self.prior, Distribution):  # outside a trace, its numbers can be read
            return [f"{name} ~ {describe(self.prior)}"]
        return survey(lambda: self.sample(mdp), lines)

    def _expanded(self, prior: Distribution, shape: tuple[int, ...]) -> Distribution:
        batch = shape[: len(shape) - prior.event_dim]
        fits = len(prior.batch_shape) <= len(batch) and all(
            own in (1, size)
            for own, size in zip(prior.batch_shape[::-1], batch[::-1], strict=False)
        )
        if not fits or batch + prior.event_shape != shape:
            raise ValueError(
                f"The prior has shape {prior.shape()}, which does not broadcast to the shape of "
                f"{self.site}, {shape}. Give it scalar parameters, or one for each entry."
            )
        return prior.expand(batch).to_event()

    def _call(self, shape: tuple[int, ...], taken: set[str]) -> Array:
        """Run a user's function. Its sites keep their names unless those mean something else."""
        prior: Any = self.prior

        def inspect(sites: dict[str, Site], returned: Any) -> tuple[list[str], bool]:
            if returned is None or jnp.shape(returned) != shape:
                what = "nothing" if returned is None else f"shape {jnp.shape(returned)}"
                raise ValueError(
                    f"The prior function returned {what}. It must return an array of the shape it "
                    f"is given, {shape}; for example numpyro.sample('r', d.expand(shape))."
                )
            return list(sites), self.site in sites and sites[self.site]["value"] is returned

        names, declared = survey(lambda: prior(shape), inspect)
        clashes = taken.intersection(names) - ({self.site} if declared else set())
        with Rename({name: f"prior_{name}" for name in clashes}):
            parameters = prior(shape)
        return parameters if declared else numpyro.deterministic(self.site, parameters)


class _Table(Reward):
    def labels(self, mdp: MDP | None) -> dict[str, Sequence[Hashable]]:
        if mdp is None:
            raise ValueError(
                f"{type(self).__name__} needs an MDP to know its size. Give Model one."
            )
        return dict(zip(self.axes, (mdp.states, mdp.actions), strict=False))


class StateReward(_Table):
    """One reward for each state, paid on occupying it.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> reward = StateReward(dist.Normal(0, 1))
    """

    axes = ("state",)


class StateActionReward(_Table):
    """One reward for each state and action. Terminal states pay nothing.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> reward = StateActionReward(dist.Uniform(-1, 1))
    """

    axes = ("state", "action")


class LinearReward(Reward):
    """A reward ``features @ weights``, with the prior on the weights.

    Parameters
    ----------
    features
        ``[state, feature]`` or ``[state, action, feature]``.
    prior
        The prior on the weights.
    names
        Labels for the features; by default the columns, if `features` is a DataFrame.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> reward = LinearReward([[1, 0], [0, 1], [1, 1]], dist.Normal(0, 1), names=["mud", "gold"])
    """

    site = "weights"

    def __init__(
        self, features: ArrayLike, prior: Prior, *, names: Sequence[Hashable] | None = None
    ) -> None:
        super().__init__(prior)
        self.features = finite_array("features", features)
        if self.features.ndim not in (2, 3) or not self.features.size:
            raise ValueError(
                f"features has shape {self.features.shape}. It must be [state, feature] or "
                "[state, action, feature]; for a single feature, use features[..., None]."
            )
        self.axes = ("state", "action")[: self.features.ndim - 1]
        given = getattr(features, "columns", None) if names is None else names
        self.names = distinct_labels("names", given, self.features.shape[-1])

    def labels(self, mdp: MDP | None) -> dict[str, Sequence[Hashable]]:
        return {"feature": self.names}

    def table(self, parameters: Array) -> Array:
        return jnp.matmul(unshared(self.features), parameters)

    def shape(self, mdp: MDP | None) -> tuple[int, ...]:
        return self.features.shape[:-1]

    def can_express(self, change: NDArray[np.float64], where: NDArray[np.bool_]) -> bool:
        used, target = self.features[where], change[where]
        used = used / np.maximum(np.abs(used).max(axis=0, initial=0), 1e-300)
        return np.allclose(used @ np.linalg.lstsq(used, target)[0], target, rtol=0, atol=1e-9)

    def touches(self, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return self.features[where].any(axis=0)

    def constants(self) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
        return {"features": ((*self.axes, "feature"), self.features)}

    def story(self, mdp: MDP | None) -> list[str]:
        return [*super().story(mdp), f"reward[{', '.join(self.axes)}] = features · weights"]
