"""One world of a given size, with every reward form and every kind of evidence for it."""

from copy import copy
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import bayesirl as birl
from bayesirl.core.evidence import owners_of

NORMAL, HARD, SOFT = dist.Normal(0, 1), birl.Boltzmann(2), birl.SoftOptimal()
BACKENDS = ("auto", "nuts", "policywalk", "smc", "map", "laplace", "vi")
#: Rows, columns, features, episodes and steps.
SIZES = {"tiny": (2, 3, 2, 8, 4), "small": (5, 6, 4, 40, 12), "large": (20, 25, 12, 1000, 30)}
SIZES["untuned"] = (14, 27, 9, 700, 24)


class Problem:
    """A slippery grid whose reward is linear in random features, and what was seen of it."""

    def __init__(self, size):
        self.rows, self.columns, n_features, self.episodes, self.steps = SIZES[size]
        self.mdp, rng = self.world(0.2), np.random.default_rng(41)
        self.features = rng.normal(size=(self.mdp.n_states, n_features)) / n_features**0.5
        self.truth = self.features @ rng.normal(size=n_features)
        self.noise = rng.gumbel(size=self.episodes)
        self.pairs = np.column_stack([rng.permutation(self.episodes)] * 2)
        self.pairs[:, 1] = np.roll(self.pairs[:, 1], 1)

    def world(self, slip):
        return birl.worlds.gridworld(["." * self.columns] * self.rows, discount=0.92, slip=slip)

    def simulate(self, agent, sign=1, seed=0):
        reward, settings = sign * self.truth, {"episodes": self.episodes, "steps": self.steps}
        return birl.simulate(self.mdp, reward, agent, **settings, seed=seed)

    def linear(self):
        return birl.LinearReward(self.features, NORMAL)

    @cached_property
    def demos(self):
        return birl.Demonstrations(list(self.simulate(SOFT)), agents=np.arange(self.episodes) % 4)

    @cached_property
    def wandering(self):
        return self.simulate(birl.Boltzmann(0), seed=1)

    @cached_property
    def scores(self):
        return np.array([self.truth[states].sum() for states, _ in self.wandering]) + self.noise

    @cached_property
    def ranks(self):
        return np.argsort(np.argsort(-self.scores)) + 1

    @cached_property
    def policy(self):
        return np.asarray(birl.plan(self.mdp, self.truth).policy).argmax(axis=1)

    @cached_property
    def roads(self):
        moves = {(s // 4, t) for s, t in zip(*self.mdp.transitions.nonzero(), strict=True)}
        return birl.worlds.Roads([(int(s), int(t), {"km": 1}) for s, t in sorted(moves) if s != t])

    @cached_property
    def routes(self):
        trips = [list(dict.fromkeys(states.tolist())) for states, _ in self.wandering]
        joined = {tuple(ends) for ends in np.array(self.roads.places)[self.roads.ends].tolist()}
        trips = [trip[:3] for trip in trips if len(trip) > 2]
        return [trip for trip in trips if tuple(trip[1:]) in joined]


def bump(features, centre):
    return jnp.exp(-((features - centre) ** 2).sum(-1))


def approvals(p):
    acted = p.wandering.acted
    return p.wandering.actions[acted] == p.policy[p.wandering.states[acted]]


FORMS = {
    "StateReward": lambda p: birl.StateReward(NORMAL),
    "StateActionReward": lambda p: birl.StateActionReward(NORMAL),
    "LinearReward": Problem.linear,
    "NeuralReward": lambda p: birl.NeuralReward(p.features, hidden=(4,)),
    "FunctionReward": lambda p: birl.FunctionReward(
        bump, p.features, {"centre": NORMAL.expand(p.features.shape[1:])}
    ),
    "TransitionReward": lambda p: birl.TransitionReward(p.mdp, NORMAL),
    "Pinned": lambda p: birl.Pinned(birl.StateReward(NORMAL), {0: p.truth[0]}),
    "Offset": lambda p: birl.Offset(birl.StateReward(NORMAL), p.truth / 2),
    "DPMixture": lambda p: birl.DPMixture(p.linear(), by=p.by),
    "Mixture": lambda p: birl.Mixture(p.linear(), 2, by=p.by),
    "Hierarchical": lambda p: birl.Hierarchical(p.linear(), by=p.by),
    "Switching": lambda p: birl.Switching(p.linear(), 2),
    "Subgoals": lambda p: birl.Subgoals(),
    "SpatialSubgoals": lambda p: birl.SpatialSubgoals(),
}
EVIDENCE = {
    "Choices": lambda p: birl.Choices(p.demos, SOFT),
    "Choices, Boltzmann": lambda p: birl.Choices(p.simulate(HARD), HARD),
    "RobustChoices": lambda p: birl.RobustChoices(p.demos, SOFT),
    "Paths": lambda p: birl.Paths(p.demos),
    "Leveraged": lambda p: birl.Leveraged(p.demos, SOFT, np.resize([1, 0.8], p.episodes)),
    "Feedback": lambda p: birl.Feedback(p.wandering, approvals(p)),
    "Ranking": lambda p: birl.Ranking(p.wandering, p.ranks),
    "Preferences": lambda p: birl.Preferences(
        p.wandering, p.pairs, np.less(*p.ranks[p.pairs.T]).astype(float)
    ),
    "Ratings": lambda p: birl.Ratings(p.wandering, -((p.ranks - 1) * 4 // p.episodes)),
    "Scores": lambda p: birl.Scores(p.wandering, p.scores),
    "RWSDMatch": lambda p: birl.RWSDMatch(p.wandering, p.ranks),
    "RankedExperts": lambda p: birl.RankedExperts(p.wandering, (p.ranks - 1) * 4 // p.episodes + 1),
    "Optimality": lambda p: birl.Optimality(p.policy),
    "Advice": lambda p: birl.Advice(p.policy, [(0, p.policy[0]), (3, p.policy[3])]),
    "PolicyPool": lambda p: birl.PolicyPool(p.demos, [p.policy * 0 + a for a in range(4)]),
    "ValueGap": lambda p: birl.ValueGap(p.demos),
    "PolicyMatch": lambda p: birl.PolicyMatch(p.demos, SOFT),
    "Failures": lambda p: birl.Failures(p.simulate(SOFT, sign=-1), SOFT),
    "Routes": lambda p: birl.Routes(p.roads, p.routes),
}


def build(p, form="LinearReward", evidence="Choices"):
    piece, p = EVIDENCE[evidence](p), copy(p)
    p.by = "auto" if owners_of(piece) else "evidence"
    if evidence == "Routes":  # whose reward has an entry for each road
        count = len(p.roads.labels)
        p.mdp, p.truth = birl.worlds.chain(count, discount=0.9), np.full(count, -4.0)
        p.features = -np.random.default_rng(0).uniform(1, 3, (count, 2))
    return birl.Model(p.mdp, FORMS[form](p), piece)
