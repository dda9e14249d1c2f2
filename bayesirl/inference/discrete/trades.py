"""Metropolis steps in which two of a mixture's known components trade shares."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import log_expit

from bayesirl.core.compiler import compiled
from bayesirl.inference.discrete.picking import pick
from bayesirl.inference.target import Vector

TRADES, RESCALINGS = 150, 12  # in one call
NUDGE_EVERY = 3  # of the trades
LARGEST_CHANGE = 18.0  # of one term's log, either way; beyond it rounding would matter


def trade_shares(
    log_shares: Vector, odds: Vector, repeats: Any, weight: float, rng: np.random.Generator
) -> Vector:
    """Move `log_shares`, whose prior is Dirichlet(`weight`), given ``[component, term]`` odds."""
    luck, count = rng.random((4, TRADES)), len(log_shares)
    # Half of the proposals are like the prior, under which one of the two takes nearly all.
    anew = np.where(luck[3] < 0.5, rng.laplace(0, 1 / weight, TRADES), rng.logistic(0, 2, TRADES))
    noise = (
        *luck[:3],
        rng.integers(count, size=TRADES),
        anew,
        _nudges(TRADES, rng),
        np.arange(TRADES) % NUDGE_EVERY == 0,
    )
    return _trade(log_shares, odds, repeats, weight, noise)


def rescale_share(
    log_shares: Vector, odds: Vector, repeats: Any, weight: float, rng: np.random.Generator
) -> Vector:
    """Move one component's share against all the others, which keep their proportions."""
    if len(log_shares) < 2:
        return log_shares
    one = np.argmax(log_shares + rng.gumbel(size=len(log_shares)))
    rest = np.where(np.arange(len(log_shares)) == one, -np.inf, log_shares)
    rest -= (total := np.logaddexp.reduce(rest))
    both = np.stack([odds[one], np.exp(rest) @ odds])
    # The extra power is the chance of having picked this component.
    powers = np.array([weight + 1, weight * (len(log_shares) - 1)])

    def density(split: float) -> float:
        pair = log_expit([split, -split])
        with np.errstate(divide="ignore"):
            return repeats @ np.log(np.exp(pair) @ both) + powers @ pair

    here = density(split := log_shares[one] - total)
    for nudge in _nudges(RESCALINGS, rng):
        if (there := density(split + nudge)) > here - rng.exponential():
            split, here = split + nudge, there
    rest += log_expit(-split)
    rest[one] = log_expit(split)
    return rest


def _nudges(count: int, rng: np.random.Generator) -> Vector:
    return rng.normal(size=count) * np.exp(rng.uniform(-3, 0.7, count))


@compiled
def _trade(log_shares: Array, odds: Array, repeats: Array, weight: Array, noise: Any) -> Array:
    def log_offer(split: Array) -> Array:
        middling = jax.scipy.stats.logistic.logpdf(split, scale=2)
        return jnp.logaddexp(jnp.log(weight / 2) - weight * jnp.abs(split), middling)

    def trade(state: tuple[Array, Array, Array], own: Any) -> Any:
        """Pick one by its share, and either nudge another such or split anew with any other."""
        (log_shares, shares, mixed), (first, second, luck, anyone, anew, nudge, local) = state, own
        one, other = pick(shares, first), pick(shares, second)
        pair = jnp.stack([one, jnp.where(local, other, anyone)])
        before = log_shares[pair]
        split = jnp.where(local, before[0] - before[1] + nudge, anew)
        after = jnp.logaddexp(*before) + jax.nn.log_sigmoid(jnp.stack([split, -split]))
        moved = mixed + sum((jnp.exp(after[n]) - shares[pair[n]]) * odds[pair[n]] for n in (0, 1))
        change = jnp.log(moved / mixed)
        # The chance of picking the pair goes with the product of its shares, or with their sum.
        rise = repeats @ change + (weight + local) * (after - before).sum()
        rise += jnp.where(local, 0, log_offer(before[0] - before[1]) - log_offer(split))
        taken = (pair[0] != pair[1]) & (jnp.abs(change).max() < LARGEST_CHANGE)
        taken &= rise > jnp.log(luck)
        after = jnp.where(taken, after, before)

        def put(old: Array, new: Array) -> Array:  # a scatter would split the loop's one kernel
            return jnp.where(index == one, new[0], jnp.where(index == pair[1], new[1], old))

        return (
            put(log_shares, after),
            put(shares, jnp.exp(after)),
            jnp.where(taken, moved, mixed),
        ), None

    index, shares = jnp.arange(len(log_shares)), jnp.exp(log_shares)
    return jax.lax.scan(trade, (log_shares, shares, shares @ odds), noise)[0][0]
