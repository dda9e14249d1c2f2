"""What do ranked episodes say of FrozenLake's reward? (Sarkar, 2019, chapter 6)

World: the slippery 4×4 lake. An optimal player's episodes are ranked: successes first, then shorter
ones first.
Prior: an independent standard normal reward for each cell.

Run as a script, it reproduces the thesis's table from 40 runs of 20,000 episodes, and draws its
figures.
"""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist

import bayesirl as birl

LAKE = birl.worlds.frozen_lake(4, discount=0.99)
CELLS = "".join(birl.worlds.FROZEN_LAKES[4])
GOAL = np.array([cell == "G" for cell in CELLS], dtype=float)


def first_best(mdp, reward):
    """The optimal policy, with ties going to the first action."""
    return np.eye(mdp.n_actions)[np.argmax(birl.plan(mdp, reward).policy > 0, axis=1)]


def ranked_episodes(episodes=20_000, seed=0):
    expert, unlimited = SimpleNamespace(policy=first_best), 10_000
    demos = birl.simulate(LAKE, GOAL, expert, episodes=episodes, steps=unlimited, seed=seed)
    succeeded = GOAL[demos.states[np.cumsum(demos.lengths) - 1]]
    return demos, np.unique(demos.lengths - 2 * unlimited * succeeded, return_inverse=True)[1] + 1


def thesis_runs(runs=40):
    """The RWSD of each run, rescaled to [0, 1] as the thesis prints it."""
    tables = np.array([birl.rwsd(LAKE, *ranked_episodes(seed=seed)) for seed in range(runs)])
    return (tables - tables.min(axis=1, keepdims=True)) / np.ptp(tables, axis=1, keepdims=True)


def success(reward, steps=100):
    """The chance that planning on `reward` reaches the goal in time."""
    moves = np.einsum("sa,sat->st", first_best(LAKE, reward), LAKE.to_dense())
    moves[LAKE.terminal] = np.eye(LAKE.n_states)[LAKE.terminal]
    return LAKE.initial @ np.linalg.matrix_power(moves, steps) @ GOAL


def build(episodes=200, evidence=birl.RWSDMatch):
    return birl.Model(
        LAKE, birl.StateReward(dist.Normal(0, 1)), evidence(*ranked_episodes(episodes))
    )


if __name__ == "__main__":
    runs = thesis_runs()
    with np.printoptions(formatter={"float": "{:.2e}".format}):
        deviations = str(runs.std(axis=0).reshape(4, 4))
    print("Mean", runs.mean(axis=0).round(2).reshape(4, 4), "Deviation", deviations, sep="\n")

    rewards, ranked = {"the true reward": GOAL, "the table": runs.mean(axis=0)}, ranked_episodes()
    for distance in ("edit", "set"):
        difference = birl.rank_difference(LAKE, *ranked, distance=distance)
        rewards[f"Algorithm 1 with {distance} distance"] = difference
    for evidence in (birl.RWSDMatch, birl.Ranking):
        idata = birl.fit(build(evidence=evidence))
        rewards[evidence.__name__] = idata["posterior"]["reward"].mean(("chain", "draw")).values
    for name, reward in rewards.items():
        print(f"Planning on {name} succeeds {success(reward):.2f} of the time.")

    figure, axes = plt.subplots(1, 3, figsize=(15, 5), layout="constrained")
    birl.plot_violins(runs, ax=axes[0])
    birl.plot_violins(runs, [{"F": "frozen", "H": "hole"}.get(cell) for cell in CELLS], ax=axes[1])
    birl.plot_ranks(idata, ax=axes[2])
    figure.savefig("frozen_lake_ranks.png")
