"""Bayesian inverse reinforcement learning on NumPyro, JAX and ArviZ."""

from bayesirl.demonstrations import Demonstrations
from bayesirl.mdp import MDP

__all__ = ["MDP", "Demonstrations"]
