"""Running a kernel: warm-up, draws until they converge, progress, and stopping early."""

import math
import time
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from bayesirl.core.checks import whole_number
from bayesirl.core.resources import cores
from bayesirl.inference.convergence import Worst, complaints
from bayesirl.inference.curvature import LARGEST_MATRIX
from bayesirl.inference.marginals import main_size
from bayesirl.inference.mcmc.checkpoint import Checkpoint
from bayesirl.inference.mcmc.segment import History, Segment
from bayesirl.inference.mcmc.workers import Workers, join
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.size import reserve

if TYPE_CHECKING:
    from bayesirl.inference.mcmc.kernel import Kernel

CHECK_EVERY, RESTARTS = 100, 4
FIRST_LOOK = 300  # draws, from which a costly run may stop
_COUNTS = ("diverging", "unsolved")


def run_chains(
    kernel: Kernel,
    rng: np.random.Generator,
    *,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = True,
) -> Outcome:
    """Sample. Unless `draws` is given, double the run, thinning it, until it has converged."""
    kept = kernel.draws if draws is None else whole_number("draws", draws)
    warmup = kernel.warmup if warmup is None else whole_number("warmup", warmup, least=0)
    chains = kernel.chains if chains is None else whole_number("chains", chains)
    kernel.chains, kernel.draws, target = chains, kept, kernel.target
    matrices = 10 * (main_size(target) == target.size <= LARGEST_MATRIX)
    reserve(target, draws=chains * (kept + warmup), matrices=matrices, copies=min(chains, cores()))

    # The text bar works in terminals and notebooks alike, with no widgets to install.
    bar = tqdm(total=warmup + kept, desc="warm-up", disable=not progress, delay=2, unit="step")
    with (
        bar,
        closing(Workers(kernel, executor)) as workers,
        closing(_Run(workers, chains, rng, bar, checkpoint)) as run,
    ):
        run.warm_up(warmup)
        bar.set_description("sampling", refresh=False)
        try:
            if draws is not None or not (stopped := run.sample_briefly(kept)):
                run.sample_without_faults(kept)
                run.sample(kept)  # which is left to do only if it resumed while it was doubling
                stopped = run.judged()
            outcome, worst = stopped
            longest = kernel.longest(outcome)
            while draws is None and 1 < worst.shortfall <= longest / run.now.stride:
                bar.total += kept * run.now.stride
                run.double(kept)
                outcome, worst = run.judged()
            run.mark()
            truncated = target.constrained or bool(target.forbids)
            outcome.problems += complaints(worst, outcome.stats, truncated=truncated)
        except KeyboardInterrupt:
            if not run.now.parts:
                raise
            outcome = run.outcome()
            outcome.attrs["interrupted"] = 1
            outcome.problems.append(
                f"Interrupted: this holds the {outcome.points.shape[1]} draws a chain so far. "
                "Check R-hat and ESS in its summary."
            )
    outcome.attrs["warmup"] = warmup
    outcome.notes += kernel.notes
    outcome.problems += kernel.problems
    if workers.failure:
        outcome.notes.append(f"The executor failed ({workers.failure}), so the run finished here.")
    return outcome


@dataclass
class _Progress:
    """All that a run needs to go on, as it stands between two segments."""

    states: list[Any]
    tuning: Any
    parts: list[History]  # the draws kept
    pending: list[History]  # the transitions since the last pause of warm-up, or the last draw
    done: int = 0  # transitions
    tuned: int = 0  # the last pause of warm-up
    stride: int = 1
    restarts: int = 0
    look: int = FIRST_LOOK  # the number of draws at which to judge them next


class _Run:
    def __init__(
        self,
        workers: Workers,
        chains: int,
        rng: np.random.Generator,
        bar: Any,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.workers, self.kernel, self.bar, self.checkpoint = (
            workers,
            workers.kernel,
            bar,
            checkpoint,
        )
        saved = checkpoint and checkpoint.resume(rng)
        fresh = _Progress(*self.kernel.begin(chains, rng), [], [])
        self.seeds = rng.integers(2**62, size=len(fresh.states)).tolist()
        self.segment_length = 1  # in transitions
        self._marked: _Progress | None = None
        self.now: _Progress = saved or fresh
        bar.total, bar.n = max(bar.total, self.now.done), self.now.done

    @property
    def kept(self) -> int:
        return sum(part["point"].shape[1] for part in self.now.parts)

    def warm_up(self, length: int) -> None:
        pauses = {round(share * length) for share in self.kernel.pauses}
        for end in sorted(p for p in pauses if p >= min(10, max(length, 1)) and p > self.now.tuned):
            while self.now.done < end:
                history = self._segment(end - self.now.done, self.now.tuned)
                self.now.pending = [*self.now.pending, history]
            self.now.states, self.now.tuning = self.kernel.retune(
                self.now.states, self.now.tuning, join(self.now.pending, axis=1), last=end == length
            )
            self.now.tuned, self.now.pending = end, []

    def sample_briefly(self, draws: int) -> tuple[Outcome, Worst] | None:
        """Return fewer than `draws` draws, if they are costly and have converged."""
        while self.now.look < draws:
            self.sample_without_faults(self.now.look)
            if not self.kernel.costly(self._stats()):
                self.now.look = draws
            elif (found := self.judged())[1].shortfall > 1:
                needed = self.now.look * min(1.1 * found[1].shortfall, 4)
                self.now.look = math.ceil(needed / CHECK_EVERY) * CHECK_EVERY
            else:
                return found
        return None

    def sample_without_faults(self, draws: int) -> None:
        """Sample, starting over with safer settings after a fault such as a divergence."""
        every = CHECK_EVERY // self.kernel.batch * self.kernel.batch
        while self.now.stride == 1 and self.kept < draws:
            self.sample(min((self.kept // every + 1) * every, draws))
            safer = self.kernel.restart(self.now.states, self.now.tuning, self._stats())
            if safer and self.now.restarts < RESTARTS:
                self.bar.total += self.kept
                (self.now.states, self.now.tuning), self.now.parts = safer, []
                self.now.restarts += 1

    def sample(self, draws: int) -> None:
        """Go on until `draws` are kept."""
        end = self.now.done + (draws - self.kept) * self.now.stride
        while self.now.done < end:
            history = {
                k: v for k, v in self._segment(end - self.now.done, -1).items() if k[0] != "_"
            }
            thinned, rest = _thin(join([*self.now.pending, history], axis=1), self.now.stride)
            self.now.pending = [rest]
            if thinned["point"].shape[1]:
                self.now.parts = [*self.now.parts, thinned]

    def double(self, draws: int) -> None:
        """Keep every other draw, and make as many transitions again."""
        self.now.parts = [_thin(join(self.now.parts, axis=1), 2)[0]]
        self.now.stride *= 2
        self.sample(draws)

    def outcome(self) -> Outcome:
        """Return the draws so far."""
        stats = join(self.now.parts, axis=1)
        outcome = self.kernel.outcome(stats.pop("point"), stats)
        outcome.attrs["thinning"] = self.now.stride
        return outcome

    def judged(self) -> tuple[Outcome, Worst]:
        """Return the draws so far, and how well they have converged."""
        return (outcome := self.outcome()), outcome.worst()

    def mark(self) -> None:
        """Note a point to resume from. Nothing in it is changed in place afterwards."""
        if self.checkpoint and self.now.done:
            self._marked = replace(self.now)

    def close(self) -> None:
        self._save(forced=True)

    def _stats(self) -> History:
        return join([_scalars(part) for part in self.now.parts], axis=1)

    def _save(self, *, forced: bool) -> None:
        if self.checkpoint and (marked := self._marked):
            self.checkpoint.save(
                lambda: replace(
                    marked, parts=_joined(marked.parts), pending=_joined(marked.pending)
                ),
                forced=forced,
            )

    def _segment(self, most: int, tuning_since: int) -> History:
        self.mark()
        self._save(forced=False)
        batch = self.kernel.batch
        count, began = min(max(self.segment_length // batch, 1) * batch, most), time.perf_counter()
        segments = [Segment(seed, self.now.done, count, tuning_since) for seed in self.seeds]
        self.now.states, history = self.workers.advance(self.now.states, self.now.tuning, segments)
        in_time = count * self.workers.segment_seconds / (time.perf_counter() - began)
        self.segment_length = int(np.clip(in_time, 1, 4 * max(self.segment_length, count)))
        self.now.done += count
        self.bar.update(count)
        return history


def _scalars(history: History) -> History:
    return {name: array for name, array in history.items() if array.ndim == 2}


def _joined(histories: list[History]) -> list[History]:
    return [join(histories, axis=1)] if histories else []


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
