"""Running a kernel: warm-up, draws until they converge, progress, and stopping early."""

import time
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

import numpy as np
from tqdm import tqdm

from bayesirl.checks import whole_number
from bayesirl.inference.checkpoint import Journal
from bayesirl.inference.convergence import complaints
from bayesirl.inference.curvature import LARGEST_MATRIX
from bayesirl.inference.kernel import History, Kernel, Leg
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.size import reserve
from bayesirl.inference.workers import Crew, cores, join

CHECK_EVERY, RESTARTS = 100, 4
_COUNTS = ("diverging", "unsolved")


def run_chains(
    kernel: Kernel,
    rng: np.random.Generator,
    *,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    executor: Executor | None = None,
    checkpoint: Journal | None = None,
    progress: bool = True,
) -> Outcome:
    """Sample. Unless `draws` is given, double the run, thinning it, until it has converged."""
    kept = kernel.draws if draws is None else whole_number("draws", draws)
    warmup = kernel.warmup if warmup is None else whole_number("warmup", warmup, least=0)
    chains = kernel.chains if chains is None else whole_number("chains", chains)
    target = kernel.target
    matrices = 10 * (target.size <= LARGEST_MATRIX)
    reserve(target, draws=chains * (kept + warmup), matrices=matrices, copies=min(chains, cores()))

    # The text bar works in terminals and notebooks alike, with no widgets to install.
    bar = tqdm(total=warmup + kept, desc="warm-up", disable=not progress, delay=2, unit="step")
    with bar, closing(Crew(kernel, executor)) as crew:
        run = _Run(crew, chains, rng, bar, checkpoint)
        run.warm_up(warmup)
        bar.set_description("sampling", refresh=False)
        try:
            run.sample_calmly(kept)
            worst = (outcome := run.outcome()).worst()
            longest = kernel.longest(outcome)
            while draws is None and 1 < worst.shortfall <= longest / run.stride:
                bar.total += kept * run.stride
                run.double()
                worst = (outcome := run.outcome()).worst()
            walls = target.walled or bool(target.forbids)
            outcome.problems += complaints(worst, outcome.stats, walls=walls)
        except KeyboardInterrupt:
            if not run.parts:
                raise
            outcome = run.outcome()
            outcome.attrs["interrupted"] = 1
            outcome.problems.append(
                f"Interrupted: this holds the {outcome.points.shape[1]} draws a chain so far. "
                "Check R-hat and ESS in its summary."
            )
    outcome.attrs["warmup"] = warmup
    outcome.notes += kernel.notes
    if crew.failure:
        outcome.notes.append(f"The executor failed ({crew.failure}), so the run finished here.")
    return outcome


class _Run:
    def __init__(
        self, crew: Crew, chains: int, rng: np.random.Generator, bar: Any, journal: Journal | None
    ) -> None:
        self.crew, self.kernel, self.bar, self.journal = crew, crew.kernel, bar, journal
        self.states, self.tuning = self.kernel.begin(chains, rng)
        self.seeds = rng.integers(2**62, size=len(self.states)).tolist()
        self.done, self.pace = 0, 1  # transitions made, and how many make a leg
        self.stride, self.parts = 1, list[History]()

    def warm_up(self, length: int) -> None:
        pauses = {round(share * length) for share in self.kernel.pauses}
        for end in sorted(pause for pause in pauses if pause >= min(10, max(length, 1))):
            since, parts = self.done, []
            while self.done < end:
                parts.append(self._leg(end - self.done, since))
            self.states, self.tuning = self.kernel.retune(
                self.states, self.tuning, join(parts, axis=1), last=end == length
            )

    def sample_calmly(self, draws: int) -> None:
        """Sample, starting over with shorter steps after a divergence."""
        restarts = 0
        while (had := sum(part["point"].shape[1] for part in self.parts)) < draws:
            self.sample(min(CHECK_EVERY, draws - had))
            diverged = any(np.any(part.get("diverging", False)) for part in self.parts)
            if diverged and restarts < RESTARTS:
                self.bar.total += min(had + CHECK_EVERY, draws)
                self.states, self.parts, restarts = self.kernel.calm(self.states), [], restarts + 1

    def sample(self, draws: int) -> None:
        end, pending = self.done + draws * self.stride, list[History]()
        while self.done < end:
            history = self._leg(end - self.done, -1)
            pending.append({k: v for k, v in history.items() if k[0] != "_"})
            thinned, rest = _thin(join(pending, axis=1), self.stride)
            pending = [rest]
            self.parts += [thinned] if thinned["point"].shape[1] else []

    def double(self) -> None:
        """Keep every other draw, and make as many transitions again."""
        history = join(self.parts, axis=1)
        self.parts, self.stride = [_thin(history, 2)[0]], 2 * self.stride
        self.sample(history["point"].shape[1] // 2)

    def outcome(self) -> Outcome:
        """Return the draws so far."""
        stats = join(self.parts, axis=1)
        outcome = self.kernel.outcome(stats.pop("point"), stats)
        outcome.attrs["thinning"] = self.stride
        return outcome

    def _leg(self, most: int, tuning_since: int) -> History:
        if not (record := self.journal and self.journal.replay()):
            count, began = min(self.pace, most), time.perf_counter()
            legs = [Leg(seed, self.done, count, tuning_since) for seed in self.seeds]
            record = self.crew.advance(self.states, self.tuning, legs)
            in_time = count * self.crew.leg_seconds / (time.perf_counter() - began)
            self.pace = int(np.clip(in_time, 1, 4 * self.pace))
            if self.journal:
                self.journal.record(record)
        self.states, history = record
        self.done += history["point"].shape[1]
        self.bar.update(history["point"].shape[1])
        return history


def _thin(history: History, stride: int) -> tuple[History, History]:
    """Return the last of each `stride` transitions, and the rest. No fault is thinned out."""
    whole = history["point"].shape[1] // stride * stride
    thinned = {
        name: array[:, stride - 1 : whole : stride].copy() for name, array in history.items()
    }
    for name in history.keys() & _COUNTS:
        faults = history[name][:, :whole]
        thinned[name] = faults.reshape(len(faults), -1, stride).any(axis=2)
    return thinned, {name: array[:, whole:] for name, array in history.items()}
