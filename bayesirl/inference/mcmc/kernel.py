"""What a Markov chain sampler provides."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesirl.core.program import Program
from bayesirl.inference.backend import Backend
from bayesirl.inference.mcmc.chains import run_chains
from bayesirl.inference.mcmc.segment import BUFFER, History, Segment, one_chain
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.pointwise import unit_count
from bayesirl.inference.size import MOST_ENTRIES
from bayesirl.inference.target import Target
from bayesirl.results.replay import by_unit

UNITS = "log_likelihood:"  # begins the name of each evidence's record
COSTLY = 300_000  # numbers that a transition reads


class Kernel(Backend):
    """Moves chains. A chain's state is NumPy, so it can go to any thread or machine."""

    method: str
    chains, warmup, draws = 4, 400, 1000  # by default; a run sets its own
    #: Lengthens the segments, where transitions vary so much in cost that threads would idle.
    segment_factor = 1
    #: Transitions that cost no more together than one does. Segments are multiples of it.
    batch = 1
    #: Where warm-up pauses to call `retune`, as shares of its length.
    pauses: tuple[float, ...] = (0.05, 0.12, 0.25, 0.45, 0.8, 1.0)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.notes: list[str] = []
        self.problems: list[str] = []
        self._placed: dict[tuple[int, int], Program] = {}

    run = run_chains

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": {}}

    @abstractmethod
    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[Any], Any]:
        """Return each chain's state, and the tuning that they share."""

    @abstractmethod
    def advance(
        self, state: Any, tuning: Any, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        """Make at most `BUFFER` transitions."""

    @abstractmethod
    def retune(
        self, states: list[Any], tuning: Any, history: History, *, last: bool
    ) -> tuple[list[Any], Any]:
        """Learn from the transitions since the previous pause."""

    def outcome(self, points: NDArray[Any], stats: History) -> Outcome:
        """Hand back a run's draws."""
        units = {k.removeprefix(UNITS): stats.pop(k) for k in [*stats] if k.startswith(UNITS)}
        return Outcome(self.method, self.target, points, stats, pointwise=units or None)

    @cached_property
    def recorded_terms(self) -> dict[str, Any]:
        """Zeros for each evidence's terms, if they are few enough to keep with each draw."""
        terms = self.target.shapes.terms
        small = self.chains * self.draws * unit_count(self.target) <= MOST_ENTRIES
        small &= BUFFER * sum(own.size for own in terms.values()) <= MOST_ENTRIES
        return {name: np.zeros(own.shape) for name, own in terms.items() if small}

    def with_units(self, result: tuple[Any, Any], segment: Segment) -> tuple[Any, History]:
        """Like `one_chain`, adding the rows of "terms" up to the units that `outcome` keeps."""
        state, rows = result
        terms = {name: own[: segment.length] for name, own in rows.pop("terms").items()}
        if segment.tuning_since < 0:
            rows |= {UNITS + k: own for k, own in by_unit(self.target.model, terms).items()}
        return one_chain((state, rows), segment)

    def evaluations(self, stats: History) -> float:
        """Return how often a transition evaluates the model, on average."""
        return 1.0

    def costly(self, stats: History) -> bool:
        """Whether draws take so much work that a run should stop as soon as it has converged."""
        return self.target.work * min(self.evaluations(stats), 8) > COSTLY

    def longest(self, outcome: Outcome) -> float:
        """Return how many times its first length a run may extend itself to."""
        return 64

    def restart(self, states: list[Any], tuning: Any, stats: History) -> tuple[Any, Any] | None:
        """Return safer states and tuning to start over from, if the draws so far show a fault."""
        if not np.any(stats.get("diverging", False)):
            return None
        return [state._replace(step_size=0.6 * state.step_size) for state in states], tuning

    def placed(self, program: Program, device: Any) -> Program:
        key = (id(program), device.id)
        if key not in self._placed:
            self._placed[key] = program.on(device)
        return self._placed[key]
