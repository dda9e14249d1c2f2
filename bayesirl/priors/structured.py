"""Priors that use the structure of a problem: its graph, or its features' units."""

from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from bayesirl.core.checks import feature_table, known_number
from bayesirl.core.compiler import unshared
from bayesirl.core.labels import Labelled, Labels, require_order
from bayesirl.core.reward import Prior
from bayesirl.planning.moves import state_graph
from bayesirl.priors.simple import by_label
from bayesirl.worlds.mdp import MDP

MOST_SMOOTH = 5000  # states, since the covariance is dense


def Unitless(features: ArrayLike, scale: float = 10.0) -> Prior:
    """Return a wide normal prior on weights that does not depend on the features' units.

    Each weight's standard deviation is `scale` over its feature's root mean square.

    Parameters
    ----------
    features
        Those of the reward: ``[state, feature]`` or ``[state, action, feature]``.
    scale
        The standard deviation of the weight of a feature whose root mean square is 1.

    Returns
    -------
    callable
        The prior, as a function of the parameters' shape.

    References
    ----------
    - The manual, "Priors".

    Examples
    --------
    >>> prior = Unitless([[1000.0, 0.1], [3000.0, 0.0]])
    """
    table, scale = feature_table(features), known_number("scale", scale)
    size = np.sqrt((table.values**2).reshape(-1, table.values.shape[-1]).mean(axis=0))
    return by_label(partial(_unitless, scale), Labelled(size, table.axes[-1:]))


def _unitless(scale: float, size: NDArray[np.float64]) -> Prior:
    def unitless(shape: tuple[int, ...]) -> Array:
        prior = dist.Normal(0, scale).expand(size.shape).to_event()
        return numpyro.sample("standardised", prior) / np.where(size, size, 1)

    vars(unitless)["auxiliary"] = ("standardised",)
    return unitless


def Smooth(mdp: MDP, step: float = 0.3, scale: float = 1.0) -> Prior:
    """Return a Gaussian prior under which states one move apart have similar rewards.

    Its log density is −Σ (r − r′)² / 2·step² over such pairs, and −Σ r² / 2·scale² over states.
    In a state-action table each action is smooth on its own.

    Parameters
    ----------
    mdp
        The world whose moves link the states, of which it may have up to 5,000.
    step
        The scale of the differences between neighbours. Smaller values are smoother.
    scale
        The scale of the rewards themselves.

    Returns
    -------
    callable
        The prior, as a function of the parameters' shape.

    References
    ----------
    - Rue & Held (2005). Gaussian Markov Random Fields: Theory and Applications. Chapman & Hall/CRC.

    Examples
    --------
    >>> import bayesirl as birl
    >>> prior = Smooth(birl.worlds.chain(5, discount=0.9))
    """
    from scipy.sparse.csgraph import laplacian

    if mdp.n_states > MOST_SMOOTH:
        raise ValueError(
            f"Smooth handles up to {MOST_SMOOTH:,} states, and this MDP has {mdp.n_states:,}. "
            "Use GaussianProcess on the states' coordinates."
        )
    graph = state_graph(mdp.transitions)
    links = laplacian((graph + graph.T).sign()).toarray() / known_number("step", step) ** 2
    precision = links + np.eye(mdp.n_states) / known_number("scale", scale) ** 2
    root = np.linalg.cholesky(np.linalg.inv(precision))

    def smooth(shape: tuple[int, ...]) -> Array:
        if shape[0] != mdp.n_states:
            raise ValueError(f"Smooth is over {mdp.n_states} states; it was asked for {shape}.")
        field = dist.MultivariateNormal(np.zeros(mdp.n_states), scale_tril=unshared(root))
        if len(shape) == 1:
            return numpyro.sample("reward", field)
        return numpyro.sample("by_action", field.expand(shape[1:]).to_event()).T

    def matched(labels: dict[str, Labels]) -> Prior:
        require_order("Smooth's MDP", "state", mdp.states, labels.get("state"))
        return smooth

    vars(smooth).update(auxiliary=("by_action",), matched=matched)
    return smooth
