"""Bayesian inverse reinforcement learning on NumPyro, JAX and ArviZ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesirl import priors, worlds
from bayesirl.agents import Agent, Boltzmann, SoftOptimal
from bayesirl.demonstrations import Demonstrations
from bayesirl.evidence import (
    Choices,
    Evidence,
    Judgement,
    Preferences,
    RankedExperts,
    Ranking,
    Ratings,
    RobustChoices,
    RWSDMatch,
    Scores,
)
from bayesirl.mdp import MDP
from bayesirl.model import Model
from bayesirl.planning import Plan, occupancy, plan, simulate
from bayesirl.priors import Flat
from bayesirl.ranks import rank_difference, rwsd
from bayesirl.rewards import LinearReward, Reward, StateActionReward, StateReward
from bayesirl.several import DPMixture, Hierarchical, Mixture, SpatialSubgoals, Subgoals, Switching
from bayesirl.version import __version__

if TYPE_CHECKING:
    from bayesirl import datasets
    from bayesirl.analysis import (
        best_action_probability,
        cluster_count,
        clusters,
        co_assignment,
        membership,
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
    "cluster_count": "analysis",
    "clusters": "analysis",
    "co_assignment": "analysis",
    "datasets": "datasets",
    "fit": "inference",
    "fit_many": "inference",
    "log_likelihood": "inference",
    "membership": "analysis",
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
    "Agent",
    "Boltzmann",
    "Choices",
    "ConvergenceWarning",
    "DPMixture",
    "Demonstrations",
    "Evidence",
    "Flat",
    "Hierarchical",
    "Judgement",
    "LinearReward",
    "Mixture",
    "Model",
    "Plan",
    "Preferences",
    "RWSDMatch",
    "RankedExperts",
    "Ranking",
    "Ratings",
    "Reward",
    "RobustChoices",
    "Scores",
    "SoftOptimal",
    "SpatialSubgoals",
    "StateActionReward",
    "StateReward",
    "Subgoals",
    "Switching",
    "__version__",
    "best_action_probability",
    "cluster_count",
    "clusters",
    "co_assignment",
    "datasets",
    "fit",
    "fit_many",
    "log_likelihood",
    "membership",
    "occupancy",
    "plan",
    "plot_cluster_count",
    "plot_co_assignment",
    "plot_episode",
    "plot_policy",
    "plot_ranks",
    "plot_reward",
    "plot_violins",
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
