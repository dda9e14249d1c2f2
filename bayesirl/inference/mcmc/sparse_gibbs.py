"""A sampler for priors that are normal given each entry's scale, such as the horseshoe.

Given the scales, the posterior is close to a Gaussian, whose precision is the mass matrix of a few
leapfrog steps. But an entry and its scale hold each other in place, so the scales also move with
the entries integrated out of a Gaussian stand-in for the likelihood. The entries then follow, at
fixed whitened coordinates, and the exact density accepts or rejects the whole.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from bayesirl.core.compiler import compiled
from bayesirl.core.program import Program
from bayesirl.core.protocols import Scales
from bayesirl.core.registry import register
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.curvature import whitening
from bayesirl.inference.mcmc.collapsed_scales import Factor, Visits, sweep
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.segment import History, Segment, repeat, typical_step
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.quadratic import Gaussian
from bayesirl.inference.starts import initial_points
from bayesirl.inference.target import Target, Values, Vector

MOST_ENTRIES = 1000  # since each transition factorises two dense matrices
VISITS = 300  # proposals in one sweep of the scales
ROUNDS = 8  # of Metropolis steps on the scales, given the entries
SHORTEST_STEP, LEAST_ACCEPTANCE = 0.12, 0.25  # below which the stand-in is too poor


class _Entries(NamedTuple):
    x: Any
    log_likelihood: Any
    gradient: Any
    values: Values
    terms: dict[str, Any]


class _State(NamedTuple):
    entries: _Entries
    local: Any  # the logarithms of the scales
    overall: Any
    step_size: Any
    global_step: Any


class _Tuning(NamedTuple):
    gaussian: Gaussian
    visits: Visits
    stretches: Any  # the cumulative chances that each entry is stretched


@register("sparse_gibbs")
class SparseGibbs(Kernel):
    """The fast path for a prior that has `Scales`."""

    method = "sparse_gibbs"
    warmup = 200
    pauses = (0.15, 0.5, 1.0)
    priority = 35

    @classmethod
    def objection(cls, target: Target) -> str | None:
        model = target.model
        if not model or model.stacked or model.priors or not isinstance(_scales(target), Scales):
            return "It needs one reward with a sparse prior, and no other unknowns."
        if model.form.free(model.mdp).sum() > MOST_ENTRIES:
            return f"It needs at most {MOST_ENTRIES} parameters."
        return target.has_constraints() or target.lacks_gradient()

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.scales = _scales(target)
        self.spread = float(np.exp(sum(self.scales.start())))
        #: The model under a normal prior, whose coordinates are the entries.
        self.normal = Target(target.model.with_prior(dist.Normal(0, self.spread)))  # type: ignore[union-attr]
        if len(self.normal.blocks) > 1:  # the form has unknowns of its own
            raise UnsuitableError

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[_State], _Tuning]:
        start, size = initial_points(self.normal, chains, rng), self.normal.size
        if start.centre is None or start.modes is not None:
            raise UnsuitableError
        local, overall = map(np.float64, self.scales.start())
        steps, states = (np.float64(size**-0.25), np.float64(size**-0.5)), []
        for x in start.points:
            found = _entries(self.normal.evaluate(x), x, self.spread, self.recorded_terms)
            states.append(_State(found, np.full(size, local), overall, *steps))
        slope = self.normal(start.centre)[1] + start.centre / self.spread**2
        gaussian = Gaussian.of(start.root, np.full(size, self.spread), start.centre, slope)
        visits = Visits.of(np.ones(size), gaussian.information + np.eye(size) / self.spread**2)
        return states, _Tuning(gaussian, visits, np.arange(1, size + 1) / size)

    def advance(
        self, state: _State, tuning: _Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        count = (ROUNDS + 1) * (self.normal.size + 1) + 3 * VISITS + 8
        program, noise = self.placed(self.normal.program, device), segment.noise(count, count)
        found = _advance(program, self.spread, self.scales, state, tuning, segment, noise)
        return self.with_units(found, segment)

    def retune(
        self, states: list[_State], tuning: _Tuning, history: History, *, last: bool
    ) -> tuple[list[_State], _Tuning]:
        step = np.float64(typical_step(history))
        states = [state._replace(step_size=step) for state in states]
        x, slopes, local = (np.concatenate(history[k]) for k in ("_x", "_gradient", "_local"))
        if last:
            poor = step < SHORTEST_STEP or history["scales_acceptance"].mean() < LEAST_ACCEPTANCE
            if poor and len(x) > 100:
                raise UnsuitableError
        centre, spread = x.mean(axis=0), np.sqrt((x**2).mean(axis=0) + self.spread**2)

        def density(x: Vector) -> tuple[float, Vector]:
            value, gradient = self.normal(x)
            return value, gradient + x * (self.spread**-2 - spread**-2)

        gaussian = tuning.gaussian.through(centre, slopes.mean(axis=0))
        if not last and len(x) > 200:
            root = whitening(density, centre, smooth=self.normal.model.smooth)  # type: ignore[union-attr]
            gaussian = Gaussian.of(root, spread, centre, slopes.mean(axis=0))
        # The scales that mix slowly are those whose means over some transitions still vary.
        batches = np.array_split(local, -(-len(local) // 25))
        slowness = np.var([own.mean(axis=0) for own in batches], axis=0)
        precision = gaussian.information + np.diag(1 / (x**2).mean(axis=0))
        visits = Visits.of(slowness + slowness.mean() + 1e-9, precision)
        width = (x.var(axis=0) + 1e-100) ** 2  # the widest are those with long tails
        return states, _Tuning(gaussian, visits, width.cumsum() / width.sum())

    def evaluations(self, stats: History) -> float:
        return stats["n_steps"].mean() + 2

    def longest(self, outcome: Outcome) -> float:
        return 8 if self.costly(outcome.stats) else super().longest(outcome)


def _scales(target: Target) -> Any:
    return getattr(target.model.form.prior, "scales", None)  # type: ignore[union-attr]


def _entries(found: Any, x: Any, spread: Any, names: Any) -> _Entries:
    """Take the normal prior out of an evaluation."""
    terms = {name: found.terms[name] for name in names}
    return _Entries(x, found.log_likelihood, found.gradient + x / spread**2, found.values, terms)


def _log_normal(x: Array, log_scale: Array) -> Array:
    return -((x * jnp.exp(-log_scale)) ** 2) / 2 - log_scale


def _chance(log_ratio: Array) -> Array:
    return jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))


def _either(taken: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(taken, a, b), new, old)


def _followed(
    state: _State, old: Factor, new: Factor, counted: Any
) -> tuple[_State, Factor, Array]:
    """Move the entries with their scales, whose proposal has `counted` some of the density."""
    entries = state.entries._replace(x=new.follow(old, state.entries.x))
    return state._replace(entries=entries), new, new.log_volume - old.log_volume - counted


def _given_entries(scales: Scales, state: _State, normal: Array, uniform: Array) -> _State:
    """Move the local scales, and the global one at fixed products with them."""
    x, size = state.entries.x, len(state.local)

    def step(both: tuple[Array, Array], noise: tuple[Array, Array]) -> tuple[Any, None]:
        (local, overall), (normal, threshold) = both, noise

        def density(local: Array) -> Array:
            return scales.log_local(local) + _log_normal(x, local + overall)

        new = scales.propose(local, normal[1:])
        local = jnp.where(density(new) - density(local) > threshold[1:], new, local)
        if log_global := scales.log_global:
            shift = normal[0] * 3 / (size + 1) ** 0.5
            rise = (scales.log_local(local - shift) - scales.log_local(local)).sum()
            shift *= rise + log_global(overall + shift) - log_global(overall) > threshold[0]
            local, overall = local - shift, overall + shift
        return (local, overall), None

    noise = normal.reshape(ROUNDS, -1), jnp.log(uniform).reshape(ROUNDS, -1)
    local, overall = jax.lax.scan(step, (state.local, state.overall), noise)[0]
    return state._replace(local=local, overall=overall)


@compiled
def _advance(
    program: Program,
    spread: Array,
    scales: Scales,
    state: _State,
    tuning: _Tuning,
    segment: Segment,
    noise: Any,
) -> Any:
    size = len(state.local)
    cuts = np.cumsum([ROUNDS * (size + 1), size, 3 * VISITS])

    def evaluate(x: Array, near: _Entries) -> tuple[_Entries, Array]:
        found = program(x, near.values)
        return _entries(found, x, spread, near.terms), found.solved

    def log_density(state: _State) -> Array:
        local, overall = state.local, state.overall
        prior = (scales.log_local(local) + _log_normal(state.entries.x, local + overall)).sum()
        prior += scales.log_global(overall) if scales.log_global else 0
        return prior + state.entries.log_likelihood

    def transition(state: _State, n: Array) -> tuple[_State, dict[str, Any]]:
        normal, uniform = (jnp.split(own[n], cuts) for own in noise)
        state = _given_entries(scales, state, normal[0], uniform[0])
        order = jnp.argsort(jnp.log(uniform[1]) / tuning.visits.weights)  # the last are swept
        gaussian = tuning.gaussian.in_order(order)
        factor = Factor.of(gaussian, order, state.local + state.overall)

        def leapfrog(_: Array, carried: Any) -> Any:
            entries, momentum, force, solved = carried
            momentum += step / 2 * force
            entries, found = evaluate(entries.x + step * factor.colour(momentum), entries)
            force = pull(entries)
            return entries, momentum + step / 2 * force, force, solved & found

        def pull(entries: _Entries) -> Array:
            prior = entries.x * jnp.exp(-2 * (state.local + state.overall))
            return factor.whiten_gradient(entries.gradient - prior)

        duration = 1.0 + 0.8 * uniform[3][0]
        steps = jnp.minimum(jnp.ceil(duration / state.step_size), 32).astype(int)
        step = jnp.minimum(duration / steps, state.step_size)
        start = (state.entries, normal[1], pull(state.entries), True)
        entries, final, _, solved = jax.lax.fori_loop(0, steps, leapfrog, start)
        new = state._replace(entries=entries)
        rise = log_density(new) - log_density(state) + (normal[1] @ normal[1] - final @ final) / 2
        state = _either(uniform[3][1] < _chance(rise), new, state)

        def swept(state: _State, factor: Factor) -> tuple[_State, Factor, Array]:
            """Return a proposal, its factor, and what to add to the change of log density."""
            noise = normal[2].reshape(VISITS, -1), uniform[2].reshape(VISITS, -1)
            local, other, rise = sweep(
                scales, gaussian, factor, state.local, state.overall, tuning.visits, noise
            )
            return _followed(state._replace(local=local), factor, other, rise)

        def stretched(state: _State, factor: Factor) -> tuple[_State, Factor, Array]:
            """Move an entry with its scale, through a tail that the stand-in lacks."""
            one = (tuning.stretches[:-1] <= uniform[3][2]).sum() == jnp.arange(size)
            local = jnp.where(one, scales.propose(state.local, normal[3][0] / 2), state.local)
            entries = state.entries._replace(x=state.entries.x * jnp.exp(local - state.local))
            return state._replace(entries=entries, local=local), factor, (local - state.local).sum()

        def rescaled(state: _State, factor: Factor) -> tuple[_State, Factor, Array]:
            new = state._replace(overall=state.overall + state.global_step * normal[3][1])
            return _followed(new, factor, Factor.of(gaussian, order, new.local + new.overall), 0)

        # A stretch comes last, since it leaves the factor out of date.
        moves = [swept, rescaled, stretched] if scales.log_global else [swept, stretched]

        def jump(old: tuple[_State, Factor], kind: Array) -> tuple[Any, Array]:
            new, other, correction = jax.lax.switch(kind, moves, *old)
            usable, here = jnp.isfinite(new.entries.x).all(), old[0].entries
            new = new._replace(entries=evaluate(jnp.where(usable, new.entries.x, here.x), here)[0])
            chance = usable * _chance(log_density(new) - log_density(old[0]) + correction)
            return _either(uniform[3][3 + kind] < chance, (new, other), old), chance

        (state, _), chances = jax.lax.scan(jump, (state, factor), jnp.arange(len(moves)))
        gain = segment.gain(n)
        tuned = state._replace(
            step_size=jnp.minimum(
                state.step_size * jnp.exp(gain / 2 * (_chance(rise) - 0.75)), 1.2
            ),
            global_step=state.global_step * jnp.exp(gain * (chances[1] - 0.44)),
        )
        return tuned, {
            "point": scales.coordinates(state.entries.x, state.local, state.overall),
            "_x": state.entries.x,
            "_gradient": state.entries.gradient,
            "_local": state.local,
            "terms": state.entries.terms,
            "lp": log_density(state),
            "acceptance_rate": _chance(rise),
            "scales_acceptance": chances[0],
            "step_size": state.step_size,
            "n_steps": steps,
            "diverging": solved & ~(rise > -1000),
            "unsolved": ~solved,
        }

    record = (
        dict.fromkeys(["_x", "_gradient", "_local"], state.local)
        | dict.fromkeys(["lp", "acceptance_rate", "scales_acceptance", "step_size"], 0.0)
        | {"n_steps": 0, "diverging": False, "unsolved": False, "terms": state.entries.terms}
        | {"point": scales.coordinates(state.entries.x, state.local, state.overall)}
    )
    return repeat(transition, state, segment, record)
