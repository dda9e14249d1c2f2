"""What a backend hands back."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from bayesirl.inference.convergence import Worst, worst_of
from bayesirl.inference.size import MOST_ENTRIES
from bayesirl.inference.target import Target


@dataclass
class Outcome:
    """Points in a target's coordinates, and what the backend has to say about them."""

    method: str
    target: Target
    points: NDArray[Any]  # [chain, draw, coordinate]
    stats: dict[str, NDArray[Any]] = field(default_factory=dict)  # each [chain, draw]
    #: Reasons not to trust the result, each with what to try. `fit` warns of them.
    problems: list[str] = field(default_factory=list)
    #: Things to know when reading it.
    notes: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    #: The sites' values, with one leading axis, if the backend has them already.
    sites: dict[str, NDArray[Any]] | None = None
    standard_errors: dict[str, NDArray[Any]] | None = None

    @property
    def rows(self) -> NDArray[Any]:
        """The points, chain after chain."""
        return self.points.reshape(-1, self.points.shape[-1])

    def find_sites(self) -> dict[str, NDArray[Any]]:
        """Return the sites' values at each row, less derived ones that would be too large."""
        if self.sites is None:
            target, needed = self.target, self._parameters()
            sizes = {name: len(self.rows) * s.size for name, s in target.shapes.sites.items()}
            kept = [name for name, size in sizes.items() if name in needed or size <= MOST_ENTRIES]
            self.sites = target.gather(self.rows, sites=kept)["sites"]
        return self.sites

    def worst(self) -> Worst:
        """Judge the convergence of the unknowns, and of the parameters that they make."""
        sites, shape = self.find_sites(), self.points.shape[:2]
        return worst_of(
            {k: sites[k].reshape(shape + sites[k].shape[1:]) for k in self._parameters()}
        )

    def _parameters(self) -> list[str]:
        model = self.target.model
        made = filter(None, [model.reward.site, model.direction]) if model else ()
        return [*(block.name for block in self.target.blocks), *made]
