"""The sampler for mixtures: labels by Gibbs, rewards cluster by cluster, and annealed regrouping.

The shares are integrated out, and drawn afterwards for each draw that is kept.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from scipy.special import logsumexp

from bayesirl.compiler import compiled
from bayesirl.inference.climbing import climb
from bayesirl.inference.flatness import refuse_plainly_improper
from bayesirl.inference.kernel import History, Kernel, Leg
from bayesirl.inference.labels.annealing import Journey, Path, Shape, travel
from bayesirl.inference.labels.component import Component, Place
from bayesirl.inference.labels.ledger import Entry, Ledger, ends
from bayesirl.inference.labels.regrouping import Anchors, propose
from bayesirl.inference.labels.shared import Concentration, Walk
from bayesirl.inference.metric import refit
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.size import MOST_ENTRIES
from bayesirl.inference.starts import PRIOR_DRAWS, feasible
from bayesirl.inference.target import Target, Vector

Labels = NDArray[np.int64]

FRESH = 2  # empty components that are drawn anew from the prior in each transition
SAMPLES = 24  # of warm-up draws, from which the owners' information is averaged
FIRST_CLUSTERS = 8
MOST_WORK = 1_400_000  # steps, beyond which a run does not extend itself
# In an average transition: the most steps to spend on regrouping, the most tries at it, and the
# successes that are enough.
REGROUPING_STEPS, MOST_TRIES, ENOUGH = 180, 24, 0.35


class _State(NamedTuple):
    places: list[Place]
    labels: Labels
    shared: Walk
    concentration: Walk
    log_steps: Vector  # a cluster's step size is the geometric mean of its owners'
    entries: tuple[Entry, ...] = ()  # for the ledger, since the last pause
    proven: tuple[Anchors, ...] = ()  # likewise


class _Tuning(NamedTuple):
    shape: Shape
    ledger: Ledger = Ledger()
    tries: float = 1.0  # at regrouping, in one transition
    proven: tuple[Anchors, ...] = ()  # which have led to a regrouping


class SplitMerge(Kernel):
    """Exact sampling of a `Mixture`. With `steered` false, rewards move by PolicyWalk's steps."""

    method = "split_merge"
    warmup, draws = 150, 500
    patience = 4
    pauses = (0.07, 0.15, 0.27, 0.4, 0.55, 0.7, 0.85, 1.0)

    def __init__(self, target: Target, steered: bool = True) -> None:
        super().__init__(target)
        refuse_plainly_improper(target)
        self.mixture: Any = target.model.reward  # type: ignore[union-attr]
        self.component = Component(target, steered=steered and not target.no_gradient)
        self.method = self.method if steered else "policywalk"
        self.concentration = Concentration(target)
        self.asked = steered

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitMerge, (self.target, self.asked)

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[_State], _Tuning]:
        draws = self.component.prior(rng.integers(2**62, size=PRIOR_DRAWS))
        draws = np.clip(draws, *np.quantile(draws, [0.01, 0.99], axis=0))
        states = [self._start(rng) for _ in range(chains)]
        information = self._information([self._record(state, rng) for state in states])
        fits = [self.component.at(x, states[0].shared.point).fits for x in draws[:SAMPLES]]
        spread = np.maximum(draws.std(axis=0), 1e-12)
        prior = spread**-2
        if information.ndim == 3:
            inverse = np.linalg.inv(refit(np.diag(spread), draws[None]))
            prior = inverse.T @ inverse
        return states, _Tuning(Shape(prior, information, np.std(fits, axis=0)))

    def advance(self, state: _State, tuning: _Tuning, leg: Leg, device: Any) -> tuple[Any, History]:
        program, rows = self.placed(self.component.program, device), []
        fresh = [leg.rng(n, 1).integers(2**62, size=FRESH) for n in range(leg.length)]
        offers = self.component.prior(np.concatenate(fresh))
        for n, offered in enumerate(np.split(offers, leg.length)):
            step = _Transition(self, program, state, tuning, leg.rng(n), float(leg.gain(n)))
            state, stats = step.run(offered)
            rows.append(self._record(state, step.rng) | stats)
        return state, {name: np.array([[row[name] for row in rows]]) for name in rows[0]}

    def retune(
        self, states: list[_State], tuning: _Tuning, history: History, *, last: bool
    ) -> tuple[list[_State], _Tuning]:
        entries = [entry for state in states for entry in state.entries]
        proven = tuple(sorted(set(tuning.proven).union(*(state.proven for state in states))))
        states = [state._replace(entries=(), proven=()) for state in states]
        cost = history["_regrouping_steps"].mean() / REGROUPING_STEPS
        excess = np.clip(max(cost, history["regrouped"].mean() / ENOUGH), 0.3, 3)
        tries = float(np.clip(tuning.tries / excess, 0.5, MOST_TRIES))
        tuning = tuning._replace(
            ledger=tuning.ledger.updated(entries, np.concatenate(history["label"])),
            tries=tries,
            proven=proven,
        )
        if last:
            steps = np.mean([state.log_steps for state in states], axis=0)
            return [state._replace(log_steps=steps) for state in states], tuning
        chains, length = history["point"].shape[:2]
        later = np.linspace(length // 3, length - 1, -(-SAMPLES // chains)).astype(int)
        rows = [{k: v[c, n] for k, v in history.items()} for c in range(chains) for n in later]
        return states, tuning._replace(
            shape=tuning.shape._replace(information=self._information(rows))
        )

    def outcome(self, points: Vector, stats: History) -> Outcome:
        labels, fits = stats.pop("label"), stats.pop("fit", None)
        outcome = super().outcome(points, stats)
        outcome.labels = labels.reshape(-1, labels.shape[2])
        outcome.pointwise = None if fits is None else dict.fromkeys(self.component.holdings, fits)
        return outcome

    def longest(self, outcome: Outcome) -> float:
        return 2.0 ** np.floor(np.log2(MOST_WORK / outcome.stats["n_steps"].sum()))

    def _start(self, rng: np.random.Generator) -> _State:
        """Begin with too many clusters, since merges are easier to find than splits."""
        component, size = self.component, self.component.size
        count, owners = len(self.mixture.members), component.owners
        shared = feasible(component.target, rng, 0.5)[size:]
        places = [
            component.at(feasible(component.target, rng)[:size], shared) for _ in range(count)
        ]

        def settle(slot: int, members: Any) -> None:
            def density(x: Vector) -> tuple[float, Vector]:
                place, slope = component.weighted(x, shared, places[slot].values, powers)
                return float(place.log_prior + place.fits @ powers), slope

            powers = np.isin(np.arange(owners), members).astype(float)
            top = climb(density, places[slot].point, iterations=40, gain=0.1).x
            places[slot] = component.at(top, shared)

        seeded, misfit = min(count, owners, FIRST_CLUSTERS), np.ones(owners)
        for slot in range(seeded):  # each seed is an owner whom the earlier ones explain badly
            settle(slot, rng.choice(owners, p=misfit / misfit.sum()))
            best = np.max([place.fits for place in places[: slot + 1]], axis=0)
            misfit = (best.max() - best) ** 2 + 1e-9
        for _ in range(2):
            labels = np.argmax([place.fits for place in places[:seeded]], axis=0)
            for slot in np.unique(labels):
                settle(slot, np.flatnonzero(labels == slot))
        first = np.full(owners, np.log(0.3 if component.steered else size**-0.5))
        return _State(places, labels, Walk.at(shared), Walk.at(self.concentration.start), first)

    def _record(self, state: _State, rng: np.random.Generator) -> dict[str, Any]:
        """Return a draw in the whole model's coordinates, with its statistics."""
        places, labels = state.places, state.labels
        sizes, fits = np.bincount(labels, minlength=len(places)), np.array([p.fits for p in places])
        concentration = self.concentration.value(state.concentration.point)[0]
        log_shares = self.mixture.draw_log_shares(sizes, concentration, rng)
        parts = [
            state.concentration.point,
            self.mixture.coordinates(log_shares),
            state.shared.point,
        ]
        row = {
            "point": np.concatenate([*(place.point for place in places), *parts]),
            "label": labels.astype(np.int16),
            "lp": self.mixture.log_labelling(sizes, concentration)
            + sum(places[slot].log_prior for slot in np.flatnonzero(sizes))
            + fits[labels, np.arange(len(labels))].sum(),
        }
        if len(self.component.holdings) == 1 and 4000 * len(labels) <= MOST_ENTRIES:
            row["fit"] = logsumexp(fits + log_shares[:, None], axis=0)
        return row

    def _information(self, rows: list[Any]) -> Vector:
        size, total = self.component.size, None
        for row in rows:
            shared = row["point"][len(row["point"]) - (self.component.target.size - size) :]
            for slot in np.unique(row["label"]):
                members = np.flatnonzero(row["label"] == slot)
                point = row["point"][slot * size : (slot + 1) * size]
                found = self.component.information(point, shared, members)
                total = np.zeros((len(row["label"]), *found.shape[1:])) if total is None else total
                total[members] += found / len(rows)
        return total  # type: ignore[return-value]


class _Transition:
    """One sweep over everything, on a private copy of the state."""

    def __init__(
        self,
        kernel: SplitMerge,
        program: Any,
        state: _State,
        tuning: _Tuning,
        rng: np.random.Generator,
        gain: float,
    ) -> None:
        self.kernel, self.component, self.mixture = kernel, kernel.component, kernel.mixture
        self.program, self.tuning, self.rng, self.gain = program, tuning, rng, gain
        self.places, self.labels, self.log_steps = (
            [*state.places],
            state.labels,
            state.log_steps + 0,
        )
        self.shared, self.concentration = state.shared, state.concentration
        self.entries, self.proven = state.entries, state.proven
        self.steps, self.unsolved = 0, False

    def run(self, offers: Vector) -> tuple[_State, dict[str, Any]]:
        self.refresh_empty(offers)
        concentration = self.move_concentration()
        self.relabel(concentration)
        rate = np.mean([self.move_cluster(slot) for slot in np.unique(self.labels).tolist()])
        staying, tries = self.steps, int(self.tuning.tries + self.rng.random())
        regrouped = sum(self.regroup(concentration) for _ in range(tries))
        self.move_shared()
        state = _State(
            self.places,
            self.labels,
            self.shared,
            self.concentration,
            self.log_steps,
            self.entries,
            self.proven,
        )
        stats = {"acceptance_rate": rate, "regrouped": regrouped, "n_steps": self.steps}
        return state, stats | {"unsolved": self.unsolved, "_regrouping_steps": self.steps - staying}

    def sizes(self, labels: Labels) -> Labels:
        return np.bincount(labels, minlength=len(self.places))

    def refresh_empty(self, offers: Vector) -> None:
        empty = self.rng.permutation(np.flatnonzero(self.sizes(self.labels) == 0))
        for slot, point in zip(empty, offers, strict=False):
            offer = self.component.at(point, self.shared.point)
            if offer.factors - self.places[slot].factors > -self.rng.exponential():
                self.places[slot] = offer

    def move_concentration(self) -> float:
        prior, sizes = self.kernel.concentration, self.sizes(self.labels)

        def density(x: Vector) -> tuple[float, None]:
            value, log_prior = prior.value(x)
            return log_prior + self.mixture.log_labelling(sizes, value), None

        self.concentration = self.concentration.move(density, self.rng, self.gain)[0]
        return prior.value(self.concentration.point)[0]

    def relabel(self, concentration: float) -> None:
        fits = np.column_stack([place.fits for place in self.places])
        weights = self.mixture.joining_weights(concentration)
        self.labels = np.asarray(
            _gibbs(self.labels, fits + self.rng.gumbel(size=fits.shape), *weights)
        )

    def move_cluster(self, slot: int) -> float:
        members = self.labels == slot
        journey = self.go(slot, members, members)
        self.places[slot], goal = journey.place, 0.87 if self.component.steered else 0.3
        self.log_steps[members] += 1.5 * self.gain * (journey.acceptance - goal)
        self.log_steps = np.minimum(self.log_steps, 0 if self.component.steered else 1)
        return journey.acceptance

    def regroup(self, concentration: float) -> bool:
        """Propose that some owners go from one component to another."""
        proposal = propose(self.labels, len(self.places), self.tuning.proven, self.rng)
        if proposal is None:
            return False
        anchors, labels, slots, log_ratio = proposal
        log_ratio += self.mixture.log_labelling(self.sizes(labels), concentration)
        log_ratio -= self.mixture.log_labelling(self.sizes(self.labels), concentration)
        members = [(self.labels == slot, labels == slot) for slot in slots]
        paths = [ends(*pair) for pair in members]
        guess = self.tuning.ledger.forecast(paths, log_ratio)
        passing = self.curiosity(self.labels) if guess is None else min(guess, 0)
        if passing < -self.rng.exponential():
            return False
        guess = passing - self.curiosity(labels) if guess is None else guess
        journeys = [self.go(slot, *pair) for slot, pair in zip(slots, members, strict=True)]
        weights = [float(journey.log_weight) for journey in journeys]
        if self.gain:
            self.entries += tuple((*path, w) for path, w in zip(paths, weights, strict=True))
        if accepted := bool(log_ratio + sum(weights) - guess > -self.rng.exponential()):
            self.labels = labels
            self.proven += (anchors,) * bool(self.gain)
            for slot, journey in zip(slots, journeys, strict=True):
                self.places[slot] = journey.place
        return accepted

    def curiosity(self, labels: Labels) -> float:
        """Return the log chance of following a proposal from here that has no forecast."""
        rate = 3 if not self.tuning.ledger.familiar(labels) else 1 if self.gain else 0.2
        return np.log(min(rate / self.tuning.tries, 1))

    def move_shared(self) -> None:
        occupied = np.unique(self.labels).tolist()

        def replanned(slots: Any, x: Vector) -> dict[int, Place]:
            return {
                n: self.component.at(self.places[n].point, x, self.places[n].values) for n in slots
            }

        def density(x: Vector) -> tuple[float, dict[int, Place]]:
            places = replanned(occupied, x)
            total = sum(p.factors + p.fits @ (self.labels == n) for n, p in places.items())
            return total + places[occupied[0]].log_prior - places[occupied[0]].factors, places

        self.shared, places = self.shared.move(density, self.rng, self.gain)
        if places:
            places |= replanned(set(range(len(self.places))) - set(places), self.shared.point)
            self.places = [places[slot] for slot in range(len(self.places))]

    def go(self, slot: int, before: Any, after: Any) -> Journey:
        """Take a component from one set of owners to another, of which one holds the other."""
        step_size = np.exp(self.log_steps[before | after].mean())
        stretch, steered = (
            self.tuning.ledger.stretch(ends(before, after)[0]),
            self.component.steered,
        )
        path = Path.between(self.tuning.shape, before, after, step_size, stretch, steered)
        found = travel(
            self.program, self.places[slot], self.shared.point, path, path.noises(self.rng)
        )
        journey: Journey = jax.tree.map(np.asarray, found)
        self.steps, self.unsolved = self.steps + path.steps, self.unsolved | bool(journey.unsolved)
        return journey


@compiled
def _gibbs(labels: Array, scores: Array, extra: Array, new: Array) -> Array:
    """Redraw each owner's label in turn, from ``[owner, component]`` fits with Gumbel noise."""

    def redraw(sizes: Array, owner: tuple[Array, Array]) -> tuple[Array, Array]:
        sizes -= slots == owner[0]
        empty = sizes == 0
        weights = sizes + extra + empty * new / jnp.maximum(empty.sum(), 1)
        label = jnp.argmax(owner[1] + jnp.log(weights))
        return sizes + (slots == label), label

    slots = jnp.arange(scores.shape[1])
    return jax.lax.scan(redraw, (labels[:, None] == slots).sum(axis=0), (labels, scores))[1]
