"""Choi & Kim's (2012) world, and its posterior over partitions by a route of its own.

Each subset of the episodes gets its marginal likelihood from sequential Monte Carlo, on a solver
written for this one grid. The 203 partitions are then enumerated.
"""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, logsumexp, softmax

import bayesirl as birl

GRID = birl.worlds.gridworld(["." * 8] * 8, discount=0.9, slip=0.3)
BLOCK = (np.arange(64) // 16 * 4 + np.arange(64) % 8 // 2).astype(int)
OPTIMAL = SimpleNamespace(policy=lambda mdp, reward: birl.plan(mdp, reward).policy)


def instance(seed, agents=2, episodes=1, experts=3, agent=OPTIMAL):
    """Demonstrations by `agents` agents of each expert, and the expert behind each agent."""
    rng, shown = np.random.default_rng(seed), []
    for _ in range(experts):
        weights = np.zeros(16)
        weights[rng.choice(16, 5, replace=False)] = rng.uniform(-1, 1, 5)
        settings = {"episodes": agents * episodes, "steps": 40, "seed": int(rng.integers(2**31))}
        shown += birl.simulate(GRID, weights[BLOCK], agent, **settings)
    names = np.repeat(range(experts * agents), episodes)
    return birl.Demonstrations(shown, agents=names), np.repeat(range(experts), agents)


def model(demos):
    reward = birl.LinearReward(np.eye(16)[BLOCK], birl.priors.Uniform(-1, 1))
    return birl.Model(GRID, birl.DPMixture(reward), birl.Choices(demos, birl.Boltzmann(10)))


@jax.jit
def log_likelihoods(weights, counts):
    """[particle, owner], from [particle, 16] weights and [owner, action, state] counts."""
    reward = weights.T[BLOCK].reshape(8, 8, -1)

    def neighbours(v):  # up, right, down and left
        wide = jnp.pad(v, ((1, 1), (1, 1), (0, 0)), mode="edge")
        return wide[:-2, 1:-1], wide[1:-1, 2:], wide[2:, 1:-1], wide[1:-1, :-2]

    def sweep(_, v):
        a, b, c, d = neighbours(v)
        best = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
        return reward + 0.9 * (0.6 * best + 0.1 * (a + b + c + d))

    ahead = jnp.stack(neighbours(jax.lax.fori_loop(0, 80, sweep, reward)))
    log_policy = jax.nn.log_softmax(10 * 0.9 * 0.6 * ahead, axis=0)
    return (counts.reshape(len(counts), -1) @ log_policy.reshape(256, -1)).T


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [items[:1], *rest]
        for n, group in enumerate(rest):
            yield [*rest[:n], items[:1] + group, *rest[n + 1 :]]


def enumerated(demos, particles=512, moves=30, seed=0):
    """The probability that each pair of agents shares a cluster."""
    rng, count = np.random.default_rng(seed), demos.agents.max() + 1
    counts, acted = np.zeros((count, 4, 64), np.float32), demos.acted
    owner = demos.agents[demos.episode_of_row]
    np.add.at(counts, (owner[acted], demos.actions[acted], demos.states[acted]), 1)

    def score(x):
        return np.concatenate(
            [log_likelihoods(part, counts) for part in np.split(x, particles // 128)]
        )

    def add(x, held, new):
        """Temper one more agent in. Return the particles, and the log predictive probability."""
        found, heat, evidence, step = score(x), 0.0, 0.0, 0.3
        while heat < 1:
            rise = 1 - heat
            while 1 / (softmax(rise * found[:, new]) ** 2).sum() < 0.6 * particles:
                rise *= 0.8
            evidence += logsumexp(rise * found[:, new]) - np.log(particles)
            parents = rng.choice(
                particles, particles, p=softmax(rise * found[:, new].astype(float))
            )
            x, found, heat = x[parents], found[parents], heat + rise + 1e-12
            powers = np.isin(range(count), held) + heat * np.eye(count)[new]
            for _ in range(moves):
                y = x + step * (x[rng.permutation(particles)] - x[rng.permutation(particles)])
                there = score(y)
                taken = (there - found) @ powers > -rng.exponential(size=particles)
                taken &= np.abs(y).max(axis=1) < 1
                x[taken], found[taken] = y[taken], there[taken]
                step *= np.exp(taken.mean() - 0.25)
        return x, evidence

    clouds, evidence = {(): rng.uniform(-1, 1, (particles, 16))}, {(): 0.0}
    for size in range(1, count + 1):
        for group in itertools.combinations(range(count), size):
            parts = list(itertools.combinations(group, size - 1))
            # A group is dropped if part of it is e^15 times likelier as single agents.
            if size > 2 and any(
                evidence[part] < sum(evidence[n,] for n in part) - 15 for part in parts
            ):
                evidence[group] = -np.inf
                continue
            clouds[group], gain = add(clouds[group[:-1]], group[:-1], group[-1])
            evidence[group] = evidence[group[:-1]] + gain
    ways = list(partitions(tuple(range(count))))
    chances = softmax([sum(evidence[g] + gammaln(len(g)) for g in way) for way in ways])
    together = np.zeros((count, count))
    for way, chance in zip(ways, chances, strict=True):
        for group in way:
            together[np.ix_(group, group)] += chance
    return together
