"""Priors under which most entries are near 0. Each is a normal with unknown scales."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from bayesirl.core.checks import known_number
from bayesirl.core.reward import Prior
from bayesirl.priors.simple import proportion


def Horseshoe(scale: float = 0.1) -> Prior:
    """Return Carvalho, Polson & Scott's (2010) prior: most entries near 0, and a few large.

    Each entry is Normal(0, global_scale · local_scale), with HalfCauchy(`scale`) and HalfCauchy(1)
    priors on those. Its density is unbounded at 0, so MAP refuses it: sample instead.

    Parameters
    ----------
    scale
        The prior median of ``global_scale``. Smaller values favour sparser rewards.

    Returns
    -------
    callable
        The prior, as a function of the parameters' shape.

    References
    ----------
    - Carvalho, Polson & Scott (2010). The horseshoe estimator for sparse signals. Biometrika 97.

    Examples
    --------
    >>> prior = Horseshoe(0.1)
    """
    scale = known_number("scale", scale)

    def horseshoe(shape: tuple[int, ...]) -> Array:
        overall = numpyro.sample("global_scale", dist.HalfCauchy(scale))
        # Normal × HalfCauchy is Cauchy × HalfNormal. Written so, and with the Cauchy as a sinh, the
        # data tie a large entry's coordinates along a line, not the curve on which NUTS diverges.
        signed = numpyro.sample("asinh_scale", dist.SoftLaplace(0, 1).expand(shape).to_event())
        size = numpyro.sample("half_normal", dist.HalfNormal().expand(shape).to_event())
        numpyro.deterministic("local_scale", jnp.abs(jnp.sinh(signed)))
        return overall * jnp.sinh(signed) * size

    # The product hides the unbounded density from MAP.
    vars(horseshoe).update(unbounded_in="local_scale", auxiliary=("asinh_scale", "half_normal"))
    vars(horseshoe)["scales"] = _HalfCauchyScales(scale)
    return horseshoe


def SpikeAndSlab(share: float = 0.1, slab: float = 1.0, spike: float = 0.05) -> dist.Distribution:
    """Return a prior for sparse goals: a `share` of entries are Normal(0, `slab`).

    The others are Normal(0, `spike`). Which are which is summed out, so gradients exist.

    Parameters
    ----------
    share
        The probability that an entry is in the slab, strictly between 0 and 1.
    slab, spike
        The standard deviations of the wide and the narrow component.

    Returns
    -------
    numpyro.distributions.Distribution
        The mixture of the two normal distributions.

    References
    ----------
    - George & McCulloch (1993). Variable selection via Gibbs sampling. Journal of the American
      Statistical Association 88.

    Examples
    --------
    >>> round(float(SpikeAndSlab(0.5, 2, 1).variance), 1)
    2.5
    """
    chances = np.array([1 - proportion("share", share), share])
    scales = np.array([known_number("spike", spike), known_number("slab", slab)])
    prior = dist.MixtureSameFamily(dist.CategoricalLogits(np.log(chances)), dist.Normal(0, scales))
    vars(prior)["scales"] = _TwoScales(np.log(scales), np.log(chances))
    return prior


class _HalfCauchyScales(NamedTuple):
    """The horseshoe's `Scales`."""

    median: Any  # of the global scale

    def start(self) -> tuple[float, float]:
        return 0.0, 0.0

    def log_local(self, local: Array) -> Array:
        return -jnp.logaddexp(local, -local)

    def log_global(self, overall: Array) -> Array:
        return self.log_local(overall - jnp.log(self.median))

    def propose(self, local: Array, normal: Array) -> Array:
        return local + 2.5 * normal

    def coordinates(self, entries: Array, local: Array, overall: Array) -> Array:
        signed = jnp.sign(entries) * jnp.arcsinh(jnp.exp(local))
        return jnp.hstack([overall, signed, jnp.log(jnp.abs(entries)) - local - overall])


class _TwoScales(NamedTuple):
    """The `Scales` of a spike and a slab."""

    options: Any  # the logarithms of their scales
    log_chances: Any
    log_global: None = None

    def start(self) -> tuple[float, float]:
        return self.options.max(), 0.0

    def log_local(self, local: Array) -> Array:
        return jnp.where(local == self.options[0], self.log_chances[0], self.log_chances[1])

    def propose(self, local: Array, normal: Array) -> Array:
        return jnp.where(local == self.options[0], self.options[1], self.options[0])

    def coordinates(self, entries: Array, local: Array, overall: Array) -> Array:
        return entries
