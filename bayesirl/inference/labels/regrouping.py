"""Proposals that send some owners from one component to another."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

Labels = NDArray[np.int64]


class Proposal(NamedTuple):
    labels: Labels
    slots: tuple[int, int]  # the two components that change
    log_ratio: float  # of the chances of proposing the way back, and the way there


def propose(labels: Labels, count: int, rng: np.random.Generator) -> Proposal | None:
    """Propose to move one owner, to split a cluster, or to merge two."""
    if len(labels) < 2 or count < 2:
        return None
    empty = np.flatnonzero(np.bincount(labels, minlength=count) == 0)
    return (_transfer if rng.random() < 0.5 else _split_or_merge)(labels, empty, count, rng)


def _transfer(
    labels: Labels, empty: Labels, count: int, rng: np.random.Generator
) -> Proposal | None:
    """Each other cluster is as likely a goal as all empty components together."""

    def chances(labels: Labels) -> NDArray[np.float64]:
        sizes = np.bincount(labels, minlength=count)
        weights = np.where(sizes, 1, (sizes[labels[owner]] > 1) / max((sizes == 0).sum(), 1))
        weights[labels[owner]] = 0
        return weights / weights.sum()

    owner, moved = rng.integers(len(labels)), labels.copy()
    there = chances(labels)
    source, moved[owner] = labels[owner], (goal := rng.choice(count, p=there))
    return Proposal(moved, (source, goal), np.log(chances(moved)[source] / there[goal]))


def _split_or_merge(
    labels: Labels, empty: Labels, count: int, rng: np.random.Generator
) -> Proposal | None:
    """Two owners part or come together (Jain & Neal, 2004). A Pólya urn shares out the rest."""
    stays, goes = rng.choice(len(labels), 2, replace=False)
    source, moved = labels[goes], labels.copy()
    if split := source == labels[stays]:
        if not len(empty):
            return None
        going = (labels == source) & (rng.random(len(labels)) < rng.random())
        going[[stays, goes]], goal = (False, True), rng.choice(empty)
    else:
        going, goal = labels == source, labels[stays]
    moved[going] = goal
    apart = moved if split else labels
    sizes = [(apart == apart[owner]).sum() for owner in (stays, goes)]
    log_chance = betaln(*sizes) - np.log(len(empty) + (not split))
    return Proposal(moved, (source, goal), -log_chance if split else log_chance)
