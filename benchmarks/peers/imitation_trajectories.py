"""Save three rollouts as imitation does, to the folder given: tests/data/imitation_rollouts."""

import sys

import numpy as np
from imitation.data import rollout, serialize
from imitation.util.util import make_vec_env

rng = np.random.default_rng(0)
lake = make_vec_env("FrozenLake-v1", n_envs=1, rng=rng)
found = rollout.generate_trajectories(
    lambda seen, *_: (np.ones(len(seen), int), None), lake, rollout.make_min_episodes(3), rng=rng
)
serialize.save(sys.argv[1], found)
print([(own.obs.tolist(), own.acts.tolist()) for own in found])
