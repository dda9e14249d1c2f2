"""Picking an index by its weight in compiled code, from a uniform number drawn beforehand."""

from math import isqrt

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def pick(weights: Float[Array, " index"], luck: Float[Array, ""]) -> Array:
    """Search the sums of blocks and then one block, which is far cheaper than a cumulative sum."""
    width = isqrt(len(weights) - 1) + 1
    blocks = jnp.pad(weights, (0, -len(weights) % width)).reshape(-1, width)
    sums = blocks.sum(axis=1)
    block, left = _search(sums, luck * sums.sum())
    return jnp.minimum(block * width + _search(blocks[block], left)[0], len(weights) - 1)


def _search(weights: Array, left: Array) -> tuple[Array, Array]:
    return jax.lax.while_loop(
        lambda at: (at[0] < len(weights) - 1) & (weights[at[0]] <= at[1]),
        lambda at: (at[0] + 1, at[1] - weights[at[0]]),
        (jnp.int32(0), left),
    )
