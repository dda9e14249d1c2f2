"""A proposal over all the partitions of a few owners, with a Gaussian for each plausible cluster.

A cluster is born by annealing from its Gaussian to its posterior, and dies by the way back. That is
far shorter than a path from the prior. The paths' weights correct the proposal, so its errors cost
only time (Neal, 2001; Karagiannis & Andrieu, 2013).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import lgamma
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.special import log_softmax, logsumexp

from bayesirl.core.resources import cores
from bayesirl.inference.discrete.annealing import ACCEPTANCE, STAY, Path, steps_for
from bayesirl.inference.discrete.component import PATHS, Annealer, Component
from bayesirl.inference.mcmc.mass_matrix import refit
from bayesirl.inference.target import Vector

type Cluster = bytes  # a mask of the owners
type Partition = frozenset[Cluster]

MOST_OWNERS, MOST_COORDINATES = 7, 40
HOPELESS = 12.0  # nats by which a cluster is less likely than its best split in two
ROUGH, CAREFUL = (2,), (1, 2, 3, 8)  # moves of each short chain, between refits of a Gaussian
PLAUSIBLE = 5e-3  # of the proposals, above which a cluster's Gaussian is fitted with care
FLATTENING = 0.8  # the power of the estimated posterior that is proposed
VARIANCE = 0.8  # of a birth's log weight, which sets its length
LONGEST_STAY = 30  # steps
NOTHING_SHARED = np.zeros(0)


def members_of(cluster: Cluster) -> NDArray[np.bool_]:
    return np.frombuffer(cluster, bool)


def clusters_of(labels: NDArray[Any]) -> dict[Cluster, int]:
    """Return each cluster's label."""
    return {(labels == label).tobytes(): label for label in sorted(set(labels.tolist()))}


def log_prior_of(mixture: Any, sizes: NDArray[Any], concentration: float) -> float:
    """Return the log prior of a partition under any labels, up to a constant."""
    return mixture.log_labelling(sizes, concentration) - lgamma(np.sum(sizes == 0) + 1)


@dataclass(frozen=True)
class Reference:
    """A Gaussian near one cluster's posterior, and what births from it have shown."""

    members: NDArray[np.bool_]
    centre: Vector
    root: Vector
    step_size: float = 0.8
    steps: int = 0  # of a birth
    log_evidence: float = -np.inf
    variance: float = np.inf  # of a birth's log weight

    @cached_property
    def log_volume(self) -> float:
        """The logarithm of the Gaussian's normaliser."""
        return np.linalg.slogdet(self.root * np.sqrt(2 * np.pi))[1]

    def stay(self, point: Vector) -> Path:
        steps = min(steps_for(STAY, self.step_size), LONGEST_STAY)
        return Path.within(point, self.members, self.root, step_size=self.step_size, steps=steps)

    def birth(self, rng: np.random.Generator) -> Path:
        white = rng.normal(size=len(self.centre))
        path = self.stay(self.centre + self.root @ white)
        return path._replace(white=white, steps=self.steps, gaussian=True)

    def death(self, point: Vector) -> Path:
        white = np.linalg.solve(self.root, point - self.centre)
        return self.stay(point)._replace(
            white=white, steps=self.steps, gaussian=True, backward=True
        )

    def joined(self, other: Reference, prior: Vector) -> Reference:
        """Multiply two clusters' Gaussians, counting the prior's precision once."""
        first, second = (np.linalg.inv(own.root @ own.root.T) for own in (self, other))
        centre = np.linalg.solve(first + second, first @ self.centre + second @ other.centre)
        root = _root(first + second - prior, prior)
        step_size, steps = min(self.step_size, other.step_size), max(self.steps, other.steps)
        return Reference(self.members | other.members, centre, root, step_size, steps)

    def refined(self, annealer: Annealer, rng: np.random.Generator, windows: Any) -> Reference:
        """Refit to short chains unless births need no steps, and estimate the evidence."""
        own, points = self, [self.centre] * PATHS
        if not own.steps:
            if (own := own._tried(annealer, rng, PATHS)).variance < VARIANCE / 2:
                return own
            own = replace(own, step_size=0.4)
        for moves in windows:
            visited = []
            for _ in range(moves):
                journeys = annealer.follow([*map(own.stay, points)], NOTHING_SHARED)
                visited += (points := [journey.place.point for journey in journeys])
                excess = np.mean([journey.acceptance for journey in journeys]) - ACCEPTANCE
                own = replace(own, step_size=min(own.step_size * np.exp(2 * excess), 1))
            draws = np.array(visited)
            own = replace(own, centre=draws.mean(axis=0), root=refit(own.root, draws[None]))
        own = replace(own, steps=own.stay(own.centre).steps)
        own = own._tried(annealer, rng, PATHS * (len(windows) + 1) // 2)
        # A birth's variance falls in proportion to its steps.
        return replace(own, steps=round(own.steps * np.clip(own.variance / VARIANCE, 0.3, 3)))

    def _tried(self, annealer: Annealer, rng: np.random.Generator, count: int) -> Reference:
        born = annealer.follow([self.birth(rng) for _ in range(count)], NOTHING_SHARED)
        weights = np.nan_to_num([own.log_weight for own in born], nan=-1e9, neginf=-1e9)
        log_evidence = logsumexp(weights) - np.log(count) + self.log_volume
        return replace(self, log_evidence=log_evidence, variance=weights.var())


@dataclass(frozen=True)
class Partitions:
    """The clusters' Gaussians, and the log chance of proposing each partition into them."""

    references: Mapping[Cluster, Reference]
    log_chances: Mapping[Partition, float]

    @staticmethod
    def suit(component: Component) -> bool:
        """Whether partitions are few, and clusters are independent and have few unknowns."""
        alone = component.size == component.target.size <= MOST_COORDINATES
        return (
            alone and component.steered and component.full and 1 < component.owners <= MOST_OWNERS
        )

    @classmethod
    def fit(
        cls,
        component: Component,
        mixture: Any,
        concentration: float,
        prior: Vector,
        points: list[Vector],
        rng: np.random.Generator,
    ) -> Partitions:
        """Build clusters up from single owners, given their points and the prior precision."""
        owners, slots = component.owners, len(mixture.members)
        known: dict[Cluster, Reference] = {}

        def single(owner: int, rng: np.random.Generator) -> Reference:
            members = np.arange(owners) == owner
            centre = component.mode(points[owner], NOTHING_SHARED, members).point
            precision = prior + component.information(centre, NOTHING_SHARED, members)[0]
            own = Reference(members, centre, _root(precision, prior))
            return own.refined(Annealer(component, rng), rng, CAREFUL)

        def union(members: Any, rng: np.random.Generator) -> Reference | None:
            splits = [[known[key] for key in pair] for pair in _partitions(members, known, 2)]
            if not splits:
                return None
            first, second = max(splits, key=lambda pair: sum(own.log_evidence for own in pair))
            own = first.joined(second, prior).refined(Annealer(component, rng), rng, ROUGH)
            gain = own.log_evidence - first.log_evidence - second.log_evidence
            return own if gain > -HOPELESS or slots < owners else None

        def careful(key: Cluster, rng: np.random.Generator) -> Reference:
            return known[key].refined(Annealer(component, rng), rng, CAREFUL)

        def estimated() -> Partitions:
            ways = [*_partitions(np.ones(owners, bool), known, slots)]
            scores = [sum(known[key].log_evidence for key in way) for way in ways]
            for n, way in enumerate(ways):
                sizes = np.array([key.count(1) for key in way] + [0] * (slots - len(way)))
                scores[n] += log_prior_of(mixture, sizes, concentration)
            log_chances = log_softmax(FLATTENING * np.array(scores))
            return cls(known, dict(zip(map(frozenset, ways), log_chances, strict=True)))

        def add(fit: Callable[[Any, Any], Reference | None], items: Sequence[Any]) -> None:
            with ThreadPoolExecutor(cores()) as pool:
                found = [*pool.map(fit, items, rng.spawn(len(items)))]
            known.update({own.members.tobytes(): own for own in found if own})

        add(single, range(owners))
        for size in range(2, owners + 1):
            add(union, [np.isin(range(owners), own) for own in combinations(range(owners), size)])
        chances = estimated().chances_of_clusters()
        add(careful, [key for key in known if key.count(1) > 1 and chances[key] > PLAUSIBLE])
        return estimated()

    def chances_of_clusters(self) -> dict[Cluster, float]:
        ways = self.log_chances.items()
        return {key: sum(np.exp(own) for way, own in ways if key in way) for key in self.references}

    def draw(self, rng: np.random.Generator) -> Partition:
        ways, ladder = self._ladder
        return ways[ladder.searchsorted(rng.random() * ladder[-1])]

    @cached_property
    def _ladder(self) -> tuple[list[Partition], Vector]:
        return [*self.log_chances], np.exp([*self.log_chances.values()]).cumsum()


def _root(precision: Vector, prior: Vector) -> Vector:
    """Return a root of the covariance, which is held to at most twice the prior's."""
    stiffness, axes = eigh(precision, prior)
    return axes / np.sqrt(np.maximum(stiffness, 0.5))


def _partitions(members: Any, known: Any, most: int) -> Iterator[tuple[Cluster, ...]]:
    """Yield the partitions of some owners into at most so many known clusters."""
    if not members.any():
        yield ()
    elif most:
        for key in known:
            if (own := members_of(key))[members.argmax()] and (own <= members).all():
                yield from ((key, *rest) for rest in _partitions(members & ~own, known, most - 1))
