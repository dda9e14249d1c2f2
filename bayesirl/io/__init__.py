"""MDPs and evidence from tables, and from other libraries."""

from bayesirl.io.attributes import read_features, read_states
from bayesirl.io.bins import Bins
from bayesirl.io.ecosystems import (
    from_flat,
    from_imitation,
    from_mdptoolbox,
    from_minari,
    from_quantecon,
    from_rollouts,
)
from bayesirl.io.episodes import read_demonstrations
from bayesirl.io.estimation import estimate_mdp
from bayesirl.io.files import File
from bayesirl.io.judgements import read_preferences, read_ranks
from bayesirl.io.transitions import read_mdp

__all__ = [
    "Bins",
    "File",
    "estimate_mdp",
    "from_flat",
    "from_imitation",
    "from_mdptoolbox",
    "from_minari",
    "from_quantecon",
    "from_rollouts",
    "read_demonstrations",
    "read_features",
    "read_mdp",
    "read_preferences",
    "read_ranks",
    "read_states",
]
