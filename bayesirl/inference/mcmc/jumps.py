"""Metropolis-Hastings moves that cross the valleys which local steps cannot.

One maps a point from its mode's Gaussian to another's, as in Pompe, Holmes & Łatuszyński (2020).
One redraws a coordinate from a histogram, and one rescales a reward whose scale the evidence cannot
see. All are exact, however poor their proposals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bayesirl.inference.mcmc.mass_matrix import refit
from bayesirl.inference.mcmc.segment import History
from bayesirl.inference.modes import MOST_MODES, Modes
from bayesirl.inference.starts import Start
from bayesirl.inference.target import Vector

MODE_JUMPS, MOST_REDRAWS, RESCALINGS = 3, 64, 3  # in one transition
BINS = 64
FEWEST_VISITS = 10  # from which a mode's Gaussian is refitted


class ModeJumps(NamedTuple):
    """Each point belongs to the mode whose Gaussian is densest there."""

    centres: Any
    roots: Any
    inverses: Any
    log_volumes: Any
    chances: Any  # of proposing each mode

    @classmethod
    def of(cls, modes: Modes) -> ModeJumps:
        """Propose every mode often, since the shares are rough."""
        chances = (np.exp(modes.log_shares) + 1 / len(modes.centres)) / 2
        # The symmetric root pairs like directions of two modes, where any other would rotate them.
        axes, scales, _ = np.linalg.svd(modes.roots)
        roots = axes * scales[:, None] @ axes.mT
        inverses = axes / scales[:, None] @ axes.mT
        return cls(modes.centres, roots, inverses, np.log(scales).sum(axis=1), chances)

    def whitened(self, point: Any) -> Any:
        """Return the point in each mode's own coordinates."""
        return (self.inverses @ (point[: self.centres.shape[1]] - self.centres)[..., None])[..., 0]

    def nearest(self, point: Any) -> Any:
        return ((self.whitened(point) ** 2).sum(axis=1) / 2 + self.log_volumes).argmin()

    def propose(self, point: Array, uniform: Array) -> tuple[Array, Array]:
        """Return a point, and the log of the Hastings ratio times the Jacobian."""
        old, new = self.nearest(point), _pick(self.chances, uniform[0])
        main = self.centres[new] + self.roots[new] @ self.whitened(point)[old]
        proposed = point.at[: len(main)].set(main)
        weights = self.log_volumes - jnp.log(self.chances)
        reversible = self.nearest(proposed) == new
        return proposed, jnp.where(reversible, weights[new] - weights[old], -jnp.inf)

    def refitted(self, points: Vector, gradients: Vector | None) -> ModeJumps:
        """Fit each Gaussian to the ``[draw, coordinate]`` points that belong to it."""
        centres, roots, size = self.centres.copy(), self.roots.copy(), self.centres.shape[1]
        members = np.array([self.nearest(x) for x in points]) == np.arange(len(centres))[:, None]
        for mode in np.flatnonzero(members.sum(axis=1) >= FEWEST_VISITS + size):
            own = members[mode]
            scores = None if gradients is None else gradients[None, own, :size]
            centres[mode] = points[own, :size].mean(axis=0)
            roots[mode] = refit(roots[mode], points[None, own, :size], scores)
        counts = members.sum(axis=1) + 1
        return self.of(Modes(centres, roots, np.log(counts / counts.sum())))


class Redraws(NamedTuple):
    """Histograms of some coordinates, with bins of about equal mass."""

    coordinates: Any
    prior: Any  # [coordinate, edge]
    edges: Any

    @classmethod
    def of(cls, marginals: dict[int, Vector]) -> Redraws:
        edges = np.quantile([*marginals.values()], np.linspace(0, 1, BINS + 1), axis=1).T
        return cls(np.array([*marginals]), edges, edges)

    def propose(self, point: Array, uniform: Array) -> tuple[Array, Array]:
        """Return a point, and the log of the Hastings ratio."""
        row = (uniform[0] * len(self.coordinates)).astype(int)
        at, edges = self.coordinates[row], self.edges[row]
        widths = jnp.diff(edges)
        chances = 0.7 / BINS + 0.3 * widths / widths.sum()  # so that a rare slab is proposed too
        old, new = (edges[1:-1] <= point[at]).sum(), _pick(chances, uniform[1])
        log_densities = jnp.log(chances / widths)
        inside = (edges[0] <= point[at]) & (point[at] <= edges[-1])
        ratio = jnp.where(inside, log_densities[old] - log_densities[new], -jnp.inf)
        return point.at[at].set(edges[new] + uniform[2] * widths[new]), ratio

    def refitted(self, points: Vector) -> Redraws:
        """Take half of the edges from the prior, and half from the posterior."""
        seen = np.quantile(points[:, self.coordinates], np.linspace(0, 1, BINS // 2), axis=0).T
        return self._replace(edges=np.sort(np.hstack([self.prior[:, ::2], seen])))


class Rescalings(NamedTuple):
    """Steps along a cone, which local steps follow slowly since its width changes."""

    width: Any  # of the change in the log of the length

    def propose(self, point: Array, uniform: Array) -> tuple[Array, Array]:
        """Return a point, and the log of the Jacobian."""
        growth = self.width * (2 * uniform[0] - 1)
        return point * jnp.exp(growth), len(point) * growth


class Jumps(NamedTuple):
    """The moves that a posterior needs. Most need none, and then nothing is compiled."""

    modes: ModeJumps | None = None
    redraws: Redraws | None = None
    rescalings: Rescalings | None = None

    @classmethod
    def of(cls, start: Start) -> Jumps:
        return cls(
            None if start.modes is None else ModeJumps.of(start.modes),
            Redraws.of(start.marginals) if start.marginals else None,
            Rescalings(np.float64(2.5 / start.points.shape[1] ** 0.5)) if start.cone else None,
        )

    def problems(self) -> list[str]:
        """Say so if there are more modes than the moves can reach."""
        if self.modes is None or self.redraws or len(self.modes.centres) <= MOST_MODES:
            return []
        return [
            f"The posterior has over {MOST_MODES} separate modes, and the chains may miss some. "
            "Try method='smc', or a prior that rules out equivalent modes."
        ]

    def refitted(self, history: History) -> Jumps:
        """Learn from a window of warm-up."""
        points = np.concatenate(history["point"])
        gradients = np.concatenate(history["_gradient"]) if "_gradient" in history else None
        return Jumps(
            self.modes and self.modes.refitted(points, gradients),
            self.redraws and self.redraws.refitted(points),
            self.rescalings,
        )

    def move(self, program: Callable[[Array, Any], Any], state: Any, key: Array) -> Any:
        """Update a state's `point`, `values`, `log_density` and, if it has one, `gradient`."""
        proposals = [own.propose for own in self if own]
        if not proposals:
            return state
        counts = [MODE_JUMPS] if self.modes else []
        counts += [min(2 + 2 * len(self.redraws.edges), MOST_REDRAWS)] if self.redraws else []
        counts += [RESCALINGS] if self.rescalings else []

        def step(state: Any, given: tuple[Any, Array]) -> tuple[Any, None]:
            kind, uniform = given
            point, ratio = jax.lax.switch(kind, proposals, state.point, uniform)
            possible = jnp.isfinite(ratio)
            found = program(jnp.where(possible, point, state.point), state.values)
            possible &= jnp.isfinite(found.log_density)
            new = state._replace(point=point, values=found.values, log_density=found.log_density)
            if hasattr(state, "gradient"):
                new = new._replace(gradient=found.gradient)
                possible &= jnp.isfinite(found.gradient).all()
            taken = possible & (jnp.log(uniform[3]) < found.log_density - state.log_density + ratio)
            return jax.tree.map(lambda a, b: jnp.where(taken, a, b), new, state), None

        kinds: Any = np.repeat(np.arange(len(counts)), counts)
        uniform = jax.random.uniform(key, (len(kinds), 4))
        if len(counts) > 1:  # either order is as likely, so that the whole is reversible
            coin = jax.random.bernoulli(jax.random.fold_in(key, 1))
            kinds = jnp.where(coin, kinds, kinds[::-1])
        return jax.lax.scan(step, state, (kinds, uniform))[0]


def _pick(chances: Array, uniform: Array) -> Array:
    return (chances.cumsum()[:-1] <= uniform).sum()
