"""Priors on rewards.

A prior is any NumPyro distribution that broadcasts to the table, or a function ``prior(shape)``
that calls `numpyro.sample` and returns the array.
"""

from numpyro.distributions import Laplace
from numpyro.distributions import Normal as Gaussian

from bayesirl.core.reward import Prior
from bayesirl.priors.constrained import Monotone, Signed, Simplex, UnitBall, UnitSphere
from bayesirl.priors.gaussian_process import GaussianProcess
from bayesirl.priors.simple import Beta, Discount, Flat, Uniform
from bayesirl.priors.sparse import Horseshoe, SpikeAndSlab
from bayesirl.priors.structured import Smooth, Unitless

__all__ = [
    "Beta",
    "Discount",
    "Flat",
    "Gaussian",
    "GaussianProcess",
    "Horseshoe",
    "Laplace",
    "Monotone",
    "Prior",
    "Signed",
    "Simplex",
    "Smooth",
    "SpikeAndSlab",
    "Uniform",
    "UnitBall",
    "UnitSphere",
    "Unitless",
]
