"""Print imitation's policy and occupancy for a small problem: tests/data/imitation_mce.json."""

import json
from importlib.metadata import version

import numpy as np
from imitation.algorithms.mce_irl import mce_occupancy_measures, mce_partition_fh
from seals.base_envs import TabularModelPOMDP

rng = np.random.default_rng(0)
transitions = rng.multinomial(10, rng.dirichlet(np.full(5, 0.5), (5, 3))) / 10
initial, reward = np.array([0.5, 0.25, 0.25, 0, 0]), rng.normal(size=5).round(2)
world = TabularModelPOMDP(
    transition_matrix=transitions,
    observation_matrix=np.eye(5),
    reward_matrix=reward,
    horizon=4,
    initial_state_dist=initial,
)
found = {"imitation": version("imitation"), "horizon": 4, "cases": []}
found |= {"transitions": transitions, "initial": initial, "reward": reward}
for discount in (1.0, 0.8):
    policy = mce_partition_fh(world, discount=discount)[2]
    by_step = mce_occupancy_measures(world, pi=policy, discount=discount)[0]
    found["cases"].append({"discount": discount, "policy": policy, "occupancy_by_step": by_step})
print(json.dumps(found, default=np.ndarray.tolist))
