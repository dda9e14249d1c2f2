"""Forms of reward: how a prior's draw becomes a reward array."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution
from scipy import sparse

from bayesirl.checks import distinct_labels, finite_array, whole_number
from bayesirl.compiler import unshared
from bayesirl.mdp import MDP
from bayesirl.priors import Prior
from bayesirl.sites import Rename, Site, describe, is_latent, survey

Labels = int | Sequence[Hashable] | None


class Draw(NamedTuple):
    """One draw from a reward's prior."""

    reward: Array
    parameters: Array
    mixing: Any = None  # how several rewards are shared out


class Reward(ABC):
    """A prior over an array of parameters, and a map from those to the reward."""

    site = "reward"  # the parameters' name in results
    axes: tuple[str, ...]  # of the reward
    linear = False  # whether the reward is a linear function of the parameters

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
        return self.parameter_shape(mdp)

    def parameter_shape(self, mdp: MDP | None) -> tuple[int, ...]:
        """Return the shape of the parameters."""
        return tuple(map(len, self.labels(mdp).values()))

    def need_table(self, mdp: MDP | None) -> tuple[int, ...]:
        """Return the shape of the reward, for evidence that is given as states."""
        if 0 in (shape := self.shape(mdp)):
            raise ValueError("Episodes of states need each state's features. Give `features`.")
        return shape

    def pull_back(self, amounts: sparse.csr_array) -> sparse.csr_array:
        """Turn ``[episode, entry]`` amounts of a `linear` reward into amounts of its parameters."""
        return amounts

    def can_express(self, change: NDArray[np.float64], where: NDArray[np.bool_]) -> bool:
        """Whether some change of parameters adds `change` to the reward's entries `where`."""
        return True

    def touches(self, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the parameters that affect the reward's entries `where`."""
        return where

    def constants(self) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
        """Return the arrays that a saved result needs, each with its axis names."""
        return {}

    def sample(self, mdp: MDP | None, taken: Collection[str] = ()) -> Draw:
        """Declare the prior's sites, avoiding the names `taken`."""
        shape = self.parameter_shape(mdp)
        if isinstance(self.prior, Distribution):
            parameters = numpyro.sample(self.site, self._expanded(unshared(self.prior), shape))
        else:
            parameters = self._call(shape, {*taken, "reward", self.site})
        reward = self.table(parameters := jnp.asarray(parameters, float))
        if self.site != "reward" and reward.size:
            numpyro.deterministic("reward", reward)
        return Draw(reward, parameters)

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

    def _prior_shape(self) -> tuple[int, ...]:
        return self.prior.shape() if isinstance(self.prior, Distribution) else ()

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
    linear = True

    def __init__(self, prior: Prior, **given: Any) -> None:
        super().__init__(prior)
        self._given = {
            name[:-1]: distinct_labels(name, own, len(own))
            if hasattr(own, "__len__")
            else range(whole_number(name, own))
            for name, own in given.items()
            if own is not None
        }

    def labels(self, mdp: MDP | None) -> dict[str, Sequence[Hashable]]:
        if mdp is not None:
            known: Any = (mdp.states, mdp.actions)
        else:
            known = map(range, shape) if len(shape := self._prior_shape()) == len(self.axes) else ()
        found = dict(zip(self.axes, known, strict=False)) | self._given
        if len(found) < len(self.axes):
            raise ValueError(
                f"{type(self).__name__} needs an MDP to know its size. Give Model one, or give "
                f"the reward {' and '.join(f'`{axis}s`' for axis in self.axes)}."
            )
        return {axis: found[axis] for axis in self.axes}


class StateReward(_Table):
    """One reward for each state, paid on occupying it.

    In a model without an MDP, `states` gives their number or their labels.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> reward = StateReward(dist.Normal(0, 1))
    """

    axes = ("state",)

    def __init__(self, prior: Prior, *, states: Labels = None) -> None:
        super().__init__(prior, states=states)


class StateActionReward(_Table):
    """One reward for each state and action. Terminal states pay nothing.

    In a model without an MDP, `states` and `actions` give their number or their labels.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> reward = StateActionReward(dist.Uniform(-1, 1))
    """

    axes = ("state", "action")

    def __init__(self, prior: Prior, *, states: Labels = None, actions: Labels = None) -> None:
        super().__init__(prior, states=states, actions=actions)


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
        Labels for the features; by default the columns, if `features` is a DataFrame.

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
        self.features = finite_array("features", features)  # type: ignore[arg-type]
        if self.features.ndim not in (2, 3) or not (stateless or self.features.size):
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

    def pull_back(self, amounts: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array(amounts @ self.features.reshape(-1, len(self.names)))

    def can_express(self, change: NDArray[np.float64], where: NDArray[np.bool_]) -> bool:
        used, target = self.features[where], change[where]
        used = used / np.maximum(np.abs(used).max(axis=0, initial=0), 1e-300)
        return np.allclose(used @ np.linalg.lstsq(used, target)[0], target, rtol=0, atol=1e-9)

    def touches(self, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return self.features[where].any(axis=0)

    def constants(self) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
        return {"features": ((*self.axes, "feature"), self.features)} if self.features.size else {}

    def story(self, mdp: MDP | None) -> list[str]:
        name = f"reward[{', '.join(self.axes)}]" if self.features.size else "reward"
        return [*super().story(mdp), f"{name} = features · weights"]
