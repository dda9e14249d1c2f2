"""Several rewards in one model, and who or what moment follows which."""

from bayesirl.several.base import Several
from bayesirl.several.hierarchy import Hierarchical
from bayesirl.several.mixture import DPMixture, Mixture
from bayesirl.several.subgoals import SpatialSubgoals, Subgoals
from bayesirl.several.switching import Switching

__all__ = [
    "DPMixture",
    "Hierarchical",
    "Mixture",
    "Several",
    "SpatialSubgoals",
    "Subgoals",
    "Switching",
]
