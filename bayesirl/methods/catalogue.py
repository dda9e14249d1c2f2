"""The list of named methods, from which the command and the manual both print."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from bayesirl.priors import Prior
from bayesirl.rewards import LinearReward, Reward, StateReward


class Method(NamedTuple):
    """A published method, as a prior and a likelihood."""

    name: str
    likelihood: str
    prior: str
    source: str
    loss_based: bool
    build: Callable[..., Any]


METHODS: dict[str, Method] = {}


def listed[Maker: Callable[..., Any]](
    likelihood: str, prior: str, source: str, *, loss: bool = False
) -> Callable[[Maker], Maker]:
    """Enter a function in the list, under its own name."""

    def enter(build: Maker) -> Maker:
        METHODS[build.__name__] = Method(build.__name__, likelihood, prior, source, loss, build)
        return build

    return enter


def table(*, markdown: bool = False) -> str:
    """Return every method with its likelihood, prior and source, as text.

    Examples
    --------
    >>> print(table().splitlines()[0])
    birl (Ramachandran & Amir 2007)
    """
    rows = [m._replace(likelihood="Loss: " * m.loss_based + m.likelihood) for m in METHODS.values()]
    if markdown:
        lines = [f"| `{m.name}` | {m.likelihood} | {m.prior} | {m.source} |" for m in rows]
        return "\n".join(["| Method | Likelihood | Prior | Source |", "|---|---|---|---|", *lines])
    return "\n".join(
        f"{m.name} ({m.source})\n    likelihood  {m.likelihood}\n    prior       {m.prior}"
        for m in rows
    )


def form(features: ArrayLike | None, prior: Prior) -> Reward:
    """Return a linear reward, or without features one reward for each state."""
    return StateReward(prior) if features is None else LinearReward(features, prior)
