"""Where backends start."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from numpyro import handlers
from numpyro.ops.provenance import eval_provenance

from bayesirl.core.latent import is_scoped
from bayesirl.core.program import call
from bayesirl.core.sites import TRACING, is_latent
from bayesirl.core.unknowns import is_noise
from bayesirl.inference.constraints import HardConstraints
from bayesirl.inference.coordinates import into_box
from bayesirl.inference.curvature import LARGEST_MATRIX, BlockRoot, whitening, with_noise
from bayesirl.inference.marginals import irregular, main_size, prior_range
from bayesirl.inference.mcmc.mass_matrix import colour
from bayesirl.inference.modes import Modes, explore, is_trap, rough_optimum, weigh
from bayesirl.inference.optimise.local import Density, Optimum, optimise
from bayesirl.inference.prior import PRIOR_DRAWS, prior_draws
from bayesirl.inference.propriety import free_direction, refuse_improper, refuse_plainly_improper
from bayesirl.inference.search_points import LARGEST_SEARCHED, search_points
from bayesirl.inference.target import Target, Vector

SEARCH_ROUNDS = 6  # the most batches of further starts
LARGEST_NETWORK = 30  # weights, above which each chain just starts at an optimum of its own


class Start(NamedTuple):
    points: Vector  # [chain, coordinate]
    root: Any  # of a rough covariance: a matrix, its diagonal, or a `BlockRoot`
    modes: Modes | None = None  # in the main coordinates, if several hold mass
    #: Prior draws of each coordinate on which local steps would mix badly.
    marginals: dict[int, Vector] | None = None
    centre: Vector | None = None  # the largest mode, unless there is noise
    cone: bool = False  # whether the likelihood is the same all along each ray from the origin


def initial_points(target: Target, chains: int, rng: np.random.Generator) -> Start:
    """Scatter chains around the modes found by optimising from all over the prior's range.

    Samplers that are tried in turn have the same random numbers, and so share one search.
    """
    key = (chains, repr(rng.bit_generator.state))
    if key not in target.searches:
        target.searches[key] = _search(target, chains, rng), rng.bit_generator.state
    start, rng.bit_generator.state = target.searches[key]
    return start


def _search(target: Target, chains: int, rng: np.random.Generator) -> Start:
    refuse_plainly_improper(target)
    if target.constrained:
        return _within_constraints(target, chains, rng)
    with compiling(target):
        size, draws = main_size(target), prior_range(target, rng)
    points = np.array([feasible(target, rng) for _ in range(chains)])
    if draws is not None:  # the first stays near the origin, where vague priors' modes often are
        for point, draw in zip(points[1:], draws, strict=False):
            if np.isfinite(without_noise(target, size)(draw)[0]):
                point[:size] = draw
    marked = np.zeros(size, bool) if draws is None else irregular(draws)
    if (surrogate := target.surrogate()).no_gradient:
        marked |= size <= LARGEST_SEARCHED  # with no search, proposals must find the modes
    marginals = None if draws is None else {int(n): draws[:, n] for n in np.flatnonzero(marked)}
    if surrogate.no_gradient:
        return Start(points, identity(target.size), None, marginals)

    held = hyperparameters(target)[:size]
    alike = getattr(target.model and target.model.reward, "reordered_like", None)
    components = max((b.span.stop for b in target.blocks if is_scoped(b.name)), default=0)
    # Components that cannot be relabelled would show each of their orders as a mode, and a large
    # network each bend of a ridge that NUTS can follow.
    searched = bool(alike) if components else not alike or size <= LARGEST_NETWORK
    shape, density = target.surrogate(0), without_noise(surrogate, size)
    start, mode = around_modes(
        density,
        points[:, :size],
        ~held,
        rng,
        smooth=target.model is not None and target.model.smooth,
        shape=without_noise(shape, size),
        alike=alike and partial(alike, size=components),
        search=partial(search_points, target, draws, rng) if searched else None,
    )
    if any(block.improper for block in target.blocks):
        top = mode if held.any() else optimise(density, mode).x
        refuse_improper(free_direction(surrogate, np.pad(top, (0, target.size - size))))
    root = with_noise(shape, mode, start.root, target.size)
    points = np.pad(start.points, ((0, 0), (0, target.size - size)))
    if isinstance(root, BlockRoot):
        _scatter(surrogate, points, root._replace(dense=0 * root.dense), rng)
    cone = bool(target.model and target.model.scale_free)
    cone &= [block.kind for block in target.blocks] == ["real"]
    return Start(points, root, start.modes, marginals, mode if size == target.size else None, cone)


@contextmanager
def compiling(target: Target) -> Iterator[None]:
    """Compile the model on another core meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call, target.program, np.zeros(target.size), target.cold)
        yield


def without_noise(target: Target, size: int) -> Density:
    """Return the density of the first `size` coordinates, with the others at 0."""

    def density(x: Vector) -> tuple[float, Vector]:
        value, gradient = target(np.pad(x, (0, target.size - size)))
        return value, gradient[:size]

    return target if size == target.size else density


def _within_constraints(target: Target, chains: int, rng: np.random.Generator) -> Start:
    """A mode lies on the boundary, often in a corner, so start around the centre instead."""
    if any(block.improper for block in target.blocks):
        refuse_improper("the rewards that make a policy optimal go on for ever")
    constraints = HardConstraints(target, rng)
    low, high = np.quantile(prior_draws(target, PRIOR_DRAWS, rng), [0.16, 0.84], axis=0)
    centre, root = constraints.centre(constraints.inside(rng), (high - low) / 2 + 1e-9)
    points = np.tile(centre, (chains, 1))
    _scatter(target, points, root, rng)
    if not np.isfinite(target(points[0])[0]):
        raise ValueError("No reward that the prior allows meets the hard constraints.")
    return Start(points, root)


def _scatter(density: Density, points: Vector, root: Any, rng: np.random.Generator) -> None:
    for point in points:
        step = colour(root, rng.normal(size=len(point)))
        floor = density(point)[0] - 20 - 2 * len(point)
        point += next(
            (s * step for s in 0.5 ** np.arange(20) if density(point + s * step)[0] > floor), 0
        )


def around_modes(
    density: Density,
    points: Vector,
    moving: NDArray[np.bool_],
    rng: np.random.Generator,
    *,
    smooth: bool,
    shape: Density | None = None,
    alike: Callable[[Vector, Vector], Vector] | None = None,
    search: Callable[[Density, Vector], Vector] | None = None,
) -> tuple[Start, Vector]:
    """Optimise the `moving` coordinates, and whiten at the largest mode, which is also returned.

    The curvature is that of `shape`, if given. `alike` relabels a mode to resemble the best.
    `search` gives further starting points, from the best mode so far.
    """

    def optimum_from(x: Vector) -> Optimum:
        held = np.where(moving[:, None], [-np.inf, np.inf], x[:, None])
        return rough_optimum(density, x, None if moving.all() else held)

    def relabelled(found: list[Optimum]) -> list[Optimum]:
        return [own._replace(x=alike(own.x, best.x)) for own in found] if alike else found

    def more() -> list[Optimum]:
        starts = np.where(moving, search(density, best.x), best.x) if search else ()
        return relabelled([optimum_from(x) for x in starts if np.isfinite(density(x)[0])])

    optima = [optimum_from(x) for x in points]
    best = max(optima, key=lambda optimum: optimum.log_density)
    optima = relabelled(optima)
    if len(best.x) > LARGEST_MATRIX:
        points = np.array([(best if is_trap(own, best) else own).x for own in optima])
        return Start(points, identity(len(best.x))), best.x
    # Densities compare only under the same hyperparameters.
    found = explore(density, optima if search and moving.all() else [best], more, SEARCH_ROUNDS)
    modes = weigh(shape or density, found, smooth=smooth)
    chosen = np.arange(len(points)) % len(modes.centres)
    points = modes.centres[chosen]
    if len(found) == 1:  # else a chain might stay in a mode without mass
        points = np.array([(found[0] if is_trap(own, found[0]) else own).x for own in optima])
    for point, mode in zip(points, chosen, strict=True):
        _scatter(density, point[None], modes.roots[mode], rng)
    several = modes if len(modes.centres) > 1 else None
    return Start(points, modes.roots[0], several), modes.centres[0]


def rough_root(target: Target, x: Vector, *, smooth: bool) -> Any:
    """Whiten at `x`, if a matrix is affordable."""
    size = main_size(target)
    root = identity(size)
    if root.ndim == 2:
        root = whitening(without_noise(target, size), x[:size], smooth=smooth)
    return with_noise(target, x[:size], root, target.size)


def identity(size: int) -> Vector:
    return np.eye(size) if size <= LARGEST_MATRIX else np.ones(size)


def feasible(target: Target, rng: np.random.Generator, spread: float = 2.0) -> Vector:
    """Return a random point near the origin, or failing that any, whose density is not zero."""

    def candidates() -> Any:
        for attempt in range(20):
            yield rng.uniform(-spread, spread, target.size) * 0.7**attempt
        for depth in 2.0 ** np.arange(12):  # without discounting, only low rewards may do
            yield rng.uniform(-1, 1, target.size) - depth
        if not any(block.improper for block in target.blocks):
            yield from prior_draws(target, PRIOR_DRAWS, rng)
        for level in 2.0 ** np.arange(12):  # or high weights, if the features are costs
            yield rng.uniform(-1, 1, target.size) + level

    solved = False
    for x in candidates():
        for block in target.blocks:
            if block.kind == "discrete":
                x[block.span] = np.abs(x[block.span])
        x[main_size(target) :] = 0
        x = into_box(target.blocks, x) if target.space == "box" else x
        if np.isfinite(target(x)[0]):
            return x
        solved |= bool(target.evaluate(x).solved)
    if not solved and target.forbids:
        raise ValueError(
            f"{target.forbids}, and the prior allows no others, so no prior mass remains. Use a "
            "prior that allows negative rewards or, in an MDP, a discount below 1 or a horizon."
        )
    raise ValueError(
        "The log density or its gradient is NaN or infinite at every point tried. Check the prior: "
        "scales must be positive, and a function must return finite numbers."
    )


def hyperparameters(target: Target) -> NDArray[np.bool_]:
    """Mark the coordinates that other unknowns' priors depend on. Their joint mode is a trap."""
    marked = np.zeros(target.size, dtype=bool)
    if len(target.blocks) == 1:
        return marked

    def densities(**values: Array) -> dict[str, Array]:
        with handlers.block(), handlers.trace() as sites, handlers.substitute(None, values):
            target.declare_unknowns()
        main = {k: s for k, s in sites.items() if is_latent(s) and not is_noise(k)}
        return {k: s["fn"].log_prob(s["value"]) for k, s in main.items()}

    shapes = {block.name: target.shapes.sites[block.name] for block in target.blocks}
    with TRACING, jax.enable_x64(True):
        examples = {name: np.zeros(s.shape, s.dtype) for name, s in shapes.items()}
        needs = eval_provenance(densities, **examples)
    for block in target.blocks:
        marked[block.span] = any(block.name in on for k, on in needs.items() if k != block.name)
    return marked
