"""The mathematics of rankings: those that people give, and those that a reward induces."""

from bayesirl.ranks.statistics import rank_difference, rwsd

__all__ = ["rank_difference", "rwsd"]
