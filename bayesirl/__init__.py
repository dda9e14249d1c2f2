"""Bayesian inverse reinforcement learning on NumPyro, JAX and ArviZ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesirl import priors, worlds
from bayesirl.agents import Agent, Boltzmann, MaxEnt, SoftOptimal
from bayesirl.demonstrations import Demonstrations
from bayesirl.evidence import (
    Advice,
    Choices,
    Evidence,
    Failures,
    Judgement,
    Leveraged,
    Optimality,
    Paths,
    PolicyMatch,
    PolicyPool,
    Preferences,
    RankedExperts,
    Ranking,
    Ratings,
    RobustChoices,
    Routes,
    RWSDMatch,
    Scores,
    ValueGap,
)
from bayesirl.expert import behaviour_cloning
from bayesirl.mdp import MDP
from bayesirl.model import Model
from bayesirl.planning import Plan, occupancy, plan, simulate
from bayesirl.priors import Flat
from bayesirl.ranks import rank_difference, rwsd
from bayesirl.rewards import (
    FunctionReward,
    LinearReward,
    NeuralReward,
    Offset,
    Pinned,
    Reward,
    StateActionReward,
    StateReward,
    TransitionReward,
)
from bayesirl.several import DPMixture, Hierarchical, Mixture, SpatialSubgoals, Subgoals, Switching
from bayesirl.version import __version__

if TYPE_CHECKING:
    from bayesirl import datasets, methods, metrics
    from bayesirl.analysis import (
        best_action_probability,
        best_policy,
        cluster_count,
        clusters,
        co_assignment,
        destination_probability,
        membership,
        mixed_policy,
        predict_reward,
        return_draws,
        reward_draws,
        summary,
        suspects,
    )
    from bayesirl.inference import (
        ConvergenceWarning,
        fit,
        fit_many,
        log_likelihood,
    )
    from bayesirl.io import read_demonstrations, read_mdp
    from bayesirl.plots import (
        plot_cluster_count,
        plot_co_assignment,
        plot_episode,
        plot_policy,
        plot_ranks,
        plot_reward,
        plot_violins,
    )

# These need pandas, xarray, ArviZ or matplotlib, so they load on first use.
_LAZY = {
    "ConvergenceWarning": "inference",
    "best_action_probability": "analysis",
    "best_policy": "analysis",
    "cluster_count": "analysis",
    "clusters": "analysis",
    "co_assignment": "analysis",
    "datasets": "datasets",
    "fit": "inference",
    "fit_many": "inference",
    "log_likelihood": "inference",
    "membership": "analysis",
    "methods": "methods",
    "metrics": "metrics",
    "mixed_policy": "analysis",
    "predict_reward": "analysis",
    "destination_probability": "analysis",
    "plot_cluster_count": "plots",
    "plot_co_assignment": "plots",
    "plot_episode": "plots",
    "plot_policy": "plots",
    "plot_ranks": "plots",
    "plot_reward": "plots",
    "plot_violins": "plots",
    "read_demonstrations": "io",
    "read_mdp": "io",
    "return_draws": "analysis",
    "reward_draws": "analysis",
    "summary": "analysis",
    "suspects": "analysis",
}

__all__ = [
    "MDP",
    "Advice",
    "Agent",
    "Boltzmann",
    "Choices",
    "ConvergenceWarning",
    "DPMixture",
    "Demonstrations",
    "Evidence",
    "Failures",
    "Flat",
    "FunctionReward",
    "Hierarchical",
    "Judgement",
    "Leveraged",
    "LinearReward",
    "MaxEnt",
    "Mixture",
    "Model",
    "NeuralReward",
    "Offset",
    "Optimality",
    "Paths",
    "Pinned",
    "Plan",
    "PolicyMatch",
    "PolicyPool",
    "Preferences",
    "RWSDMatch",
    "RankedExperts",
    "Ranking",
    "Ratings",
    "Reward",
    "RobustChoices",
    "Routes",
    "Scores",
    "SoftOptimal",
    "SpatialSubgoals",
    "StateActionReward",
    "StateReward",
    "Subgoals",
    "Switching",
    "TransitionReward",
    "ValueGap",
    "__version__",
    "behaviour_cloning",
    "best_action_probability",
    "best_policy",
    "cluster_count",
    "clusters",
    "co_assignment",
    "datasets",
    "destination_probability",
    "fit",
    "fit_many",
    "log_likelihood",
    "membership",
    "methods",
    "metrics",
    "mixed_policy",
    "occupancy",
    "plan",
    "plot_cluster_count",
    "plot_co_assignment",
    "plot_episode",
    "plot_policy",
    "plot_ranks",
    "plot_reward",
    "plot_violins",
    "predict_reward",
    "priors",
    "rank_difference",
    "read_demonstrations",
    "read_mdp",
    "return_draws",
    "reward_draws",
    "rwsd",
    "simulate",
    "summary",
    "suspects",
    "worlds",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'bayesirl' has no attribute {name!r}")
    module = import_module(f"bayesirl.{_LAZY[name]}")
    return module if name == _LAZY[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
