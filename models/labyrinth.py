"""Where in a maze do mice like to be? (Rosenberg, Zhang, Perona & Meister, 2021)

World: a binary tree of 127 junctions and dead ends, with water at one dead end.
Prior: an independent standard normal reward for each place.

One fixed reward does not peak at the water: a dead end's reward trades off against its junction's.
"""

import numpyro.distributions as dist

import bayesirl as birl


def build(episodes="train"):
    maze = birl.datasets.labyrinth()
    return birl.Model(
        maze.mdp,
        birl.StateReward(dist.Normal(0, 1)),
        birl.Choices(getattr(maze, episodes), birl.SoftOptimal()),
    )


if __name__ == "__main__":
    model, held_out = build(), build("test")
    score = birl.log_likelihood(birl.fit(model, "map"), held_out)["choices"].sum()
    decisions = held_out.evidence["choices"].demos.n_decisions
    print(model, f"The mode scores {score / decisions:.6f} nats a held-out decision.", sep="\n\n")
    print(birl.summary(birl.fit(model)))
