"""The benchmark problems. Each builds a model from the public API alone."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse

import bayesirl as birl

HARD, SOFT = birl.Boltzmann(1), birl.SoftOptimal(1)
WIDE = dist.Normal(0, 10)


class Case(NamedTuple):
    build: object
    method: str = "auto"
    peers: tuple[str, ...] = ("plain_numpyro",)


def data(*parts):
    if "BAYESIRL_TEST_DATA" not in os.environ:
        raise FileNotFoundError("set BAYESIRL_TEST_DATA to the folder of reference data sets")
    return Path(os.environ["BAYESIRL_TEST_DATA"], *parts)


def table_model(mdp, prior, demos, agent):
    return birl.Model(mdp, birl.StateReward(prior), birl.Choices(demos, agent))


def simulated(mdp, prior, agent, *, seed, episodes=10, steps=15):
    truth = np.random.default_rng(seed).normal(0, 2, mdp.n_states)
    demos = birl.simulate(mdp, truth, agent, episodes=episodes, steps=steps, seed=seed)
    return table_model(mdp, prior, demos, agent)


def grid(size, discount=0.9, **settings):
    return birl.worlds.gridworld(["." * size] * size, discount=discount, slip=0.15, **settings)


def random_sparse(n_states, seed, discount=0.9, n_actions=4, branching=3):
    rng, rows = np.random.default_rng(seed), n_states * n_actions
    chances = rng.dirichlet(np.ones(branching), rows).ravel()
    targets = rng.integers(n_states, size=rows * branching, dtype=np.int32)
    starts = np.arange(0, rows * branching + 1, branching, dtype=np.int32)
    transitions = sparse.csr_array((chances, targets, starts), shape=(rows, n_states))
    return birl.MDP(transitions, discount=discount)


def own_prior(shape):
    scale = numpyro.sample("scale", dist.LogNormal(1.5, 0.5))
    return scale * numpyro.sample("noise", dist.Normal(0, 1).expand(shape))


def valuewalk(size):
    saved = np.load(data("valuewalk_grids", f"grid{size}.npz"))
    mdp = birl.MDP(saved["transitions"], discount=0.9, terminal=saved["terminal"])
    lengths = np.unique(saved["demo_episode"], return_counts=True)[1]
    demos = birl.Demonstrations.from_rows(saved["demo_states"], saved["demo_actions"], lengths)
    return table_model(mdp, WIDE, demos, HARD)


def state_action():
    choices = simulated(grid(7), WIDE, HARD, seed=9).evidence["choices"]
    return birl.Model(choices.mdp, birl.StateActionReward(WIDE), choices)


def labyrinth():
    maze = birl.datasets.labyrinth()
    return table_model(maze.mdp, dist.Normal(0, 1), maze.train, SOFT)


def buses():
    fleet = birl.datasets.bus_engines()
    reward = birl.LinearReward(fleet.features, birl.Flat())
    return birl.Model(fleet.mdp, reward, birl.Choices(fleet.demos, SOFT))


def finite_horizon():
    mdp = grid(32, discount=1, horizon=64)
    truth = np.random.default_rng(0).normal(0, 0.3, mdp.n_states)
    return table_model(
        mdp, birl.Flat(), birl.simulate(mdp, truth, SOFT, episodes=200, seed=0), SOFT
    )


def careers():
    states = pd.read_csv(data("careers", "states.csv"))
    terminal = states["terminal"].to_numpy(bool)
    mdp = birl.read_mdp(
        data("careers", "transitions.csv"), discount=0.9, terminal=terminal, missing="unavailable"
    )
    school, _, white, blue, military = np.eye(5)
    extra = states["schooling"] - 10
    terms = [(action, np.ones(len(states))) for action in (school, white, blue, military)]
    terms += [(school, extra >= 2), (white, extra), (blue, extra)]
    terms += [(white, states["white"]), (blue, states["blue"]), (military, states["military"])]
    features = np.stack([np.outer(by_state, action) for action, by_state in terms], axis=-1)
    demos = birl.read_demonstrations(data("careers", "demos.csv"), mdp)
    return birl.Model(mdp, birl.LinearReward(features, birl.Flat()), birl.Choices(demos, SOFT))


def with_features(mdp):
    rng = np.random.default_rng(1)
    features = rng.normal(size=(mdp.n_states, 10))
    truth = features @ rng.normal(0, 0.3, 10)
    demos = birl.simulate(mdp, truth, SOFT, episodes=1000, steps=50, seed=0)
    return birl.Model(
        mdp, birl.LinearReward(features, dist.Normal(0, 1)), birl.Choices(demos, SOFT)
    )


def million():
    return with_features(random_sparse(1_000_000, 0, discount=0.95))


CASES = {
    "valuewalk-9": Case(lambda: valuewalk(3)),
    "valuewalk-36": Case(lambda: valuewalk(6)),
    "valuewalk-144": Case(lambda: valuewalk(12)),
    "grid-49-hard": Case(lambda: simulated(grid(7), WIDE, HARD, seed=1)),
    "grid-49-soft": Case(lambda: simulated(grid(7), WIDE, SOFT, seed=2)),
    "grid-64-uniform": Case(lambda: simulated(grid(8), dist.Uniform(-10, 10), HARD, seed=3)),
    "grid-64-own-prior": Case(lambda: simulated(grid(8), own_prior, HARD, seed=4), peers=()),
    "grid-100-discount-0.99": Case(lambda: simulated(grid(10, 0.99), WIDE, HARD, seed=5)),
    "random-100-laplace": Case(
        lambda: simulated(random_sparse(100, 6), dist.Laplace(0, 5), HARD, seed=6)
    ),
    "random-256-soft-student": Case(
        lambda: simulated(random_sparse(256, 7), dist.StudentT(5, 0, 5), SOFT, seed=7, episodes=30)
    ),
    "grid-49-state-action": Case(state_action, peers=()),
    "labyrinth": Case(labyrinth),
    "buses-map": Case(buses, "map", ("econirl_nfxp", "econirl_nfxp --defaults")),
    "buses": Case(buses, peers=()),
    "finite-horizon-map": Case(finite_horizon, "map", ("imitation_mce",)),
    "grid-1024-soft": Case(
        lambda: simulated(grid(32), dist.Normal(0, 2), SOFT, seed=8, episodes=200, steps=50),
        peers=(),
    ),
    "careers": Case(careers, peers=()),
    "grid-100k-discount-0.99": Case(lambda: with_features(grid(316, 0.99)), peers=()),
    "million-map": Case(million, "map", ()),
    "million-laplace": Case(million, "laplace", ()),
}
