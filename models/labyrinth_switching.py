"""Do mice in a maze switch between goals? (Rosenberg, Zhang, Perona & Meister, 2021)

World: a binary tree of 127 junctions and dead ends, with water at one dead end.
Prior: three rewards, each standard normal in each place, and a sticky Markov chain over them.

No reward peaks at the water, since a dead end's reward trades off against its junction's, so look
at where each one's policy leads. A better fit does not prove that goals switch: any memory of the
last step also predicts well.
"""

import numpy as np
import numpyro.distributions as dist

import bayesirl as birl

LEAVES = slice(63, None)


def build(episodes="train", components=3):
    maze, reward = birl.datasets.labyrinth(), birl.StateReward(dist.Normal(0, 1))
    return birl.Model(
        maze.mdp,
        birl.Switching(reward, components) if components > 1 else reward,
        birl.Choices(getattr(maze, episodes), birl.SoftOptimal()),
    )


def held_out(idata, components):
    """Nats for each decision of the test episodes."""
    model = build("test", components)
    total = birl.log_likelihood(idata, model)["choices"].sum().item()
    return total / model.evidence["choices"].demos.n_decisions


def at_the_water(idata):
    """For each reward: of the time that its policy spends in dead ends, the share at the water."""
    maze, shares = birl.datasets.labyrinth(), []
    for reward in idata["posterior"]["reward"].values.reshape(-1, maze.mdp.n_states):
        policy = birl.SoftOptimal().policy(maze.mdp, reward)
        moves = np.einsum("sa,sat->ts", policy, maze.mdp.to_dense())
        stationary = np.linalg.solve(np.eye(len(moves)) - moves + 1, np.ones(len(moves)))
        shares.append(max(stationary[maze.water], 0) / stationary[LEAVES].sum())
    return np.array(shares)


if __name__ == "__main__":
    for components in (1, 3):
        idata = birl.fit(model := build(components=components), "map")
        print(model, f"Held out: {held_out(idata, components):.6f} nats a decision.", sep="\n")
        print(f"Share of dead-end time at the water: {at_the_water(idata).round(2)}\n")
    print(birl.summary(idata, "switch"))
    birl.plot_episode(idata).figure.savefig("labyrinth_switching.png")
