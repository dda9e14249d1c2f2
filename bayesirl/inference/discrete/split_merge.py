"""The sampler for mixtures: labels by Gibbs, rewards cluster by cluster, and annealed regrouping.

The shares are integrated out, and drawn afterwards for each draw that is kept.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bayesirl.core.protocols import Clustered
from bayesirl.core.registry import register
from bayesirl.core.resources import cores
from bayesirl.inference.discrete.annealing import Shape
from bayesirl.inference.discrete.component import Component
from bayesirl.inference.discrete.partitions import Partitions
from bayesirl.inference.discrete.shared import Concentration, Walk
from bayesirl.inference.discrete.sweep import FRESH, State, Sweep, Tuning
from bayesirl.inference.mcmc.kernel import Kernel
from bayesirl.inference.mcmc.mass_matrix import refit
from bayesirl.inference.mcmc.segment import History, Segment
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.prior import PRIOR_DRAWS
from bayesirl.inference.propriety import refuse_plainly_improper
from bayesirl.inference.size import MOST_ENTRIES
from bayesirl.inference.target import Target, Vector

SAMPLES = 24  # of warm-up draws, from which the owners' information is averaged
FIRST_CLUSTERS = 8
MOST_WORK = 1_400_000  # steps, beyond which a run does not extend itself
# In an average transition: the most steps to spend on regrouping, the most tries at it, and the
# successes that are enough.
REGROUPING_STEPS, MOST_TRIES, ENOUGH = 180, 24, 0.35
JUMPING, FEW_TRIES = 0.15, 0.02  # if each chain's jumps succeed so often, so many tries will do


@register("split_merge")
class SplitMerge(Kernel):
    """Exact sampling of a `Mixture`. With `steered` false, rewards move by PolicyWalk's steps."""

    method = "split_merge"
    warmup, draws = 150, 500
    segment_factor = 4
    pauses = (0.07, 0.15, 0.27, 0.4, 0.55, 0.7, 0.85, 1.0)
    priority = 50

    @classmethod
    def objection(cls, target: Target) -> str | None:
        return None if isinstance(target.latent, Clustered) else "It is for mixtures."

    def __init__(self, target: Target, steered: bool = True) -> None:
        super().__init__(target)
        refuse_plainly_improper(target)
        self.mixture: Any = target.latent
        self.component = Component(target, steered=steered and not target.no_gradient)
        self.method = self.method if steered else "policywalk"
        self.concentration = Concentration(target)
        self.asked = steered
        if Partitions.suit(self.component):  # which leaves little to tune
            self.warmup = 50

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitMerge, (self.target, self.asked)

    def begin(self, chains: int, rng: np.random.Generator) -> tuple[list[State], Tuning]:
        component, seeds = self.component, rng.integers(2**62, size=PRIOR_DRAWS)
        with ThreadPoolExecutor(cores()) as pool:
            drawn = pool.submit(component.prior, seeds)
            states = [*pool.map(self._start, rng.spawn(chains))]
        draws = np.clip(drawn.result(), *np.quantile(drawn.result(), [0.01, 0.99], axis=0))
        information = self._information([self._record(state, rng) for state in states])
        fits = [own.fits for own in component.at(draws[:SAMPLES], states[0].shared.point)]
        spread = np.maximum(draws.std(axis=0), 1e-12)
        prior = spread**-2
        if information.ndim == 3:
            inverse = np.linalg.inv(refit(np.diag(spread), draws[None]))
            prior = inverse.T @ inverse
        shape, partitions = Shape(prior, information, np.std(fits, axis=0)), None
        if Partitions.suit(component):
            concentration = self.concentration.value(self.concentration.start)[0]
            points = [states[0].places[label].point for label in states[0].labels]
            partitions = Partitions.fit(component, self.mixture, concentration, prior, points, rng)
        return states, Tuning(
            shape, partitions, bool(partitions), tries=FEW_TRIES if partitions else 1
        )

    def advance(
        self, state: State, tuning: Tuning, segment: Segment, device: Any
    ) -> tuple[Any, History]:
        program, rows = self.placed(self.component.program, device), []
        count = FRESH + bool(tuning.partitions) * self.component.owners
        fresh = [segment.rng(n, 1).integers(2**62, size=count) for n in range(segment.length)]
        offers = self.component.prior(np.concatenate(fresh))
        for n, offered in enumerate(np.split(offers, segment.length)):
            step = Sweep(self, program, state, tuning, segment.rng(n), float(segment.gain(n)))
            state, stats = step.run(offered)
            rows.append(self._record(state, step.rng) | stats)
        return state, {name: np.array([[row[name] for row in rows]]) for name in rows[0]}

    def retune(
        self, states: list[State], tuning: Tuning, history: History, *, last: bool
    ) -> tuple[list[State], Tuning]:
        entries = [entry for state in states for entry in state.entries]
        proven = tuple(sorted(set(tuning.proven).union(*(state.proven for state in states))))
        states = [state._replace(entries=(), proven=()) for state in states]
        cost = history["_regrouping_steps"].mean() / REGROUPING_STEPS
        excess = np.clip(max(cost, history["regrouped"].mean() / ENOUGH), 0.3, 3)
        tries = float(np.clip(tuning.tries / excess, 0.5, MOST_TRIES))
        jumping = "_jumped" in history and history["_jumped"].mean(axis=1).min() > JUMPING
        tuning = tuning._replace(
            proposal_log=tuning.proposal_log.updated(entries, np.concatenate(history["label"])),
            tries=FEW_TRIES if jumping else tries,
            jumping=bool(jumping),
            proven=proven,
        )
        if last:
            steps = np.mean([state.log_steps for state in states], axis=0)
            return [state._replace(log_steps=steps) for state in states], tuning
        if jumping:
            return states, tuning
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
        outcome.pointwise = (
            None if fits is None else dict.fromkeys(self.component.by_evidence, fits)
        )
        return outcome

    def longest(self, outcome: Outcome) -> float:
        return 2.0 ** np.floor(np.log2(MOST_WORK / outcome.stats["n_steps"].sum()))

    def _start(self, rng: np.random.Generator) -> State:
        """Begin with too many clusters, since merges are easier to find than splits."""
        component, size = self.component, self.component.size
        count, owners = len(self.mixture.members), component.owners
        shared = component.anywhere(rng, 0.5)[size:]
        places = component.at([component.anywhere(rng, 2)[:size] for _ in range(count)], shared)

        def fit_cluster(slot: int, members: Any) -> None:
            powers = np.isin(np.arange(owners), members)
            places[slot] = component.mode(places[slot].point, shared, powers)

        seeded, misfit = min(count, owners, FIRST_CLUSTERS), np.ones(owners)
        for slot in range(seeded):  # each seed is an owner whom the earlier ones explain badly
            fit_cluster(slot, rng.choice(owners, p=misfit / misfit.sum()))
            best = np.max([place.fits for place in places[: slot + 1]], axis=0)
            misfit = (best.max() - best) ** 2 + 1e-9
        for _ in range(2):
            labels = np.argmax([place.fits for place in places[:seeded]], axis=0)
            for slot in np.unique(labels):
                fit_cluster(slot, np.flatnonzero(labels == slot))
        first = np.full(owners, np.log(0.3 if component.steered else size**-0.5))
        return State(
            places,
            labels,
            Walk.at(shared, component.target.blocks),
            Walk.at(self.concentration.start),
            first,
        )

    def _record(self, state: State, rng: np.random.Generator) -> dict[str, Any]:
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
        if len(self.component.by_evidence) == 1 and 4000 * len(labels) <= MOST_ENTRIES:
            row["fit"] = np.logaddexp.reduce(fits + log_shares[:, None])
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
