"""Pictures of a result. Each takes ``ax=None`` and returns its axes."""

from bayesirl.plots.policy import plot_policy
from bayesirl.plots.reward import plot_reward

__all__ = ["plot_policy", "plot_reward"]
