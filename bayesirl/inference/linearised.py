"""A model's plans, linearised where the posterior is."""

import threading
from typing import Any

import numpy as np
from jaxtyping import Array
from scipy import sparse

from bayesirl.core.program import Program, call
from bayesirl.core.scene import Planner, from_values
from bayesirl.inference.target import Target, Values, Vector
from bayesirl.planning import Problem, Solution
from bayesirl.planning.chord import Chord
from bayesirl.planning.sparse_inverse import SparseInverse

MOST_ENTRIES = 2**24  # of all the inverses
_LOCK = threading.Lock()


class Linearised:
    """Makes a `Chord` for each plan of a model, if all of them are `suited` to one."""

    def __init__(self, target: Target) -> None:
        small = 0 < sum(v.size * v.shape[-1] for v in target.cold.values()) <= MOST_ENTRIES
        self._systems = _traced(target, dense=True) if small else None
        self.target, self.suited = target, self._systems is not None
        self._latest: tuple[bytes, dict[str, Chord]] = b"", {}

    def around(self, points: Vector) -> dict[str, Chord]:
        """Return the chords of the mean values and the mean policy at some points."""
        with _LOCK:
            if self._latest[0] != points.tobytes():
                self._latest = points.tobytes(), self._chords(points)
            return self._latest[1]

    def _chords(self, points: Vector) -> dict[str, Chord]:
        values: Any = dict.fromkeys(self.target.cold, 0)
        systems, found = values.copy(), self.target.cold
        for x in points:
            found = call(self.target.program, x, found).values
            for key, system in call(self._systems, x, found).items():
                values[key] += found[key] / len(points)
                systems[key] += system / len(points)
        inverses: Any = {key: np.linalg.inv(own).astype(np.float32) for key, own in systems.items()}
        return {key: Chord(v, inverses[key]) for key, v in values.items()}


def sparse_chords(target: Target, centre: Vector, values: Values) -> dict[str, Chord]:
    """Return a chord with a sparse inverse for each plan, or none unless all suit one."""
    if not values or any(v.ndim > 1 for v in values.values()):
        return {}
    if (program := _traced(target, dense=False)) is None:
        return {}
    systems = {}
    for key, (weights, *at) in call(program, centre, values).items():
        identity = sparse.eye_array(len(values[key]))
        systems[key] = sparse.csr_array(identity - sparse.coo_array((weights, at), identity.shape))
    if not all(map(SparseInverse.suits, systems.values())):
        return {}
    return {key: Chord(values[key], SparseInverse(own)) for key, own in systems.items()}


def _traced(target: Target, *, dense: bool) -> Program | None:
    """Trace each plan's linear system at a point and its values, if all suit a chord."""
    suits, system = list[bool](), Chord.system if dense else Chord.transitions

    def linearise(problem: Problem, v: Array) -> tuple[Solution, Any]:
        suits.append(Chord.suits(problem, dense=dense))
        if not suits[-1]:
            return from_values(problem, v)
        q = problem.update(problem.dynamics.moves.ahead(v))[0]
        return Solution(q, v, np.True_), system(problem, v)  # type: ignore[arg-type]

    def run(x: Array, values: Values) -> Any:
        return target.run(x, Planner(values, method=linearise)).values

    program = Program.trace(run, np.zeros(target.size), target.cold)
    return program if suits and all(suits) else None
