"""MDPs and demonstrations from tidy CSV files and DataFrames."""

from bayesirl.io.episodes import read_demonstrations
from bayesirl.io.transitions import read_mdp

__all__ = ["read_demonstrations", "read_mdp"]
