"""Rewards on moves, sampled by way of their means over next states.

Under a normal prior the means are normal, and what is left of each move's reward is independent
of them. If the evidence sees only the means, that remainder keeps its prior, and is drawn exactly.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro.ops.provenance import eval_provenance
from scipy import sparse

from bayesirl.core.model import Model
from bayesirl.core.protocols import Linear, OnMoves
from bayesirl.core.scene import Planner
from bayesirl.core.sites import TRACING, core_of
from bayesirl.inference.target import Target, Vector
from bayesirl.rewards.tables import StateActionReward
from bayesirl.worlds.transitions import SITE


@dataclass(frozen=True)
class MoveRewards:
    """A model of rewards on moves, as one of a reward for each state and action."""

    averaged: Target
    average: sparse.csr_array  # [state and action, move]
    #: The location and scale of each prior.
    of_moves: tuple[Vector, Vector]
    of_means: tuple[Vector, Vector]

    @classmethod
    def of(cls, target: Target) -> MoveRewards | None:
        """Return the simpler model, if its posterior is the marginal of this one's."""
        model: Any = target.model
        if not model or model.stacked or model.mdp is None or SITE in model.mdp.unknowns():
            return None
        form, prior = model.form, core_of(model.form.prior)
        if not (isinstance(form, OnMoves) and isinstance(form, Linear)):
            return None
        if type(prior) is not dist.Normal or model.form.pins is not None:
            return None
        shape = model.mdp.available.shape
        average = form.pull_back(sparse.eye_array(model.mdp.available.size, format="csr"))
        if (average != 0).sum(axis=0).max() > 1 or _sees_parameters(target, model):
            return None
        loc, scale = (
            np.broadcast_to(x, average.shape[1]).astype(float) for x in (prior.loc, prior.scale)
        )
        mean, spread = average @ loc, np.sqrt(average**2 @ scale**2)
        paid = model.mdp.available & ~model.mdp.terminal[:, None]
        if not spread[paid.ravel()].all():
            return None
        spread[spread == 0] = spread.max()  # of entries without moves, which nothing reads
        table = StateActionReward(dist.Normal(mean.reshape(shape), spread.reshape(shape)))
        return cls(Target(model.with_form(table)), average, (loc, scale), (mean, spread))

    def complete(
        self, points: Vector, log_density: Vector, normal: Vector
    ) -> tuple[Vector, Vector]:
        """Turn rows of the simpler model's points, and their densities, into the whole model's.

        A draw of the prior is moved onto the given means, by Matheron's rule.
        """
        means, others = np.split(points, [self.average.shape[0]], axis=1)
        loc, scale = self.of_moves
        moves = loc + scale * normal[:, : len(loc)]
        shortfall = (means - moves @ self.average.T) / self.of_means[1] ** 2
        moves += scale**2 * (shortfall @ self.average)
        change = _log_normal(moves, *self.of_moves) - _log_normal(means, *self.of_means)
        return np.hstack([moves, others]), log_density + change


def _log_normal(rows: Vector, loc: Vector, scale: Vector) -> Vector:
    white = (rows - loc) / scale
    return -(white**2).sum(axis=1) / 2 - np.log(scale * np.sqrt(2 * np.pi)).sum()


def _sees_parameters(target: Target, model: Model) -> bool:
    """Whether any evidence reads more of the reward than its table."""

    def terms(parameters: Array, reward: Array, drawn: dict[str, Array]) -> list[Array]:
        return [
            piece.log_terms(
                replace(model.scene(name, drawn, Planner(), (reward, parameters)), reward=reward)
            )
            for name, piece in model.evidence.items()
        ]

    zeros = {name: np.zeros(own.shape, own.dtype) for name, own in target.shapes.sites.items()}
    with TRACING, jax.enable_x64(True):
        needs = eval_provenance(
            terms,
            parameters=zeros[model.form.site],
            reward=zeros["reward"],
            drawn={name: zeros[name] for name in model.priors},
        )
    return any("parameters" in own for own in needs)
