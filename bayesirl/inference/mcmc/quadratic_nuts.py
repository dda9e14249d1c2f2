"""Surrogate NUTS whose stand-in is a quadratic in the reward table, and so plans nothing.

It suits a network or a Gaussian process, whose trajectories are long although the table that they
make hardly moves. It serves any evidence and any finite world, horizons included.
"""

import threading
from typing import Any

import numpy as np

from bayesirl.core.program import Program
from bayesirl.core.protocols import OnMoves
from bayesirl.core.registry import register
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.mcmc.nuts import Nuts, Tuning
from bayesirl.inference.mcmc.segment import History
from bayesirl.inference.mcmc.surrogate_nuts import FEWEST_STATES, SurrogateNuts
from bayesirl.inference.modes import rough_optimum
from bayesirl.inference.quadratic import Quadratic
from bayesirl.inference.starts import feasible, hyperparameters, initial_points
from bayesirl.inference.target import Target, Vector
from bayesirl.worlds.mdp import is_finite

MOST_ENTRIES = 1500  # of the table
FEWEST_UNKNOWNS = 30  # below which the independence sampler should be tried first
LARGEST_ERROR = 0.8  # the spread of the stand-in's error, in nats
_PREPARING = threading.Lock()


@register("quadratic_nuts")
class QuadraticNuts(SurrogateNuts):
    """The fast path for a reward that is not linear in its unknowns."""

    method = "quadratic_nuts"
    priority = 27
    _rough: Target | None = None

    @classmethod
    def objection(cls, target: Target) -> str | None:
        model = target.model
        if not model or model.stacked or model.priors or isinstance(model.form, OnMoves):
            return "It needs one reward table, and no other unknowns."
        if not is_finite(model.mdp) or not 0 < target.shapes.sites["reward"].size <= MOST_ENTRIES:
            return f"It needs an MDP, and a table of at most {MOST_ENTRIES} rewards."
        return target.lacks_gradient() or target.has_constraints() or target.forbids

    @classmethod
    def suits(cls, target: Target) -> bool:
        nonlinear = len(target.blocks) > 1 and target.size > FEWEST_UNKNOWNS
        if not nonlinear or cls.objection(target) or hyperparameters(target).any():
            return False
        return target.model.mdp.n_states >= FEWEST_STATES  # type: ignore[union-attr]

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[Any], Tuning]:
        near = rough_optimum(self.target, feasible(self.target, rng)).x
        table = self.target.evaluate(near).sites["reward"]
        states, tuning = self.started(initial_points(self._around(table), chains, rng))
        tuning = tuning._replace(planning=table)
        pairs = self._renewed(states, tuning)
        if not np.std([a.log_density - b.log_density for a, b in pairs]) < 3 * LARGEST_ERROR:
            raise UnsuitableError
        return pairs, tuning

    def steering(self, planning: Vector) -> tuple[Program, tuple[Any, ...]]:
        return self._around(planning).program, ({},)

    def retune(
        self, states: list[Any], tuning: Tuning, history: History, *, last: bool
    ) -> tuple[list[Any], Tuning]:
        later = history["_change"][:, history["_change"].shape[1] // 2 :]
        if np.median(np.abs(later)) > LARGEST_ERROR:
            raise UnsuitableError
        moved, tuning = Nuts.retune(self, [own for own, _ in states], tuning, history, last=last)
        return [(new, old[1]) for new, old in zip(moved, states, strict=True)], tuning

    def _around(self, table: Vector) -> Target:
        """Return the stand-in's target. An executor's worker makes its own, once."""
        with _PREPARING:
            if self._rough is None:
                model: Any = self.target.model
                self._rough = Target(model.with_data({"quadratic": Quadratic(model, table)}))
            return self._rough
