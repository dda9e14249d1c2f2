"""Where to look for further modes, at a cost that stays a small part of a fit."""

import numpy as np

from bayesirl.inference.marginals import main_size
from bayesirl.inference.optimise.local import Density
from bayesirl.inference.target import Target, Vector

LARGEST_SEARCHED = 60  # coordinates, above which only the chains' own starts look for modes
MOST_SEARCHES, FEWEST_SEARCHES = 32, 4
BUDGET = 2_000_000  # searches times the numbers that one evaluation reads
SCANNED = np.array([0.001, 0.01, 0.04, 0.12, 0.25, 0.4, 0.6, 0.75, 0.88, 0.96, 0.99, 0.999])


def search_count(target: Target) -> int:
    """Return how many random starts to make: fewer in more dimensions, or in larger models."""
    if (size := main_size(target)) > LARGEST_SEARCHED:
        return 0
    wanted = np.clip(4 * MOST_SEARCHES // size, FEWEST_SEARCHES, MOST_SEARCHES)
    return int(min(wanted, BUDGET // target.work))


def search_points(
    target: Target, draws: Vector | None, rng: np.random.Generator, density: Density, mode: Vector
) -> Vector:
    """Return prior `draws`, some of them spread wider or narrower, and peaks along the axes.

    A prior without draws has no range, so the points then lie at many distances from `mode`.
    """
    count = search_count(target)
    if draws is None:
        spread = np.geomspace(2, 50, count)[:, None] * np.maximum(np.abs(mode), 1)
        return mode + spread * rng.normal(size=(count, len(mode)))
    centre, spread = np.median(draws, axis=0), np.resize([1, 2, 1, 0.4], (count, 1))
    points = centre + spread * (rng.choice(draws, count) - centre)
    if count < FEWEST_SEARCHES:
        return points
    return np.vstack([points, *_other_peaks(density, mode, draws)[:count]])


def _other_peaks(density: Density, mode: Vector, draws: Vector) -> list[Vector]:
    """Scan each axis through `mode` for other peaks, and return them highest first.

    In many dimensions, nearly every random start leads to the mode with the widest tails.
    """
    peaks = []
    for axis, places in enumerate(np.quantile(draws, SCANNED, axis=0).T):
        own = np.searchsorted(places, mode[axis])
        line = np.tile(mode, (len(places) + 1, 1))
        line[:, axis] = np.insert(places, own, mode[axis])
        values = np.array([-np.inf, *(density(x)[0] for x in line), -np.inf])
        tops = np.flatnonzero(values[1:-1] > np.maximum(values[:-2], values[2:]))
        peaks += [(values[n + 1], line[n]) for n in tops if n != own]
    return [x for _, x in sorted(peaks, key=lambda peak: -peak[0])]
