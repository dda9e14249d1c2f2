"""Whether chains have converged, by the measures of Vehtari et al. (2021)."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

from bayesirl.core.resources import cores

HIGHEST_R_HAT, LEAST_ESS = 1.01, 400
# A run extends itself until the tail ESS is `LEAST_ESS` too, and warns under this.
LEAST_TAIL_ESS = 200  # at which the mass beyond a 5% quantile has a standard error of 1.5%
FEWEST_DRAWS = 4  # for either measure to be defined


class ConvergenceWarning(UserWarning):
    """A fit should not be trusted as it stands. The message says why, and what to try.

    References
    ----------
    - Vehtari, Gelman, Simpson, Carpenter & Bürkner (2021). Rank-normalization, folding, and
      localization: An improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16.
    """


class Worst(NamedTuple):
    """The worst R-hat, bulk and tail ESS of any parameter, and which parameters have them."""

    r_hat: float
    r_hat_at: str
    ess: float
    ess_at: str
    tail_ess: float
    tail_ess_at: str

    @property
    def shortfall(self) -> float:
        """Roughly how many times more draws are needed; at most 1 if there are enough."""
        too_few = LEAST_ESS / min(self.ess, self.tail_ess)
        return max(too_few, (self.r_hat - 1) / (HIGHEST_R_HAT - 1))


def measure(kind: str, draws: NDArray[Any]) -> NDArray[np.float64]:
    """Return "r_hat", or "bulk" or "tail" ESS, of ``[chain, draw, ...]``; NaN for constants."""
    from arviz_stats.base import array_stats

    flat = draws.reshape(*draws.shape[:2], -1).astype(float)
    found, varies = np.full(flat.shape[2], np.nan), np.ptp(flat, axis=(0, 1)) > 0
    if flat.shape[1] >= 2 * FEWEST_DRAWS and varies.any():
        flat = np.moveaxis(flat, 2, 0)[varies]
        with np.errstate(all="ignore"):  # a chain that never moved divides by zero
            if kind != "r_hat":
                tails = (0.05, 0.95) if kind == "tail" else None
                found[varies] = array_stats.ess(flat, method=kind, prob=tails)
            elif flat.shape[1] > 1:
                found[varies] = array_stats.rhat(flat)
            else:
                half = flat.shape[2] // 2
                found[varies] = array_stats.rhat(flat[:, 0, : 2 * half].reshape(-1, 2, half))
    return found.reshape(draws.shape[2:])


def worst_of(sites: dict[str, NDArray[Any]]) -> Worst:
    """Judge ``[chain, draw, ...]`` arrays. If nothing moved at all, nothing has converged."""
    found: dict[str, list[tuple[float, str]]] = {"r_hat": [], "bulk": [], "tail": []}
    for name, draws in sites.items():
        for kind, values in _measures(draws).items():
            if not np.isnan(values).all():
                at = np.nanargmax(values) if kind == "r_hat" else np.nanargmin(values)
                found[kind].append((values.flat[at], _entry(name, at, values.shape)))
    name, moved = next(iter(sites)), bool(found["bulk"])
    return Worst(
        *max(found["r_hat"], default=(1.0 if moved else np.inf, name)),
        *min(found["bulk"], default=(1.0, name)),
        *min(found["tail"], default=(np.inf, name)),
    )


def _measures(draws: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    """Return all three measures: roughly, and by ArviZ for the entries that come near failing.

    ArviZ takes half a second to load, and measures one entry at a time.
    """
    flat = draws.reshape(*draws.shape[:2], -1)
    found = np.full((3, flat.shape[2]), np.nan)
    varies = np.flatnonzero(np.ptp(flat.astype(float), axis=(0, 1)) > 0)
    if flat.shape[0] > 1 and flat.shape[1] >= 100 and np.isfinite(flat).all():
        parts = [varies[start : start + 32] for start in range(0, len(varies), 32)]
        with ThreadPoolExecutor(cores()) as pool:
            measured = pool.map(lambda some: _rough_measures(flat[..., some]), parts)
            for some, rows in zip(parts, measured, strict=True):
                found[:, some] = rows
    r_hat, bulk, tail = found
    clear = [r_hat < HIGHEST_R_HAT - 1e-3, bulk > 1.5 * LEAST_ESS, tail > 1.5 * LEAST_ESS]
    measures = dict(zip(("r_hat", "bulk", "tail"), found, strict=True))
    if (r_hat > HIGHEST_R_HAT + 1e-3).any():  # the verdict is plain, so only fill the gaps
        clear = list(np.isfinite(found))
    for (kind, values), passed in zip(measures.items(), clear, strict=True):
        if (doubtful := varies[~passed[varies]]).size:
            values[doubtful] = measure(kind, flat[..., doubtful])
    return {kind: values.reshape(draws.shape[2:]) for kind, values in measures.items()}


def _rough_measures(draws: NDArray[Any]) -> list[NDArray[np.float64]]:
    """Return R-hat, bulk ESS and tail ESS of ``[chain, draw, entry]``, for all entries at once.

    ArviZ's and NumPyro's estimators take several seconds for a table of thousands of rewards.
    """
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    values = np.ascontiguousarray(split.reshape(-1, split.shape[2]).T, float)
    count = values.shape[1]
    # By twice the rank, since ties share the mean of theirs.
    scores = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)).astype(np.float32)

    def normal_scores(values: NDArray[Any]) -> NDArray[Any]:
        order = (np.argsort(values) + count * np.arange(len(values))[:, None]).ravel()
        ordered = values.take(order)
        fresh = np.append(True, ordered[1:] != ordered[:-1])
        fresh[::count] = True
        first = np.flatnonzero(fresh)
        ties, found = np.diff(first, append=len(order)), np.empty(len(order), np.float32)
        found[order] = scores[2 * (first % count) + ties - 1].repeat(ties)
        return found

    def by_chain(values: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        """Return the centred chains, their mean variance, and the pooled variance."""
        chains = values.reshape(-1, len(split), half).astype(np.float32)
        means = chains.mean(axis=2, keepdims=True)
        chains -= means
        within = (chains**2).mean(axis=(1, 2), dtype=float)[:, None]
        return chains, within * half / (half - 1), within + means.var(axis=1, ddof=1)

    def r_hat(values: NDArray[Any]) -> NDArray[np.float64]:
        _, within, pooled = by_chain(values)
        return np.sqrt(pooled / within)[:, 0]

    def ess(values: NDArray[Any]) -> NDArray[np.float64]:
        """By Geyer's initial monotone sequence."""
        chains, within, pooled = by_chain(values)
        size = fft.next_fast_len(2 * half, real=True)
        power = (np.abs(fft.rfft(chains, size)) ** 2).mean(axis=1)
        correlation = 1 - (within - fft.irfft(power, size)[:, : half // 2 * 2] / half) / pooled
        correlation[:, 0] = 1
        pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
        return count / np.maximum(2 * pairs.clip(0).sum(axis=1) - 1, 1 / np.log10(count))

    low, median, high = np.quantile(np.sort(values), [0.05, 0.5, 0.95], axis=1, keepdims=True)
    bulk, folded = normal_scores(values), normal_scores(np.abs(values - median))
    with np.errstate(all="ignore"):
        tail = np.minimum(ess(values <= low), ess(values <= high))
        return [np.maximum(r_hat(bulk), r_hat(folded)), ess(bulk), tail]


def complaints(worst: Worst, stats: dict[str, NDArray[Any]], *, truncated: bool) -> list[str]:
    """Say in plain words what is wrong. If `truncated`, some rewards rightly have no values."""
    found = []
    if worst.r_hat > HIGHEST_R_HAT:
        found.append(
            f"The chains disagree: R-hat is {worst.r_hat:.3f} for {worst.r_hat_at}, above "
            f"{HIGHEST_R_HAT}. Run longer with more `draws` and `warmup`. If they still disagree, "
            "the posterior may have several modes: try method='smc', or a narrower prior."
        )
    if worst.ess < LEAST_ESS:
        found.append(
            f"There are too few effective draws: {worst.ess:.0f} for {worst.ess_at}, below "
            f"{LEAST_ESS}. Ask for more `draws`. Left out, it lets the run extend itself a while."
        )
    elif worst.tail_ess < LEAST_TAIL_ESS:
        found.append(
            f"There are too few effective draws in the tails: {worst.tail_ess:.0f} for "
            f"{worst.tail_ess_at}, below {LEAST_TAIL_ESS}, so intervals may be off. Ask for more "
            "`draws`. Left out, it lets the run extend itself a while."
        )
    if diverged := int(np.sum(stats.get("diverging", 0))):
        found.append(
            f"{diverged} transitions diverged, so part of the posterior may be missed. Try "
            "method='nuts' with target_accept=0.95, or write a hierarchical prior as scale * noise."
        )
    if not truncated and (unsolved := int(np.sum(stats.get("unsolved", 0)))):
        found.append(
            f"The planner failed in {unsolved} transitions, and those rewards were rejected. "
            "Use a prior with lighter tails, or a discount further from 1."
        )
    return found


def _entry(name: str, position: Any, shape: tuple[int, ...]) -> str:
    return f"{name}{[int(i) for i in np.unravel_index(position, shape)] or ''}"
