"""Slow, plain NumPy versions of the maths, sharing no code with the package."""

import functools
import itertools

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.special import logsumexp
from scipy.stats import rankdata

import bayesirl as birl


def random_mdp(seed, n_states=6, n_actions=3, branching=3, terminals=1, masked=0.2, **settings):
    rng = np.random.default_rng(seed)
    transitions = np.zeros((n_states, n_actions, n_states))
    for row in transitions.reshape(-1, n_states):
        row[rng.choice(n_states, branching, replace=False)] = rng.dirichlet(np.ones(branching))
    available = rng.random((n_states, n_actions)) >= masked
    available[:, 0] = True
    terminal = np.arange(n_states) >= n_states - terminals
    settings = {"discount": 0.9} | settings
    return birl.MDP(transitions, terminal=terminal, available=available, **settings)


def over_actions(combine, q):
    """Reduce the last axis and keep it. NumPy's own reductions are slow on so short an axis."""
    return functools.reduce(combine, np.split(q, q.shape[-1], axis=-1))


def values(mdp, step, final, temperature=0.0, discount=None, sweeps=None):
    """Value iteration on [..., state, action] step rewards. Gives q and v for every sweep made."""
    discount = mdp.discount if discount is None else discount
    transitions = mdp.to_dense()
    allowed = mdp.available | mdp.terminal[:, None]
    v = np.where(mdp.terminal, final, 0.0)
    sweeps = mdp.horizon or sweeps or int(np.log(1e-15) / np.log(np.max(discount)))
    history = []
    for _ in range(sweeps):
        future = (v @ transitions.reshape(-1, mdp.n_states).T).reshape(*v.shape, -1)
        q = np.where(allowed, step + discount * future, -np.inf)
        v = over_actions(np.maximum, q)
        if np.any(temperature):
            v = v + temperature * np.log(over_actions(np.add, np.exp((q - v) / temperature)))
        v = np.where(mdp.terminal, final, v[..., 0])
        history = [(q, v), *history] if mdp.horizon else [(q, v)]
    q, v = map(np.array, zip(*history, strict=True))
    return (q, v) if mdp.horizon else (q[0], v[0])


def episode_log_likelihoods(mdp, demos, step, final, *, rationality=None, temperature=0.0, **more):
    """One row per episode, summed decision by decision."""
    q, _ = values(mdp, step, final, temperature, **more)
    logits = q / temperature if rationality is None else rationality * q
    log_policy = logits - logsumexp(logits, axis=-1, keepdims=True)
    return np.array(
        [
            sum(
                (log_policy[t] if mdp.horizon else log_policy)[..., s, a]
                for t, (s, a) in enumerate(zip(states, actions, strict=False))
            )
            for states, actions in demos
        ]
    )


def state_log_likelihood(mdp, demos, reward, **agent):
    """The total for a batch of [..., state] rewards."""
    return episode_log_likelihoods(mdp, demos, reward[..., None], reward, **agent).sum(axis=0)


def quadrature(log_density, *axes):
    """Mean and standard deviation of each coordinate, on a product of equally weighted points."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    return weighted_moments(points, log_density(points))


def weighted_moments(points, log_weights):
    weights = np.exp(log_weights - logsumexp(log_weights))
    mean = weights @ points
    return mean, np.sqrt(weights @ (points - mean) ** 2)


def quantile_points(distribution, count):
    """Points that each stand for an equal share of a SciPy distribution."""
    return distribution.ppf((np.arange(count) + 0.5) / count)


def assert_moments(draws, mean, sd, slack=0.002):
    """Within 4.5 Monte Carlo errors, plus `slack` standard deviations for the oracle's own."""
    from arviz_stats.base import array_stats

    draws = np.moveaxis(np.asarray(draws).reshape(*draws.shape[:2], -1), 2, 0)
    for name, found, expected in (
        ("mean", draws.mean((1, 2)), mean),
        ("sd", draws.std((1, 2)), sd),
    ):
        error = array_stats.mcse(draws, method=name)
        assert np.all(error < 0.05 * sd), f"too few draws to judge the {name}"
        if name == "sd":  # a deviation's error follows the squares, which mix more slowly
            squares = (draws - draws.mean((1, 2), keepdims=True)) ** 2
            error = np.maximum(error, array_stats.mcse(squares, method="mean") / (2 * found))
        assert np.all(np.abs(found - expected) < 4.5 * error + slack * sd), (name, found, expected)


def visit_matrix(demos, n_states, discount=1.0):
    counts = np.zeros((len(demos), n_states))
    for row, (states, _) in zip(counts, demos, strict=True):
        for step, state in enumerate(states):
            row[state] += discount**step
    return counts


def plackett_luce(utility, ranks):
    """The log probability of a ranking of [..., episode] utilities, over every order it allows."""
    groups = [np.flatnonzero(np.asarray(ranks) == rank) for rank in np.unique(ranks)]
    totals = []
    for parts in itertools.product(*map(itertools.permutations, groups)):
        ordered = utility[..., np.concatenate(parts)]
        remaining = np.logaddexp.accumulate(ordered[..., ::-1], axis=-1)
        totals.append(ordered.sum(axis=-1) - remaining.sum(axis=-1))
    return logsumexp(totals, axis=0)


def rwsd_loss(returns, counts, ranks):
    """The Jensen-Shannon divergence for [draw, episode] returns."""
    given = (len(ranks) + 1 - rankdata(ranks)) @ counts
    return jensenshannon(rankdata(returns, axis=1) @ counts, given[None], axis=1) ** 2


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [items[:1], *rest]
        for n, group in enumerate(rest):
            yield [*rest[:n], items[:1] + group, *rest[n + 1 :]]


def assert_rate(flags, expected, slack=0.003):
    """[chain, draw, ...] events happen as often as expected, within 4.5 Monte Carlo errors."""
    from arviz_stats.base import array_stats

    flags = np.moveaxis(np.reshape(flags, (*flags.shape[:2], -1)), 2, 0).astype(float)
    expected, varies = np.ravel(expected), np.ptp(flags, axis=(1, 2)) > 0
    error = np.zeros(len(flags))
    error[varies] = array_stats.mcse(flags[varies], method="mean")
    assert np.all(error < 0.025), "too few draws to judge"
    found = flags.mean(axis=(1, 2))
    assert np.all(np.abs(found - expected) < 4.5 * error + slack), (found, expected)
