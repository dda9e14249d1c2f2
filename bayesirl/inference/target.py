"""A model as backends see it: a log density over one flat vector."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from numpyro import handlers

from bayesirl.core.compiler import compiled
from bayesirl.core.latent import is_scoped
from bayesirl.core.model import Model
from bayesirl.core.program import Program, call
from bayesirl.core.protocols import HasSurrogate, Truncating
from bayesirl.core.resources import cores
from bayesirl.core.scene import Planner
from bayesirl.core.sites import (
    Site,
    Supply,
    is_latent,
    log_probability,
    observed_log_probabilities,
    survey,
)
from bayesirl.core.unknowns import is_noise
from bayesirl.inference.coordinates import Block, Space
from bayesirl.inference.progress import BAR

type Vector = NDArray[np.float64]
# Each planning problem's state values, from which the next solve starts.
type Values = dict[str, Any]

LOG_PRIOR = "log_prior:"  # begins the name of a site's own log density, without any Jacobian
BATCH_BYTES = 2**24


class Evaluation(NamedTuple):
    """Everything that one run of a model gives. Compiled code drops the parts it does not use."""

    log_prior: Any  # of the sample sites
    log_likelihood: Any  # all else: the evidence, and any factors in a prior
    gradient: Any
    values: Values
    solved: Any  # whether every planning problem had a solution
    sites: dict[str, Any]
    terms: dict[str, Any]  # each evidence's log probabilities
    log_moves: Any  # the part of the likelihood that is of observed moves, whatever the reward

    @property
    def log_density(self) -> Any:
        return self.log_prior + self.log_likelihood


class Target:
    """A `Model`, or a NumPyro function of no arguments, as a log density over one flat vector.

    Parameters
    ----------
    function
        The model.
    space
        The coordinates. The default ones are unconstrained, and the density has their Jacobian.
    """

    def __init__(self, function: Callable[[], Any], space: Space = "free") -> None:
        self.function, self.space = function, space
        self.model = function if isinstance(function, Model) else None
        planner = Planner()
        with jax.enable_x64(True):
            self.blocks = survey(lambda: self._declare(planner), self._lay_out)
        self.size = self.blocks[-1].span.stop
        self.cold = {name: np.zeros(found.shape) for name, found in planner.found.items()}
        self.probed = planner.probed
        self._values: Values = self.cold
        #: Where chains start, once that has been worked out.
        self.searches: dict[Any, Any] = {}
        self._bar = BAR.get()
        pieces = self.model.evidence.values() if self.model else ()
        whys = [f"{block.name!r} is discrete" for block in self.blocks if block.kind == "discrete"]
        whys += [piece.no_gradient() or "" for piece in pieces if isinstance(piece, HasSurrogate)]
        self._no_gradient = next(filter(None, whys), None)
        #: Whether the evidence has hard constraints.
        self.constrained = bool(planner.slacks)
        parts = [*pieces, *(piece.mdp for piece in pieces if planner.converged)]
        #: Why some rewards have zero density, beyond those.
        self.forbids = next(
            (p.forbids for p in parts if isinstance(p, Truncating) and p.forbids), None
        )

    @cached_property
    def program(self) -> Program:
        """The model, traced: it takes a point and the planner's starting values."""
        try:
            return Program.trace(self._evaluate, np.zeros(self.size), self.cold)
        except (ValueError, NotImplementedError) as error:
            self._no_gradient = f"JAX cannot differentiate it ({str(error).splitlines()[0]})"
            return Program.trace(self._evaluate, np.zeros(self.size), self.cold)

    @property
    def no_gradient(self) -> str | None:
        """Why there is no gradient, if there is none."""
        _ = self.program  # tracing which may find a reason
        return self._no_gradient

    @property
    def work(self) -> int:
        """How many numbers one evaluation reads: a measure of its cost that no clock affects."""
        return 1 + sum(map(np.size, self.program.constants))

    @property
    def latent(self) -> Any:
        """How a `Model` shares its rewards out; None for a NumPyro function."""
        return self.model.latent if self.model else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _traced_again, (self.function, self.space, self.program.checksum())

    def __call__(self, x: Vector) -> tuple[float, Vector]:
        """Return the log density, which is -inf where it is undefined, and its gradient."""
        found = self.evaluate(x)
        density = float(np.asarray(found.log_prior) + np.asarray(found.log_likelihood))
        gradient = np.asarray(found.gradient)
        return density if np.isfinite(density + gradient.sum()) else -np.inf, gradient

    def evaluate(self, x: Vector) -> Evaluation:
        """Run the model at one point, starting the planner from the last point's values."""
        found = call(self.program, np.asarray(x, dtype=np.float64), self._values)
        self._values = found.values
        self._tick(1)
        return found

    def each(self, points: Vector, *fields: str, sites: Sequence[str] = ()) -> Iterator[Any]:
        """Yield some fields of many points' `Evaluation`, and some `sites`, batch by batch."""
        wanted: Any = dict.fromkeys(fields) | {"sites": dict.fromkeys(sites)}
        row = 8 * sum(shape.size for shape in jax.tree.leaves(_pick(self.shapes, wanted)))
        batch = int(np.clip(BATCH_BYTES // max(row, 1), 1, 250))

        def evaluate(start: int, values: Values) -> tuple[Values, Any]:
            part = points[start : start + batch]
            padded = np.pad(part, ((0, batch - len(part)), (0, 0)))
            found, rows = _many(self.program, padded, len(part), values, wanted)
            self._tick(len(part))
            return found or values, jax.tree.map(itemgetter(slice(len(part))), rows)

        if not len(points):
            return
        values, rows = evaluate(0, self.cold)
        yield rows
        # All the rest start from the same values, so the number of cores changes nothing.
        with ThreadPoolExecutor(cores()) as pool:
            starts = range(batch, len(points), batch)
            for _, rows in pool.map(evaluate, starts, repeat(values), buffersize=cores()):
                yield rows

    def gather(self, points: Vector, *fields: str, sites: Sequence[str] = ()) -> Any:
        """Like `each`, joined."""
        batches = self.each(points, *fields, sites=sites)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)

    @cached_property
    def shapes(self) -> Evaluation:
        """The shape of each part of an evaluation."""
        return self.program.output_shapes()

    def surrogate(self, pull: float | None = None) -> Target:
        """Return the target of `Model.surrogate`, in the same coordinates."""
        surrogate = self.model.surrogate(pull) if self.model else None
        return self if surrogate is self.model else Target(surrogate, self.space)  # type: ignore[arg-type]

    def lacks_gradient(self) -> str | None:
        """Return the objection of a backend that follows gradients, if it has one."""
        told = f"It needs the model's gradient, but {self.no_gradient}."
        return self.no_gradient and f"{told} Use method='policywalk' or 'smc', which need none."

    def has_constraints(self) -> str | None:
        """Return the objection of a backend that cannot keep within hard constraints."""
        told = "It cannot keep within this model's hard constraints. The default method can"
        return f"{told}, as can 'nuts', 'policywalk' and 'map'." if self.constrained else None

    def run(self, x: Array, planner: Planner) -> Evaluation:
        """Run the model's own Python code, for tracing."""
        blocks = {block.name: block for block in self.blocks}

        def place(site: Site) -> Array | None:
            return (
                blocks[site["name"]].value(site["fn"], x, self.space) if is_latent(site) else None
            )

        with handlers.block(), handlers.trace() as sites, Supply(place):
            terms, totals = self._declare(planner)
        observed = observed_log_probabilities(sites)
        priors = [
            block.place(sites[name]["fn"], x, self.space)[1] for name, block in blocks.items()
        ]
        own = {name: log_probability(sites[name]).sum() for name in blocks}
        factors = {name: density.sum() for name, density in observed.items()}
        # Drawing from the sample sites ignores a scale, as it does a factor.
        scaled = [
            own[k] - sites[k]["fn"].log_prob(sites[k]["value"]).sum()
            for k in blocks
            if sites[k]["scale"] is not None
        ]
        if self.model:  # here a factor can only have come from the user's prior, and is no data
            own |= factors
        return Evaluation(
            sum(priors, jnp.zeros(())),
            sum([*factors.values(), *totals.values(), *scaled], jnp.zeros(())),
            jnp.zeros_like(x),
            planner.found,
            planner.solved,
            {
                name: jnp.asarray(site["value"])
                for name, site in sites.items()
                if is_latent(site) or site["type"] == "deterministic"
            }
            | _by_name(own),
            terms if self.model else observed,
            sum((own for name, own in totals.items() if name not in terms), jnp.zeros(())),
        )

    def differentiated(self, x: Array, planner: Callable[[], Planner]) -> Evaluation:
        """Like `run`, with the gradient."""

        def density(x: Array) -> tuple[Array, Evaluation]:
            found = self.run(x, planner())
            return found.log_density, found

        gradient, found = jax.grad(density, has_aux=True)(x)
        return found._replace(gradient=gradient)

    def declare_unknowns(self) -> None:
        """Declare the sample sites, without planning where that can be avoided."""
        if self.model:
            self.model.unknowns()
        else:
            self.function()

    def _tick(self, evaluations: int) -> None:
        if self._bar is not None:
            self._bar.update(evaluations)

    def _declare(self, planner: Planner) -> tuple[dict[str, Array], dict[str, Array]]:
        if self.model:
            return self.model.evaluate(planner)
        self.function()
        return {}, {}

    def _lay_out(self, sites: dict[str, Site], _: Any) -> list[Block]:
        """Give each unknown its coordinates, in the order of declaration but with noise last."""
        blocks: list[Block] = []
        for site in sorted(
            filter(is_latent, sites.values()), key=lambda own: is_noise(own["name"])
        ):
            blocks.append(Block.of(site, blocks[-1].span.stop if blocks else 0, self.space))
        if not blocks:
            raise ValueError("The model has no unknowns. A prior must call numpyro.sample.")
        return blocks

    def _evaluate(self, x: Array, values: Values) -> Evaluation:
        if self._no_gradient:
            return self.run(x, Planner(values))
        return self.differentiated(x, partial(Planner, values))


def _by_name(log_priors: dict[str, Array]) -> dict[str, Array]:
    """Pass each site's log prior off as a site, with a mixture's components added up."""
    found: dict[str, Any] = {}
    for name, density in log_priors.items():
        key = LOG_PRIOR + (name.partition("/")[2] if is_scoped(name) else name)
        found[key] = found.get(key, 0) + density
    return found


def _traced_again(function: Callable[[], Any], space: Space, checksum: bytes) -> Target:
    target = Target(function, space)
    if target.program.checksum() != checksum:
        raise RuntimeError("the model is not the same on the worker; check its modules' versions")
    return target


@compiled
def _many(program: Program, points: Array, count: Array, values: Values, wanted: Any) -> Any:
    plans = len(wanted) > 1  # sites need no planning, unless the values are asked for

    def add(n: Array, state: tuple[Values, Any]) -> tuple[Values, Any]:
        found = program(points[n], state[0] if plans else values)
        filled = jax.tree.map(lambda rows, row: rows.at[n].set(row), state[1], _pick(found, wanted))
        return found.values if plans else {}, filled

    shapes = _pick(program.output_shapes(), wanted)
    empty = jax.tree.map(lambda s: jnp.zeros((len(points), *s.shape), s.dtype), shapes)
    return jax.lax.fori_loop(0, count, add, (values if plans else {}, empty))


def _pick(found: Evaluation, wanted: dict[str, Any]) -> dict[str, Any]:
    fields = {field: getattr(found, field) for field in wanted}
    return fields | {"sites": {name: found.sites[name] for name in wanted["sites"]}}
