"""Priors on rewards.

A prior is any NumPyro distribution that broadcasts to the table, or a function ``prior(shape)``
that calls `numpyro.sample` and returns the array. Those here are ordinary distributions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Laplace, Normal, constraints

__all__ = ["Beta", "Flat", "Gaussian", "Laplace", "Prior", "Uniform"]

Prior = dist.Distribution | Callable[[tuple[int, ...]], Array]

Gaussian = Normal


class Flat(dist.ImproperUniform):
    """The improper flat prior, under which MAP is maximum likelihood.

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

    Examples
    --------
    >>> float(Uniform(-1, 3).mean)
    1.0
    """
    return dist.Uniform(*_interval(low, high))


class Beta(dist.TransformedDistribution):
    """The Beta prior, stretched to [low, high].

    Shapes below 1 put mass at the two ends, for rewards that are mostly low or high
    (Ramachandran & Amir, 2007).

    Examples
    --------
    >>> prior = Beta(2, 2, low=-1, high=1)
    >>> round(float(np.exp(prior.log_prob(0.0))), 2)
    0.75
    """

    def __init__(self, a: Any, b: Any, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        low, high = _interval(low, high)
        shape = np.broadcast_shapes(*map(np.shape, (a, b, low, high)))
        stretch = dist.transforms.AffineTransform(low, high - low, constraints.unit_interval)
        super().__init__(dist.Beta(a, b).expand(shape), stretch)


def _interval(low: Any, high: Any) -> tuple[Any, Any]:
    low, high = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    if not np.all(np.isfinite(high - low) & (low < high)):
        raise ValueError(f"low must be below high, and both finite; got low={low}, high={high}.")
    return (low.item(), high.item()) if low.ndim == high.ndim == 0 else (low, high)
