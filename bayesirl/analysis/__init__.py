"""Functions of a result's draws. They need no model, so they work on a loaded file."""

from bayesirl.analysis.belonging import cluster_count, clusters, co_assignment, membership, suspects
from bayesirl.analysis.draws import best_action_probability, reward_draws
from bayesirl.analysis.policies import best_policy, mixed_policy
from bayesirl.analysis.prediction import destination_probability, predict_reward
from bayesirl.analysis.returns import return_draws
from bayesirl.analysis.table import Summary, summary

__all__ = [
    "Summary",
    "best_action_probability",
    "best_policy",
    "cluster_count",
    "clusters",
    "co_assignment",
    "destination_probability",
    "membership",
    "mixed_policy",
    "predict_reward",
    "return_draws",
    "reward_draws",
    "summary",
    "suspects",
]
