"""One transition of the split-merge sampler."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bayesirl.core.compiler import compiled
from bayesirl.inference.discrete.annealing import ACCEPTANCE, Evaluated, Path, Shape
from bayesirl.inference.discrete.component import Annealer
from bayesirl.inference.discrete.partitions import Partitions, clusters_of, log_prior_of, members_of
from bayesirl.inference.discrete.proposal_log import Entry, ProposalLog, ends
from bayesirl.inference.discrete.regrouping import Anchors, Labels, propose
from bayesirl.inference.discrete.shared import Walk
from bayesirl.inference.target import Values, Vector

FRESH = 2  # empty components that are drawn anew from the prior in each transition
SELDOM = 0.2  # of the transitions


class State(NamedTuple):
    places: list[Evaluated]
    labels: Labels
    shared: Walk
    concentration: Walk
    log_steps: Vector  # a cluster's step size is the geometric mean of its owners'
    values: Values | None = None  # from which the next plans start
    entries: tuple[Entry, ...] = ()  # for the proposal_log, since the last pause
    proven: tuple[Anchors, ...] = ()  # likewise


class Tuning(NamedTuple):
    shape: Shape
    partitions: Partitions | None = None
    jumping: bool = False  # whether those proposals work so well that other moves are seldom needed
    proposal_log: ProposalLog = ProposalLog()
    tries: float = 1.0  # at regrouping, in one transition
    proven: tuple[Anchors, ...] = ()  # which have led to a regrouping


class Sweep:
    """Updates everything once, on a private copy of the state."""

    def __init__(
        self,
        kernel: Any,
        program: Any,
        state: State,
        tuning: Tuning,
        rng: np.random.Generator,
        gain: float,
    ) -> None:
        self.kernel, self.component, self.mixture = kernel, kernel.component, kernel.mixture
        self.program, self.tuning, self.rng, self.gain = program, tuning, rng, gain
        self.places, self.labels = [*state.places], state.labels
        self.log_steps = state.log_steps.copy()
        self.shared, self.concentration = state.shared, state.concentration
        self.entries, self.proven = state.entries, state.proven
        self.annealer = Annealer(self.component, rng, program, state.values)

    @property
    def values(self) -> Values:
        return self.annealer.values

    def run(self, offers: Vector) -> tuple[State, dict[str, Any]]:
        """Make the transition. The `offers` are draws of the prior, for empty components."""
        stats = {"acceptance_rate": self.move_components(offers[:FRESH])}
        concentration = self.move_concentration()
        if not self.tuning.jumping or self.rng.random() < SELDOM:
            self.relabel(concentration)
        if self.tuning.partitions:
            stats["_jumped"] = self.jump(self.tuning.partitions, offers[FRESH:], concentration)
        staying, tries = self.annealer.steps, int(self.tuning.tries + self.rng.random())
        stats["regrouped"] = sum(self.regroup(concentration) for _ in range(tries))
        stats["_regrouping_steps"] = self.annealer.steps - staying
        self.move_shared()
        stats |= {"n_steps": self.annealer.steps, "unsolved": self.annealer.unsolved}
        return State(*(getattr(self, name) for name in State._fields)), stats

    def sizes(self, labels: Labels) -> Labels:
        return np.bincount(labels, minlength=len(self.places))

    def move_components(self, offers: Vector) -> Any:
        """Move each cluster's reward, redraw some empty components, and return the acceptance."""
        sizes, steered = self.sizes(self.labels), self.component.steered
        occupied, empty = np.flatnonzero(sizes), self.rng.permutation(np.flatnonzero(sizes == 0))
        references = self.tuning.partitions.references if self.tuning.partitions else {}
        paths, adapting = [], []
        for slot in occupied:
            members = self.labels == slot
            reference = references.get(members.tobytes())
            adapting.append(None if reference else members)
            point = self.places[slot].point
            paths.append(
                reference.stay(point) if reference else self.path(int(slot), members, members)
            )
        paths += map(self.component.standing, offers[: len(empty)])
        journeys = self.annealer.follow(paths, self.shared.point)
        for slot, members, journey in zip(occupied, adapting, journeys, strict=False):
            self.places[slot] = journey.place
            if members is not None:
                excess = journey.acceptance - (ACCEPTANCE if steered else 0.3)
                self.log_steps[members] += 1.5 * self.gain * excess
        self.log_steps = np.minimum(self.log_steps, 0 if steered else 1)
        for slot, (offer, *_) in zip(empty, journeys[len(occupied) :], strict=False):
            if offer.factors - self.places[slot].factors > -self.rng.exponential():
                self.places[slot] = offer
        return np.mean([journey.acceptance for journey in journeys[: len(occupied)]])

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

    def jump(self, partitions: Partitions, offers: Vector, concentration: float) -> bool:
        """Propose a whole partition, with new rewards for the clusters that are new."""
        old, new = clusters_of(self.labels), partitions.draw(self.rng)
        if (there := partitions.log_chances.get(frozenset(old))) is None:
            return False
        dying = [key for key in old if key not in new]
        born = sorted(new - old.keys())
        if not born:
            return True
        self.rng.shuffle(born)
        empty = np.flatnonzero(self.sizes(self.labels) == 0)
        slots = [*self.rng.permutation([old[key] for key in dying]), *self.rng.permutation(empty)]
        labels, references = self.labels.copy(), partitions.references
        for key, slot in zip(born, slots, strict=False):
            labels[members_of(key)] = slot
        paths = [references[key].birth(self.rng) for key in born]
        paths += map(self.component.standing, offers[: max(len(dying) - len(born), 0)])
        filled = len(paths)
        paths += [references[key].death(self.places[old[key]].point) for key in dying]
        journeys = self.annealer.follow(paths, self.shared.point)
        log_ratio = there - partitions.log_chances[new] + sum(own.log_weight for own in journeys)
        log_ratio += sum(references[key].log_volume for key in born)
        log_ratio -= sum(references[key].log_volume for key in dying)
        log_ratio += sum(own.place.factors for own in journeys[len(born) : filled])
        log_ratio -= sum(self.places[slot].factors for slot in slots[len(dying) : filled])
        log_ratio += log_prior_of(self.mixture, self.sizes(labels), concentration)
        log_ratio -= log_prior_of(self.mixture, self.sizes(self.labels), concentration)
        if accepted := bool(log_ratio > -self.rng.exponential()):
            self.labels = labels
            for slot, journey in zip(slots[:filled], journeys, strict=False):
                self.places[slot] = journey.place
        return accepted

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
        guess = self.tuning.proposal_log.forecast(paths, log_ratio)
        passing = self.exploration_rate(self.labels) if guess is None else min(guess, 0)
        if passing < -self.rng.exponential():
            return False
        guess = passing - self.exploration_rate(labels) if guess is None else guess
        routes = [self.path(slot, *pair) for slot, pair in zip(slots, members, strict=True)]
        journeys = self.annealer.follow(routes, self.shared.point)
        weights = [float(journey.log_weight) for journey in journeys]
        if self.gain:
            self.entries += tuple((*path, w) for path, w in zip(paths, weights, strict=True))
        if accepted := bool(log_ratio + sum(weights) - guess > -self.rng.exponential()):
            self.labels = labels
            self.proven += (anchors,) * bool(self.gain)
            for slot, journey in zip(slots, journeys, strict=True):
                self.places[slot] = journey.place
        return accepted

    def exploration_rate(self, labels: Labels) -> float:
        """Return the log chance of following a proposal from here that has no forecast."""
        rate = 3 if not self.tuning.proposal_log.familiar(labels) else 1 if self.gain else 0.2
        return np.log(min(rate / self.tuning.tries, 1))

    def move_shared(self) -> None:
        occupied = np.unique(self.labels).tolist()

        def replanned(slots: Any, x: Vector) -> dict[int, Evaluated]:
            paths = [self.component.standing(self.places[n].point) for n in slots]
            journeys = self.annealer.follow(paths, x)
            return {n: own.place for n, own in zip(slots, journeys, strict=True)}

        def density(x: Vector) -> tuple[float, dict[int, Evaluated]]:
            places = replanned(occupied, x)
            total = sum(p.factors + p.fits @ (self.labels == n) for n, p in places.items())
            return total + places[occupied[0]].log_prior - places[occupied[0]].factors, places

        self.shared, places = self.shared.move(density, self.rng, self.gain)
        if places:
            places |= replanned(set(range(len(self.places))) - set(places), self.shared.point)
            self.places = [places[slot] for slot in range(len(self.places))]

    def path(self, slot: int, before: Any, after: Any) -> Path:
        """Lay a component's path between two sets of owners, of which one holds the other."""
        step_size, steered = np.exp(self.log_steps[before | after].mean()), self.component.steered
        pace = step_size if steered else min(step_size, 1) ** 2  # a walk only diffuses
        pace /= self.tuning.proposal_log.stretch(ends(before, after)[0])
        point, shape = self.places[slot].point, self.tuning.shape
        return Path.between(point, shape, (before, after), step_size, pace)._replace(
            steered=steered
        )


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
