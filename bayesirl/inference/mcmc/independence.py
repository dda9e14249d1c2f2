"""The independence sampler (Tierney, 1994), for a posterior that is close to a Gaussian.

Proposals come from that Gaussian and are accepted by the exact density. They do not depend on the
chain, so they are evaluated in batches, with no gradient. The chain mixes fast just if no proposal
has a large importance weight, and that is measured throughout.
"""

import math
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from bayesirl.core.protocols import Clustered
from bayesirl.core.registry import register
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.marginals import main_size
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.proposal import TAIL_SHARES, Proposal, efficiency
from bayesirl.inference.mcmc.segment import BUFFER, History, Segment
from bayesirl.inference.nearby import Nearby
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.starts import initial_points
from bayesirl.inference.target import Target, Vector

MOST_COORDINATES = 200
TRIAL = 64  # proposals, by which to judge before anything is compiled for this sampler
LEAST_EFFICIENCY = 0.35  # the effective share of the importance weights
LARGEST_WEIGHT = 16.0  # times their mean, in a run of default length
# Standard deviations, and the nats by which the density must fall that far out. A Gaussian falls by
# 18, a logistic by 7 and a Student t with 3 degrees of freedom by 5.
FAR, LEAST_FALL = 6.0, 6.0
_PREPARING = threading.Lock()


class _State(NamedTuple):
    point: Vector
    log_density: Any
    log_weight: Any
    terms: dict[str, Any]


class _Tuning(NamedTuple):
    mode: Vector
    proposal: Proposal
    log_mean_weight: Any


@register("independence")
class Independence(Kernel):
    """The fast path for few unknowns that the data pin down."""

    method = "independence"
    warmup = 192
    pauses = (1 / 3, 1.0)
    priority = 25
    provisional = True

    @classmethod
    def objection(cls, target: Target) -> str | None:
        if isinstance(target.latent, Clustered) or any(b.kind == "discrete" for b in target.blocks):
            return "It needs continuous unknowns, and no mixture."
        if not main_size(target) == target.size <= MOST_COORDINATES:
            return f"It needs at most {MOST_COORDINATES} unknowns, and no uncertain counts."
        return target.has_constraints()

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._nearby: Nearby | None = None

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[_State], _Tuning]:
        start = initial_points(self.target, chains, rng)
        if start.centre is None or start.modes is not None or start.marginals:
            raise UnsuitableError  # a posterior that needs jumps is left to NUTS
        axis = start.centre if start.cone else None
        proposal = Proposal(start.centre, start.root, TAIL_SHARES[2], axis)
        white = proposal.white(rng.normal(size=(TRIAL, self.target.size)), rng.random((TRIAL, 2)))
        points = proposal.place(white)[0]
        weights = np.array([self.target(x)[0] for x in points]) - proposal.log_density(points)
        if efficiency(weights) < LEAST_EFFICIENCY / 2 or self._has_long_tail(proposal):
            raise UnsuitableError
        self._nearby = Nearby(self.target, start.centre, BUFFER, self.recorded_terms)
        self.batch = BUFFER if self._nearby.together else 1
        tuning = _Tuning(start.centre, proposal, logsumexp(weights, b=1 / TRIAL))
        states = []
        for x in start.points:
            found = self.target.evaluate(x)
            terms = {name: found.terms[name] for name in self.recorded_terms}
            states.append(_State(x, found.log_density, 0, terms))
        return _weighed(states, tuning), tuning

    def advance(
        self, state: _State, tuning: _Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        with _PREPARING:  # an executor's worker has not begun the run
            if self._nearby is None:
                self._nearby = Nearby(self.target, tuning.mode, BUFFER, state.terms)
        proposal, count = tuning.proposal, segment.length
        normal, uniform = segment.noise(self.target.size, 3)
        white = proposal.white(normal, uniform)
        points, log_jacobian = proposal.place(white)
        found = self._nearby(
            points, segment.first, count, self.placed(self._nearby.program, device)
        )
        density = np.where(np.isfinite(found.log_density), found.log_density, -np.inf)
        weights = (
            density + (log_jacobian - proposal.log_white(white))[:count] - tuning.log_mean_weight
        )

        offered = _State(points[:count], density, weights, found.terms)
        rows = jax.tree.map(lambda old, new: np.concatenate([[old], new]), state, offered)
        held, acceptance = _metropolis(rows.log_weight, uniform[:count, 2])
        chain = jax.tree.map(lambda own: own[held], rows)
        history = {
            "point": chain.point,
            "lp": chain.log_density,
            "acceptance_rate": acceptance,
            "log_weight": chain.log_weight,
            "diverging": np.zeros(count, bool),
            "unsolved": ~found.solved,
            "terms": chain.terms,
            "_proposed": offered.point,
            "_weight": weights,
        }
        return self.with_units((jax.tree.map(lambda own: own[-1], chain), history), segment)

    def retune(
        self, states: list[_State], tuning: _Tuning, history: History, *, last: bool
    ) -> tuple[list[_State], _Tuning]:
        points, weights = np.concatenate(history["_proposed"]), history["_weight"].ravel()
        if len(weights) < TRIAL:
            return states, tuning
        if efficiency(weights) < LEAST_EFFICIENCY / (1 if last else 2):
            raise UnsuitableError
        mean = tuning.log_mean_weight + logsumexp(weights, b=1 / len(weights))
        tuning = _Tuning(tuning.mode, tuning.proposal.refitted(points, weights), mean)
        return _weighed(states, tuning), tuning

    def restart(self, states: list[_State], tuning: _Tuning, stats: History) -> None:
        """Give up on a large weight, since there may be more mass where no proposal has been."""
        length = max(stats["log_weight"].size / (Kernel.chains * Kernel.draws), 1)
        if stats["log_weight"].max() > np.log(LARGEST_WEIGHT * length):
            raise UnsuitableError

    def longest(self, outcome: Outcome) -> float:
        return 4

    def _has_long_tail(self, proposal: Proposal) -> bool:
        """Look far along each principal axis, and each coordinate's, where proposals rarely go."""
        root = proposal.root
        by_coordinate = root / np.linalg.norm(root, axis=1, keepdims=True)
        steps = FAR * np.vstack([np.linalg.svd(root)[2], by_coordinate])
        floor = self.target(proposal.centre)[0] - LEAST_FALL
        points, log_jacobian = proposal.place(np.vstack([0 * steps[:1], steps, -steps]))
        floors = floor + log_jacobian[0] - log_jacobian[1:]
        return any(self.target(x)[0] > low for x, low in zip(points[1:], floors, strict=True))


def _weighed(states: list[_State], tuning: _Tuning) -> list[_State]:
    offered = tuning.proposal.log_density(np.array([state.point for state in states]))
    weights = [state.log_density for state in states] - offered - tuning.log_mean_weight
    return [state._replace(log_weight=own) for state, own in zip(states, weights, strict=True)]


def _metropolis(log_weights: Vector, uniform: Vector) -> tuple[Any, Vector]:
    """Run a chain from row 0 past the others. Return the row that it holds at each transition."""
    held, acceptance, now = np.zeros(len(uniform), int), np.zeros(len(uniform)), 0
    for n, chance in enumerate(uniform):
        acceptance[n] = math.exp(min(log_weights[n + 1] - log_weights[now], 0))
        held[n] = now = n + 1 if chance < acceptance[n] else now
    return held, acceptance
