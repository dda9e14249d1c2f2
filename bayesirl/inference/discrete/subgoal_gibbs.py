"""Gibbs samplers for subgoals. Each goal is planned for once, unless the agent has unknowns."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import handlers
from scipy.special import logsumexp, softmax

from bayesirl.core.compiler import compiled, unshared
from bayesirl.core.program import Program, call
from bayesirl.core.protocols import KnownRewards, Linked
from bayesirl.core.registry import register
from bayesirl.core.scene import Planner
from bayesirl.core.sites import Site, Supply, is_latent, observed_log_probabilities
from bayesirl.inference.discrete.picking import pick
from bayesirl.inference.discrete.shared import Walk
from bayesirl.inference.discrete.trades import rescale_share, trade_shares
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.segment import History, Segment
from bayesirl.inference.target import Target, Values, Vector
from bayesirl.latent.simplex import log_dirichlet, log_gamma
from bayesirl.latent.subgoals import leaders
from bayesirl.planning.moves import take

FIRST_GOALS = 5  # the concentration of the first shares; many more take long to die out
EXTRA_VISITS = 2  # to the average state in one transition, after a sweep over all
LAGS = 12  # over which the autocorrelation of a state's subgoal is averaged


class _Table(NamedTuple):
    log_prior: Any  # of the agent's unknowns
    fits: Any  # what `tabulate` makes of the terms
    values: Values


class _State(NamedTuple):
    hidden: Any
    shared: Walk
    table: _Table


class _Gibbs(Kernel):
    method = "gibbs"
    warmup, pauses = 200, (1.0,)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        model: Any = target.model
        self.model, self.subgoals = model, model.latent
        repeats = np.concatenate([p.repeats().ravel() for p in model.latent.pieces.values()])
        self.used, self.repeats = np.flatnonzero(repeats), repeats[repeats > 0].astype(np.int64)
        self.blocks = [block for block in target.blocks if block.name not in model.latent.auxiliary]
        self.free = sum(int(np.prod(block.shape)) for block in self.blocks)
        self.program = Program.trace(self._table, np.zeros(self.free), target.cold)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.target,)

    @abstractmethod
    def tabulate(self, terms: Float[Array, "term goal"]) -> Any:
        """Put the terms that the data use in the form that sweeps need."""

    @abstractmethod
    def first(self, rng: np.random.Generator) -> Any:
        """Return a start for the hidden part."""

    @abstractmethod
    def sweep(
        self, hidden: Any, fits: Any, tuning: Any, rng: np.random.Generator
    ) -> tuple[Any, Vector]:
        """Redraw the hidden part. Also return its coordinates in the model."""

    @abstractmethod
    def log_likelihood(self, hidden: Any, fits: Any) -> float: ...

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[_State], None]:
        points = rng.uniform(-1, 1, (chains, self.free))
        tables = [self.at(x, self.target.cold) for x in points]
        walks = [Walk.at(x, self.blocks) for x in points]
        return [_State(self.first(rng), *own) for own in zip(walks, tables, strict=True)], None

    def at(self, x: Vector, values: Values) -> _Table:
        return call(self.program, x, values)

    def advance(
        self, state: _State, tuning: Any, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        points, visited = [], []
        for n in range(segment.length):
            state, point = self._transition(state, tuning, segment.rng(n), segment.gain(n))
            points.append(point)
            visited.append(state.hidden)
        return state, {"point": np.array([points]), "_hidden": np.array([visited])}

    def retune(self, states: list[Any], tuning: Any, history: History, *, last: bool) -> Any:
        return states, tuning

    def _transition(
        self, state: _State, tuning: Any, rng: Any, gain: float
    ) -> tuple[_State, Vector]:
        hidden, coordinates = self.sweep(state.hidden, state.table.fits, tuning, rng)

        def density(x: Vector) -> tuple[float, _Table]:
            table = state.table if x is state.shared.point else self.at(x, state.table.values)
            return table.log_prior + self.log_likelihood(hidden, table.fits), table

        shared, table = state.shared.move(density, rng, gain)
        return _State(hidden, shared, table or state.table), np.append(coordinates, shared.point)

    def _table(self, shared: Array, values: Values) -> _Table:
        x, planner = jnp.pad(shared, (self.target.size - self.free, 0)), Planner(values)
        blocks = {block.name: block for block in self.blocks}

        def place(site: Site) -> Array | None:
            return blocks[site["name"]].value(site["fn"], x, "free") if is_latent(site) else None

        with handlers.block(), handlers.trace() as sites, Supply(place):
            drawn = self.model.other_unknowns()
        densities = [block.place(sites[name]["fn"], x, "free")[1] for name, block in blocks.items()]
        densities += [*self.model.log_moves(drawn).values()]
        densities += [own.sum() for own in observed_log_probabilities(sites).values()]
        evaluate = self.model.evaluator(drawn, planner)
        parts = [self.subgoals.under_goals(name, evaluate) for name in self.subgoals.pieces]
        terms = jnp.hstack([part.reshape(len(part), -1) for part in parts]).T[self.used]
        log_prior = sum(densities, jnp.where(planner.solved, 0, -jnp.inf))
        return _Table(log_prior, self.tabulate(terms), planner.found)


@register("subgoal_gibbs")
class SubgoalGibbs(_Gibbs):
    """Alternates between decisions' subgoals, counted in bulk, and the subgoals' shares.

    Where one decision says little of its subgoal, that alone creeps. So pairs of subgoals also
    trade shares, with the decisions' subgoals summed out.
    """

    priority = 50

    @classmethod
    def objection(cls, target: Target) -> str | None:
        fits = isinstance(target.latent, KnownRewards) and not isinstance(target.latent, Linked)
        return None if fits else "It is for subgoals that decisions choose one by one."

    def tabulate(self, terms: Array) -> tuple[Array, Array]:
        return terms.T, jnp.exp(terms.T)

    def first(self, rng: np.random.Generator) -> Vector:
        count = len(self.subgoals.goals)
        return log_dirichlet(np.full(count, min(FIRST_GOALS / count, 1)), rng)

    def sweep(
        self, hidden: Vector, fits: Any, tuning: Any, rng: np.random.Generator
    ) -> tuple[Any, Vector]:
        (terms, odds), concentration, count = fits, self.subgoals.concentration, len(hidden)
        # Terms are at most 0, so the other goals' chances are below rounding for every decision.
        live = np.flatnonzero(hidden > hidden.max() + terms[hidden.argmax()].min() - 45)
        live = live[np.argsort(-hidden[live])]  # a multinomial draw stops when none are left
        aimed = rng.multinomial(self.repeats, softmax(terms[live].T + hidden[live], axis=1))
        groups = rng.permutation(np.flatnonzero(aimed.any(axis=0)))
        sizes = np.bincount(live, aimed.sum(axis=0), count)
        # A whole group may turn to any goal that no other group has.
        for goal, own in zip(live[groups], aimed.T[groups].astype(float) @ terms.T, strict=True):
            size, sizes[goal] = sizes[goal], 0
            sizes[np.where(sizes == 0, own + rng.gumbel(size=count), -np.inf).argmax()] = size
        hidden = log_dirichlet(sizes + concentration / count, rng)
        hidden = trade_shares(hidden, odds, self.repeats, concentration / count, rng)
        hidden = rescale_share(hidden, odds, self.repeats, concentration / count, rng)
        return hidden, hidden + log_gamma(concentration, rng)

    def log_likelihood(self, hidden: Vector, fits: Any) -> float:
        return self.repeats @ logsumexp(fits[0].T + hidden, axis=1)


@register("link_gibbs")
class LinkGibbs(_Gibbs):
    """Redraws each state's link, which splits and merges groups (Blei & Frazier, 2011)."""

    priority = 50

    @classmethod
    def objection(cls, target: Target) -> str | None:
        return (
            None if isinstance(target.latent, Linked) else "It is for subgoals that states share."
        )

    def tabulate(self, terms: Array) -> tuple[Array, Array]:
        states = np.concatenate([own.ravel() for own in self.subgoals.states_of_terms()])
        weighted, count = self.repeats[:, None] * terms, self.subgoals.n_states
        fits = jax.ops.segment_sum(weighted, states[self.used], count)
        return fits, jnp.exp(unshared(self.subgoals.log_links))

    def first(self, rng: np.random.Generator) -> tuple[Any, Any]:
        count = self.subgoals.n_states
        goal = rng.integers(len(self.subgoals.goals), size=count, dtype=np.int32)
        return np.arange(count, dtype=np.int32), goal

    def retune(self, states: list[Any], tuning: Any, history: History, *, last: bool) -> Any:
        """Return the chance of an extra visit to each state, which is high near slow subgoals."""
        goal = history["_hidden"][:, history["_hidden"].shape[1] // 4 :, 1]
        if goal.shape[1] < 4 * LAGS:
            return states, None
        same = [(goal[:, lag:] == goal[:, :-lag]).mean(axis=(0, 1)) for lag in range(1, LAGS + 1)]
        pooled = goal.reshape(-1, goal.shape[2]).T
        chance = np.array([np.square(np.bincount(own) / len(own)).sum() for own in pooled])
        slowness = (np.maximum(np.mean(same, axis=0) - chance, 0) / (1.005 - chance)) ** 2
        weights = slowness + slowness @ np.exp(self.subgoals.log_links) + 1e-9
        return states, weights / weights.sum()

    def sweep(
        self, hidden: Any, fits: Any, tuning: Any, rng: np.random.Generator
    ) -> tuple[Any, Vector]:
        count, goals = fits[0].shape
        order = np.append(np.arange(count), rng.choice(count, EXTRA_VISITS * count, p=tuning))
        luck = rng.random((len(order), 2))
        links, goal, leader = _relink(*hidden, *fits, order.astype(np.int32), luck)
        offers = np.where(leader == np.arange(count), goal, rng.integers(goals, size=count))
        return (links, goal), np.append(links, offers) + 0.5

    def log_likelihood(self, hidden: Any, fits: Any) -> float:
        return fits[0][np.arange(len(hidden[1])), hidden[1]].sum()


@compiled
def _relink(
    links: Array, goal: Array, fits: Array, nearness: Array, order: Array, luck: Array
) -> Any:
    """Redraw the links of the states in `order`.

    XLA compiles a loop to one kernel unless it has a scatter, so arrays are changed by masks.
    """
    states = jnp.arange(len(links), dtype=links.dtype)

    def relink(n: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        (links, goal), state = carried, order[n]

        def add(found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """Add one of the states that lead to `state`, and queue those that link to it."""
            member, marks, fit = found
            marks = jnp.where((links == member) & (marks == 0), states + 1, marks)
            marks = jnp.where(states == member, -1, marks)
            return marks.max() - 1, marks, fit + fits[member]

        first = state, jnp.zeros_like(links), jnp.zeros_like(fits[0])
        _, marks, fit = jax.lax.while_loop(lambda found: found[0] >= 0, add, first)
        cut_off, odds = marks < 0, jnp.exp(fit - fit.max())
        weights = nearness[state] * jnp.where(cut_off, odds.mean(), take(odds, goal))
        link = pick(weights, luck[n, 0])
        new = jnp.where(cut_off[link], pick(odds, luck[n, 1]), goal[link])
        return jnp.where(states == state, link, links), jnp.where(cut_off, new, goal)

    links, goal = jax.lax.fori_loop(0, len(luck), relink, (links, goal))
    return links, goal, leaders(links)
