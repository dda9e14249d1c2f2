"""Priors that treat each entry alike and apart. They are ordinary distributions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from bayesirl.core.checks import known_number
from bayesirl.core.labels import Labels, axes_of, broadcast_aligned, kept
from bayesirl.core.reward import Prior
from bayesirl.core.sites import core_of


class Flat(dist.ImproperUniform):
    """The improper flat prior, under which MAP is maximum likelihood.

    References
    ----------
    - The manual, "Priors".

    Examples
    --------
    >>> float(Flat().log_prob(1e9))
    0.0
    """

    def __init__(self) -> None:
        super().__init__(constraints.real, (), ())

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise ValueError(
            "Flat() is improper, so nothing can be simulated from it. "
            "Use a wide proper prior, such as Normal(0, 100)."
        )


def Uniform(low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> dist.Distribution:
    """Return the uniform prior on [low, high].

    Parameters
    ----------
    low, high
        The finite ends: numbers, or arrays that broadcast to the parameters.

    Returns
    -------
    numpyro.distributions.Distribution
        The prior.

    References
    ----------
    - Ramachandran & Amir (2007). Bayesian inverse reinforcement learning. IJCAI.

    Examples
    --------
    >>> float(Uniform(-1, 3).mean)
    1.0
    """
    return by_label(lambda *ends: dist.Uniform(*_interval(*ends)), low, high)


class Beta(dist.TransformedDistribution):
    """The Beta prior, stretched to [low, high].

    Shapes below 1 put mass at the two ends, for rewards that are mostly low or high
    (Ramachandran & Amir, 2007).

    Parameters
    ----------
    a, b
        The positive shapes. The mean lies a/(a + b) of the way from `low` to `high`.
    low, high
        The finite ends: numbers, or arrays that broadcast to the parameters.

    References
    ----------
    - Ramachandran & Amir (2007). Bayesian inverse reinforcement learning. IJCAI.

    Examples
    --------
    >>> prior = Beta(2, 2, low=-1, high=1)
    >>> round(float(np.exp(prior.log_prob(0.0))), 2)
    0.75
    """

    def __init__(self, a: Any, b: Any, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        if any(map(axes_of, settings := (a, b, low, high))):
            self.matched = partial(_rebuilt, Beta, [kept(own) for own in settings])
            a, b = np.asarray(a), np.asarray(b)
        low, high = _interval(low, high)
        shape = np.broadcast_shapes(*map(np.shape, (a, b, low, high)))
        stretch = dist.transforms.AffineTransform(low, high - low, constraints.unit_interval)
        super().__init__(dist.Beta(a, b).expand(shape), stretch)

    @property
    def stretched_beta(self) -> Any:
        """The Beta distribution on [0, 1] that this one stretches."""
        return core_of(self.base_dist)


def Discount(mean: float = 0.9) -> dist.Distribution:
    """Return a prior for an MDP's discount: Beta with this mean, and no density at 1.

    Parameters
    ----------
    mean
        Strictly between 0 and 1.

    Returns
    -------
    numpyro.distributions.Distribution
        Beta(2·mean/(1 − mean), 2).

    References
    ----------
    - The manual, "Priors".

    Examples
    --------
    >>> round(float(Discount(0.8).mean), 3)
    0.8
    """
    return dist.Beta(2 * proportion("mean", mean) / (1 - mean), 2.0)


def by_label[P: Prior](build: Callable[..., P], *settings: Any) -> P:
    """Build a prior which a model builds again, if its settings have labels, in its own order."""
    prior = build(*(np.asarray(own) if axes_of(own) else own for own in settings))
    if any(map(axes_of, settings)):
        vars(prior)["matched"] = partial(_rebuilt, build, [kept(own) for own in settings])
    return prior


def _rebuilt(build: Callable[..., Prior], settings: list[Any], labels: dict[str, Labels]) -> Prior:
    return build(*(broadcast_aligned("the prior", own, labels) for own in settings))


def proportion(name: str, value: float) -> float:
    """Return a number that must lie strictly between 0 and 1."""
    if not known_number(name, value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {value}.")
    return float(value)


def _interval(low: Any, high: Any) -> tuple[Any, Any]:
    low, high = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    if not np.all(np.isfinite(high - low) & (low < high)):
        raise ValueError(f"low must be below high, and both finite; got low={low}, high={high}.")
    return (low.item(), high.item()) if low.ndim == high.ndim == 0 else (low, high)
