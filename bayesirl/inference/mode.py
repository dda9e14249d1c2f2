"""The posterior's mode (MAP), with standard errors where they have a meaning."""

from typing import Any

import numpy as np

from bayesirl.checks import whole_number
from bayesirl.evidence.margins import Margins
from bayesirl.inference.climbing import Density, Summit, climb
from bayesirl.inference.coordinates import EDGE, Block, box_bounds, into_box
from bayesirl.inference.curvature import LARGEST_MATRIX, covariance_root, narrow_hessian, whitening
from bayesirl.inference.exact_modes import exact_mode
from bayesirl.inference.flatness import free_direction, plainly_free
from bayesirl.inference.labels.starts import grouped_starts
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.starts import feasible
from bayesirl.inference.target import Target, Vector
from bayesirl.inference.walls import Walls

LARGEST_WITH_ERRORS = 200  # coordinates
ROUGH_FIRST = 200  # coordinates, above which only the best of several rough climbs is finished
ITERATIONS = 5000
PULL = 0.01  # nats for each e-fold of scale: enough to keep off 0, too few to turn the direction


def fit_map(
    model: Any,
    rng: np.random.Generator,
    *,
    jacobian: bool = False,
    starts: int | None = None,
    iterations: int = ITERATIONS,
) -> Outcome:
    """Find the mode in the user's own parameters, or with `jacobian` in unconstrained ones."""
    if not jacobian and (exact := exact_mode(model)):
        outcome = _at(exact.target, exact.x)
        outcome.attrs["solver"] = exact.solver
        return _with_free(outcome, plainly_free(exact.target))
    target = Target(model, "free" if jacobian else "box")
    target.need_gradient("map")
    bounds = None if jacobian else box_bounds(target.blocks)
    if not jacobian:
        _refuse_poles(target, into_box(target.blocks, np.zeros(target.size)))
    # Blind to scale, a density may rise all the way to the zero reward, which has no direction.
    blind = target.model is not None and target.model.scale_free
    pulled = blind and not any(block.improper for block in target.blocks)
    if target.walled:
        summit = _on_walls(target, rng, bounds, iterations)
    else:
        summit = find_mode(
            target.guide(PULL) if pulled else target, rng, bounds, starts, iterations
        )
    if not jacobian:
        _refuse_poles(target, summit.x)

    x, free = summit.x, plainly_free(target)
    inside = bounds is None or bool(np.all(np.abs(x[:, None] - bounds) > 1e-4))
    smooth = is_smooth(target, x) and inside and target.size <= LARGEST_WITH_ERRORS
    hessian = narrow_hessian(target, x) if smooth and summit.settled and not free else None
    if summit.settled:
        free = free or free_direction(target, x, hessian)
    x, root = (x, None) if hessian is None or free else polish(target, x, hessian, bounds)

    errors = None if root is None else _standard_errors(target, x, root)
    outcome = _at(target, x)
    outcome.problems, outcome.standard_errors = unsettled(summit), errors
    outcome.attrs["iterations"] = summit.iterations
    if jacobian:
        outcome.notes.append("This is the mode of the unconstrained parameters.")
    return _with_free(outcome, free)


def _at(target: Target, x: Vector) -> Outcome:
    found = target.evaluate(x)
    outcome = Outcome("map", target, x[None, None])
    outcome.sites = {name: np.array(value)[None] for name, value in found.sites.items()}
    outcome.stats["lp"] = np.reshape(
        np.asarray(found.log_prior) + np.asarray(found.log_likelihood), (1, 1)
    )
    if target.model and any(isinstance(e, Margins) for e in target.model.evidence.values()):
        reward = outcome.sites.get("reward", np.arange(2))
        if np.ptp(reward) < 1e-5 * max(np.abs(reward).max(), 1):
            outcome.notes.append(
                "This reward is the same everywhere, so it tells no policy from another. A weaker "
                "penalty, a prior that excludes it, or the posterior mean avoids that."
            )
    return outcome


def _on_walls(
    target: Target, rng: np.random.Generator, bounds: Vector | None, iterations: int
) -> Summit:
    start = Walls(Target(target.function), rng).inside(rng)
    start = start if bounds is None else into_box(target.blocks, start)
    summit = Walls(target, rng).climb(start, bounds, whole_number("iterations", iterations))
    # Its last step may end just outside.
    backed = (summit.x + share * (start - summit.x) for share in (0, *10.0 ** np.arange(-8, 1)))
    return summit._replace(x=next((x for x in backed if np.isfinite(target(x)[0])), start))


def _with_free(outcome: Outcome, free: str | None) -> Outcome:
    if free:
        outcome.problems.append(
            f"The answer is not unique: under a flat prior, {free}. "
            "Use a proper prior, such as Normal(0, 10), or drop the parameters concerned."
        )
    return outcome


def find_mode(
    target: Target,
    rng: np.random.Generator,
    bounds: Vector | None,
    starts: int | None,
    iterations: int,
) -> Summit:
    """Return the best of several climbs. The first starts by the origin, off its ties."""
    if starts is None:
        starts = 1 if target.model and target.model.smooth and len(target.blocks) == 1 else 4
    spreads = [1e-3, *[2.0] * (whole_number("starts", starts) - 1)]
    limit = whole_number("iterations", iterations)
    points: Any = grouped_starts(target, len(spreads), rng)
    points = (feasible(target, rng, spread) for spread in spreads) if points is None else points
    if len(spreads) > 1 and target.size > ROUGH_FIRST:
        rough = (climb(target, x, bounds=bounds, iterations=limit, gain=0.1) for x in points)
        points = [best := max(rough, key=_height).x]
        if target.size <= LARGEST_MATRIX and is_smooth(target, best):
            # In units of standard deviations, the last digits take far fewer steps.
            root = whitening(target, best, smooth=True)
            whitened = _whitened(target, best, root, bounds)
            summit = climb(whitened, np.zeros(target.size), iterations=limit)
            if bounds is None or np.isinf(bounds).all():
                return summit._replace(x=best + root @ summit.x)
            points = [best + root @ summit.x]
    return max((climb(target, x, bounds=bounds, iterations=limit) for x in points), key=_height)


def unsettled(summit: Summit) -> list[str]:
    return (
        []
        if summit.settled
        else [
            f"The optimiser was still climbing after {summit.iterations} iterations. "
            "Raise `iterations`, scale the features alike, or use a narrower prior."
        ]
    )


def is_smooth(target: Target, x: Vector) -> bool:
    """Whether the gradient is continuous around `x`, as far as one probe can tell."""
    if target.model is not None and not target.model.smooth:
        return False
    step = 1e-6 * np.maximum(np.abs(x), 1) * np.cos(np.arange(target.size))
    near, far = (target(x + k * step)[1] - target(x - k * step)[1] for k in (1, 4))
    return bool(np.linalg.norm(far - 4 * near) <= 0.1 * np.linalg.norm(far))


def polish(
    target: Target, x: Vector, hessian: Vector, bounds: Vector | None
) -> tuple[Vector, Vector | None]:
    """Finish a smooth climb in units of standard deviations. Return it with `covariance_root`."""
    root: Any = covariance_root(target, x, hessian)
    for _ in range(5):
        if root is None:
            break
        whitened = _whitened(target, x, root, bounds)
        step = whitened(np.zeros_like(x))[1]
        if np.linalg.norm(step) < 1e-4:  # Newton gains digits after the density's have run out
            return x + root @ step * np.isfinite(whitened(step)[0]), root
        x = x + root @ climb(whitened, np.zeros_like(x)).x
        root = covariance_root(target, x)
    return x, root


def _whitened(target: Target, x: Vector, root: Vector, bounds: Vector | None) -> Density:
    def density(z: Vector) -> tuple[float, Vector]:
        point = x + root @ z
        if bounds is not None and np.any(np.clip(point, *bounds.T) != point):
            return -np.inf, np.zeros_like(z)
        height, gradient = target(point)
        return height, gradient @ root

    return density


def _height(summit: Summit) -> float:
    return summit.height


def _standard_errors(target: Target, x: Vector, root: Vector) -> dict[str, Any]:
    """The delta method, for every site."""
    centre = {name: np.asarray(value) for name, value in target.evaluate(x).sites.items()}
    variance = {name: np.zeros(value.shape) for name, value in centre.items()}
    for column in root.T:
        for name, value in target.evaluate(x + 1e-6 * column).sites.items():
            variance[name] += ((np.asarray(value, dtype=float) - centre[name]) / 1e-6) ** 2
    return {name: np.sqrt(value) for name, value in variance.items()}


def _refuse_poles(target: Target, x: Vector) -> None:
    """A density that grows like a negative power of the distance to a bound has no mode."""

    if target.model and (site := getattr(target.model.form.prior, "pole", None)):
        raise _no_mode(site)

    def prior_at(block: Block, entries: Any, place: float) -> float:
        point = x.copy()
        point[block.span][entries] = place
        return float(np.asarray(target.evaluate(point).log_prior))

    for block in target.blocks:
        approaches = {
            "interval": [(1e4 * EDGE, EDGE), (1 - 1e4 * EDGE, 1 - EDGE)],
            "half-line": [(1e4 * EDGE, EDGE)],
            "other": [(-18.0, -27.0), (18.0, 27.0)],
        }.get(block.kind, [])
        for near, nearer in approaches:
            # All entries at once, the first alone, and the one that the climb took closest.
            for entries in (slice(None), 0, np.abs(x[block.span] - nearer).argmin()):
                if prior_at(block, entries, nearer) > prior_at(block, entries, near) + 0.01:
                    raise _no_mode(block.name)


def _no_mode(site: str) -> ValueError:
    return ValueError(
        f"There is no mode: the prior density grows without limit as {site!r} nears a bound. Pass "
        "jacobian=True for the mode of the unconstrained parameters, or sample with the default "
        "method."
    )
