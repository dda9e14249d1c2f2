"""Rewards that are neural networks."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from bayesirl.core.checks import check_size, feature_table, whole_number
from bayesirl.core.compiler import unshared
from bayesirl.core.evidence import changed, has_episodes
from bayesirl.core.labels import Labels
from bayesirl.core.registry import Stored, register
from bayesirl.core.reward import Prior, Reward
from bayesirl.core.sites import describe
from bayesirl.core.unknowns import Inferred
from bayesirl.priors.gaussian_process import standardiser
from bayesirl.rewards.functions import FunctionReward
from bayesirl.worlds.mdp import MDP, is_finite

MOST_EXAMPLES = 100  # observations at which a result shows a network of raw inputs


@register("neural_reward")
class NeuralReward(FunctionReward):
    """A fully connected tanh network of the features, as in Wulfmeier et al. (2015).

    Features are standardised, and each layer's sum is divided by the root of its width, so the
    default prior suits any size. Networks that differ can give one reward, so summaries and
    convergence checks look at the reward alone.

    Parameters
    ----------
    features
        ``[state, feature]`` or ``[state, action, feature]``. None reads raw states and actions:
        vectors as they are, and indices as one-hot vectors.
    prior
        Of each weight and bias; by default Normal(0, 1).
    hidden
        The widths of the hidden layers.

    References
    ----------
    - Wulfmeier, Ondrúška & Posner (2015). Maximum entropy deep inverse reinforcement learning.
      arXiv:1507.04888.

    Examples
    --------
    >>> reward = NeuralReward([[0, 1], [1, 0], [1, 1]], hidden=[8])
    """

    def __init__(
        self,
        features: ArrayLike | None,
        prior: Prior | None = None,
        *,
        hidden: Sequence[int] = (32, 16),
    ) -> None:
        each: Any = dist.Normal(0, 1) if prior is None else prior
        if not isinstance(each, dist.Distribution) or each.shape():
            raise TypeError(
                "A network's prior must be a scalar distribution, such as Normal(0, 1)."
            )
        self.each, self.hidden = each, [whole_number("A layer's width", n) for n in hidden]
        self.raw, table = features is None, feature_table([[0.0]] if features is None else features)
        priors = {
            f"layer{n}": each.expand((before + 1, after))
            for n, (before, after) in enumerate(pairwise([table.values.shape[-1], *self.hidden, 1]))
        }
        super().__init__(partial(_network, standardiser(table.values)), table, priors)
        self.auxiliary = tuple(priors)
        centred = isinstance(each, dist.Normal | dist.Laplace | dist.Cauchy | dist.StudentT)
        self._symmetric = centred and bool(each.loc == 0)

    def with_prior(self, prior: Prior) -> Self:
        return type(self)(None if self.raw else self.prior.table, prior, hidden=self.hidden)

    def bind(self, mdp: Any, evidence: Sequence[Any]) -> Reward:
        if not self.raw:
            return super().bind(mdp, evidence)
        if is_finite(mdp):
            check_size(mdp.available.size * (mdp.n_states + mdp.n_actions), "one-hot inputs")
            states, actions = (np.eye(count) for count in mdp.available.shape)
            inputs = np.concatenate(
                [states.repeat(len(actions), 0), np.tile(actions, (len(states), 1))], 1
            )
            table = inputs.reshape(*mdp.available.shape, -1)
            return type(self)(table, self.each, hidden=self.hidden).bind(mdp, evidence)
        return Network.reading(
            self.each, self.hidden, [p.demos for p in evidence if has_episodes(p)]
        )

    def reordered_like(self, x: NDArray[Any], other: NDArray[Any], size: int) -> NDArray[Any]:
        """Permute the hidden units in `x`, and flip their signs, to resemble the `other` point."""
        from scipy.optimize import linear_sum_assignment

        shapes = [(a + 1, b) for a, b in pairwise([self.features.shape[-1], *self.hidden, 1])]
        x, ends = x.copy(), np.cumsum([prod(shape) for shape in shapes])
        own, theirs = (
            [part.reshape(shape) for part, shape in zip(np.split(y, ends), shapes, strict=False)]
            for y in (x, other)
        )
        for n in range(len(self.hidden)):
            likeness = theirs[n].T @ own[n]
            if n == len(self.hidden) - 1:
                likeness += theirs[-1][1:] @ own[-1][1:].T
            signs = np.where(self._symmetric & (likeness < 0), -1, 1)
            pairs = linear_sum_assignment(signs * likeness, maximize=True)
            own[n][:] = own[n][:, pairs[1]] * signs[pairs]
            own[n + 1][1:] = own[n + 1][1:][pairs[1]] * signs[pairs][:, None]
        return x

    def can_express(
        self, change: NDArray[np.float64], where: NDArray[np.bool_], free: NDArray[np.bool_]
    ) -> bool:
        return bool(free.all() and np.ptp(change[where]) == 0)  # by the last bias

    def story(self, mdp: MDP | None) -> list[str]:
        widths = " → ".join(map(str, [self.features.shape[-1], *self.hidden, 1]))
        return [
            f"weights and biases ~ {describe(self.each)}",
            f"reward[{', '.join(self.axes)}] = tanh network of the features, {widths}",
        ]


@register("network")
class Network(Reward):
    """A network of raw observations. Its table is its values at some `examples` of those."""

    site, axes, auxiliary = "network", ("observation",), ("network",)

    def __init__(self, prior: Prior, hidden: Sequence[int], examples: Any, n_actions: int) -> None:
        super().__init__(prior)
        self.hidden, self.examples, self.n_actions = [*hidden], np.asarray(examples), n_actions
        self._shapes = [(a + 1, b) for a, b in pairwise([self.examples.shape[1], *hidden, 1])]

    @classmethod
    def reading(cls, prior: Prior, hidden: Sequence[int], episodes: Sequence[Any]) -> Network:
        """Size and standardise a network for these sets of episodes."""
        steps = [own.steps()[1:] for own in episodes]
        if not steps or any(state.ndim != 2 for state, _ in steps):
            raise ValueError(
                "NeuralReward(None) needs an MDP, or episodes whose states are vectors."
            )
        indices = [a.max() + 1 for _, a in steps if a is not None and a.ndim == 1]
        n_actions = int(max(indices, default=0))
        rows = np.unique(np.vstack([_inputs(np, n_actions, *own) for own in steps]), axis=0)
        some = np.random.default_rng(0).permutation(len(rows))[:MOST_EXAMPLES]
        return cls(prior, hidden, rows[np.sort(some)], n_actions)

    def labels(self, mdp: Any) -> dict[str, Labels]:
        return {"network_weight": range(sum(map(prod, self._shapes)))}

    def table(self, parameters: Array) -> Array:
        return self._at(parameters, unshared(self.examples))

    def function(self, parameters: Array) -> Callable[[Array, Any], Array]:
        return lambda *step: self._at(parameters, _inputs(jnp, self.n_actions, *step))

    def with_settings_of(self, fitted: Network) -> Self:
        """Return the network standardised as the `fitted` one was, whatever data it now reads."""
        return changed(self, examples=fitted.examples, n_actions=fitted.n_actions)

    def saved_arguments(self) -> dict[str, Any]:
        examples = Stored(("observation", "input"), self.examples)
        return {"hidden": self.hidden, "inputs": examples, "n_actions": self.n_actions}

    @classmethod
    def from_saved(cls, **saved: Any) -> Reward:
        return cls(Inferred(), saved["hidden"], saved["inputs"], saved["n_actions"])

    def story(self, mdp: Any) -> list[str]:
        widths = " → ".join(map(str, [self.examples.shape[1], *self.hidden, 1]))
        told = f"reward = tanh network of raw observations, {widths}"
        return [f"weights and biases ~ {describe(self.prior)}", told]

    def _at(self, parameters: Array, inputs: Any) -> Array:
        if inputs.shape[-1] != (count := self.examples.shape[1]):
            raise ValueError(
                f"A step has {inputs.shape[-1]} numbers, and the network reads {count}."
            )
        parts = jnp.split(parameters, np.cumsum([prod(own) for own in self._shapes])[:-1])
        layers = {f"layer{n}": parts[n].reshape(own) for n, own in enumerate(self._shapes)}
        return _network(standardiser(self.examples), inputs, **layers)


def _inputs(xp: Any, n_actions: int, state: Any, action: Any) -> Any:
    if action is None:
        return state
    return xp.concatenate(
        [state, action[..., None] == np.arange(n_actions) if n_actions else action], -1
    )


def _network(standardise: Callable[[Any], Any], features: Any, **layers: Array) -> Array:
    units = standardise(features)
    for n in range(len(layers)):
        layer = layers[f"layer{n}"]
        units = (jnp.tanh(units) if n else units) @ layer[1:] / (len(layer) - 1) ** 0.5 + layer[0]
    return units[..., 0]
