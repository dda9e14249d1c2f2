"""What do clinicians treating sepsis seem to value, and how far are they from the best for it?

World: ICU-Sepsis (Choudhary, Gupta & Thomas, 2024): 716 states, 5 × 5 doses of fluid and
vasopressor, and discount 1. The episodes are simulated from the clinicians' estimated policy.
Prior: Normal(0, 10) on the weights of a few features. This shows the method; it is not medicine.

Run it with a folder that holds the benchmark as tables: transitions.csv (state, action, next_state,
probability), states.csv (initial_probability, terminal, sofa), expert_policy.csv (state, action,
probability) and demos.csv.
"""

import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse

import bayesirl as birl

STATES, ACTIONS, SURVIVAL = 716, 25, 714


def load(folder):
    """Return the MDP, its states' table, the clinicians' policy, and which pairs were listed."""
    moves, states, chosen = (
        pd.read_csv(Path(folder, f"{name}.csv"))
        for name in ("transitions", "states", "expert_policy")
    )
    transitions = np.zeros((STATES, ACTIONS, STATES))
    transitions[moves.state, moves.action, moves.next_state] = moves.probability
    listed = transitions.any(axis=2)
    usual = transitions.sum(axis=1) / np.maximum(listed.sum(axis=1), 1)[:, None]
    transitions = np.where(listed[..., None], transitions, usual[:, None])  # as the benchmark says
    mdp = birl.MDP(
        transitions, discount=1, terminal=states.terminal, initial=states.initial_probability
    )
    policy = sparse.coo_array((chosen.probability, (chosen.state, chosen.action)), listed.shape)
    return mdp, states, policy.toarray(), listed


def build(folder):
    mdp, states, _, listed = load(folder)
    fluid, vasopressor = np.divmod(np.arange(ACTIONS), 5)
    features = {
        "survival": mdp.to_dense()[..., SURVIVAL],
        "each step": 1.0,
        "organ failure": states.sofa.to_numpy()[:, None] / 10,
        "fluid": fluid / 4,
        "vasopressor": vasopressor / 4,
        "rare treatment": ~listed,
    }
    table = np.stack(np.broadcast_arrays(*features.values()), axis=-1)
    reward = birl.LinearReward(table, dist.Normal(0, 10), names=list(features))
    demos = birl.read_demonstrations(Path(folder, "demos.csv"), mdp)
    return birl.Model(mdp, reward, birl.Choices(demos, birl.SoftOptimal()))


if __name__ == "__main__":
    idata = birl.fit(build(sys.argv[1]), "laplace", draws=300)
    print(birl.summary(idata), end="\n\n")
    mdp, _, clinicians, _ = load(sys.argv[1])
    for name, policy in (("clinicians", clinicians), ("random", np.full(STATES, -1))):
        print(f"95% bound on the regret of {name}: {birl.regret_bound(idata, policy):.2f}")
