import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import bayesirl as birl
from bayesirl.inference.nearby import Nearby
from bayesirl.inference.target import Target
from bayesirl.planning import SoftMax, chord
from bayesirl.planning.iteration import Iteration
from bayesirl.planning.sparse_inverse import SparseInverse


def slippery_grid(size, **settings):
    return birl.worlds.gridworld(["." * (size - 1) + "G"] + ["." * size] * (size - 1), **settings)


def acyclic():
    rng = np.random.default_rng(0)
    transitions = np.zeros((20, 2, 20))
    for state, action in itertools.product(range(17), range(2)):
        transitions[state, action, rng.choice(range(state + 1, 20), 2, replace=False)] = 0.3, 0.7
    return birl.MDP(transitions, discount=0.9, terminal=np.arange(20) >= 17)


def with_a_hub():
    transitions = slippery_grid(9, discount=0.9, slip=0.2).to_dense()
    transitions[[4, 8], 1] = 1 / 81
    transitions[8] = transitions[4]
    return birl.MDP(transitions, discount=0.9)


STRUCTURES = {
    "dense": (lambda: oracles.random_mdp(0), "Elimination"),
    "grid": (lambda: slippery_grid(12, discount=0.9, slip=0.2), "Elimination"),
    "directed": (lambda: oracles.random_mdp(1, 150, 2, branching=1), "Elimination"),
    "hub": (with_a_hub, "Elimination"),
    "expander": (lambda: oracles.random_mdp(2, 1000, 4), "Iteration"),
    "acyclic": (acyclic, "Stages"),
    "horizon": (lambda: oracles.random_mdp(3, horizon=4), "NoneType"),
}


@pytest.mark.parametrize("temperature", [0.0, 0.7])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_solver_matches_value_iteration_and_its_finite_differences(structure, temperature):
    build, solver = STRUCTURES[structure]
    mdp = build()
    assert type(mdp.dynamics().solver).__name__ == solver
    reward, direction, weight = np.random.default_rng(0).normal(size=(3, mdp.n_states))

    def oracle(reward):
        return oracles.values(mdp, reward[:, None], reward, temperature)

    result = birl.plan(mdp, reward, temperature=temperature)
    q, v = oracle(reward)
    assert_allclose(result.v, v, rtol=1e-11, atol=1e-11)
    assert_allclose(result.q[..., ~mdp.terminal, :], q[..., ~mdp.terminal, :], atol=1e-10)
    assert_allclose(result.policy.sum(axis=-1), 1)

    def score(reward):
        return (birl.plan(mdp, reward, temperature=temperature).v @ weight).sum()

    with jax.enable_x64(True):
        slope = np.asarray(jax.jit(jax.grad(score))(reward)) @ direction
    rise = oracle(reward + 1e-6 * direction)[1] - oracle(reward - 1e-6 * direction)[1]
    assert_allclose(slope, (rise @ weight).sum() / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("structure", ["grid", "expander"])
def test_hessians_match_differences_of_gradients(structure):
    mdp = STRUCTURES[structure][0]()
    features = np.random.default_rng(0).normal(size=(mdp.n_states, 2))

    def score(x):
        plan = birl.plan(mdp, features @ x[:2], temperature=x[2], discount=x[3])
        return plan.v[0] + plan.policy[1, 0]

    x = np.array([0.3, -0.2, 0.8, 0.85])
    with jax.enable_x64(True):
        hessian, gradient = jax.jit(jax.hessian(score))(x), jax.jit(jax.grad(score))
        rises = [gradient(x + h) - gradient(x - h) for h in 1e-6 * np.eye(4)]
        assert_allclose(hessian, np.array(rises) / 2e-6, rtol=1e-5, atol=1e-6)
        slopes = [(score(x + h) - score(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        assert_allclose(gradient(x), slopes, rtol=1e-6)


@pytest.mark.parametrize("structure", ["grid", "hub"])
def test_an_iterative_transposed_solve_matches_a_dense_one(structure):
    mdp = STRUCTURES[structure][0]()
    moves, b = mdp.dynamics().moves, np.random.default_rng(0).normal(size=mdp.n_states)
    weights = 0.9 * moves.probability.mean(axis=1, keepdims=True)
    solver = Iteration.of(moves)
    assert solver.incoming
    with jax.enable_x64(True):
        found = solver.solve(moves, weights, b, transpose=True)
    walk = mdp.to_dense().mean(axis=1) * ~mdp.terminal[:, None]
    assert_allclose(found, np.linalg.solve(np.eye(len(b)) - 0.9 * walk.T, b), atol=1e-10)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_a_chord_with_a_sparse_inverse_matches_value_iteration(temperature, monkeypatch):
    monkeypatch.setattr(chord, "MOST_STATES", 0)
    mdp, rng = slippery_grid(12, discount=0.95, slip=0.2), np.random.default_rng(0)
    features, agent = (
        rng.normal(size=(144, 2)),
        birl.SoftOptimal() if temperature else birl.Boltzmann(1),
    )
    demos = birl.simulate(mdp, features[:, 0], agent, episodes=5, steps=9, seed=0)
    reward = birl.LinearReward(features, birl.Flat())
    target = Target(birl.Model(mdp, reward, birl.Choices(demos, agent)))
    nearby, weights = Nearby(target, np.array([1.0, 0]), 4, ()), rng.normal([1, 0], 0.02, (4, 2))
    assert isinstance(nearby.starts["1"].inverse, SparseInverse)
    nearby.values = None  # so that it cannot fall back on Newton's method
    setting = {"temperature": 1} if temperature else {"rationality": 1}
    expected = oracles.state_log_likelihood(mdp, demos, weights @ features.T, sweeps=700, **setting)
    assert_allclose(nearby(weights, 0, 4, nearby.program).log_density, expected, rtol=1e-10)


@pytest.mark.parametrize("error", [0, 1e-9])
def test_given_values_are_kept_only_if_they_are_right(error):
    mdp, reward = oracles.random_mdp(0), np.linspace(-1, 1, 6)
    v = oracles.values(mdp, reward[:, None], reward, 1.0)[1]

    def solve(reward):
        return chord.confirmed(mdp.problem(SoftMax(1.0), reward), v + error).v

    with jax.enable_x64(True):
        found, slope = jax.jit(solve)(reward), jax.jit(jax.grad(lambda r: solve(r)[0]))(reward)
    assert_allclose(found, v, rtol=0, atol=1e-11)
    higher = oracles.values(mdp, reward[:, None] + 1e-6, reward + 1e-6, 1.0)[1]
    assert_allclose(np.sum(np.asarray(slope)), (higher - v)[0] / 1e-6, rtol=1e-4)


def test_transition_rewards_are_averaged_and_pay_nothing_at_the_end():
    mdp = oracles.random_mdp(0)
    reward = np.random.default_rng(1).normal(size=(6, 3, 6))
    step = (reward * mdp.to_dense()).sum(axis=-1)
    expected = oracles.values(mdp, step, np.zeros(6))[1]
    assert_allclose(birl.plan(mdp, reward).v, expected, atol=1e-12)
    assert_allclose(birl.plan(mdp, step).v, expected, atol=1e-12)


def test_a_self_loop_has_slope_ten_under_grad_jit_and_vmap():
    mdp = birl.MDP([[[1.0]]], discount=0.9)

    def value(r):
        return birl.plan(mdp, r[None]).v[0]

    assert_allclose(jax.grad(value)(1.0), 10, rtol=1e-5)
    assert_allclose(jax.jit(jax.vmap(jax.grad(value)))(jnp.array([-2.0, 0.0, 3.0])), 10, rtol=1e-5)
    assert_allclose(jax.hessian(lambda r: value(r) ** 2)(1.0), 200, rtol=1e-5)
    assert jax.jit(value)(1.0).dtype == jnp.float32
    assert birl.plan(mdp, jnp.ones(1)).v.dtype == np.float64


def test_a_known_reward_can_be_planned_inside_jit():
    mdp = birl.MDP([[[1.0]]], discount=0.9)
    assert_allclose(jax.jit(lambda x: x * birl.plan(mdp, [1.0]).v)(2.0), [20])


STAY_OR_EXIT = birl.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], discount=1, terminal=[False, True])


def test_undiscounted_values_are_found_where_they_exist():
    result = birl.plan(STAY_OR_EXIT, [[-1, 0], [0, 0]], temperature=1)
    assert_allclose([result.v[0], result.policy[0, 0]], [0.458675, 0.367879], atol=1e-6)


@pytest.mark.parametrize(("stay", "temperature"), [(0, 1), (1e-3, 1), (5, 1), (1e-6, 0)])
def test_unbounded_values_raise_eagerly_and_give_nan_traced(stay, temperature):
    reward = np.array([[stay, 0.0], [0, 0]])
    with pytest.raises(ArithmeticError, match="no finite values"):
        birl.plan(STAY_OR_EXIT, reward, temperature=temperature)
    with jax.enable_x64(True):
        traced = jax.jit(lambda r: birl.plan(STAY_OR_EXIT, r, temperature=temperature))(reward)
    assert not traced.converged
    assert np.isnan(np.asarray(traced.v)).all()


def test_a_cycle_that_pays_nothing_is_worth_zero_without_discounting():
    assert_allclose(birl.plan(STAY_OR_EXIT, [0, -1]).v, [0, -1], atol=1e-9)
    lake = birl.worlds.frozen_lake(4, discount=1)
    assert_allclose(birl.plan(lake, np.eye(16)[15]).v[0], 14 / 17, atol=1e-9)


def test_zero_rewards_give_pure_entropy_and_a_finite_gradient():
    mdp = oracles.random_mdp(0, n_actions=2, terminals=0, masked=0)
    result = birl.plan(mdp, np.zeros(6), temperature=1)
    assert_allclose(result.v, 6.931472, atol=1e-6)
    assert_allclose(result.policy, 0.5)
    for temperature in (0.0, 1.0):
        slope = jax.grad(lambda r, t=temperature: birl.plan(mdp, r, temperature=t).v[0])
        assert_allclose(slope(jnp.zeros(6)).sum(), 10, rtol=1e-4)


def test_huge_rewards_and_discounts_near_one_stay_accurate():
    mdp = oracles.random_mdp(4, terminals=0, discount=0.999999)
    reward = np.random.default_rng(0).normal(size=6)
    result = birl.plan(mdp, 1e12 * reward, temperature=1)
    greedy = mdp.to_dense()[range(6), result.q.argmax(axis=1)]
    assert_allclose(result.v, np.linalg.solve(np.eye(6) - 0.999999 * greedy, 1e12 * reward), 1e-8)


def test_one_forbidding_reward_does_not_blur_the_others():
    mdp = oracles.random_mdp(2, 500, 4, masked=0)
    reward = np.random.default_rng(0).normal(size=(500, 4))
    reward[:, 3] = -1e15
    assert_allclose(birl.plan(mdp, reward).v, oracles.values(mdp, reward, np.zeros(500))[1], 1e-9)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_an_unavailable_action_has_probability_zero_and_finite_gradients(temperature):
    mdp = oracles.random_mdp(0, masked=0.5, terminals=0)
    assert (birl.plan(mdp, np.ones(6), temperature=temperature).policy[~mdp.available] == 0).all()

    def score(reward, t):
        result = birl.plan(mdp, reward, temperature=t if temperature else 0.0)
        return result.v.sum() + result.policy[0, 0] + result.q[0, 0]

    gradients = jax.grad(score, (0, 1))(jnp.arange(6.0), 1.0)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_a_long_ring_stays_sparse():
    n = 100_000
    targets = (np.arange(n)[:, None] + [1, -1]).ravel() % n
    tracemalloc.start()
    mdp = birl.MDP(sparse.csr_array((np.ones(2 * n), (np.arange(2 * n), targets))), discount=0.9)
    reward = np.eye(1, n)[0]
    value = birl.plan(mdp, reward).v
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda r: birl.plan(mdp, r).v[3])).lower(reward).compile()
        assert_allclose(np.asarray(gradient(reward))[0], 0.9**3 / 0.19)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(value[:50], 0.9 ** np.arange(50) / 0.19)
    assert peak + gradient.memory_analysis().temp_size_in_bytes < 1000 * mdp.transitions.nnz


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5]))
def test_potential_shaping_moves_values_and_leaves_the_policy(seed, temperature):
    mdp = oracles.random_mdp(seed, terminals=0, branching=6)
    rng = np.random.default_rng(seed)
    reward, potential = rng.normal(size=(6, 3)), rng.normal(size=6)
    shaped = reward + 0.9 * mdp.to_dense() @ potential - potential[:, None]
    before, after = (birl.plan(mdp, r, temperature=temperature) for r in (reward, shaped))
    assert_allclose(after.v, before.v - potential, atol=1e-10)
    assert_allclose(after.policy, before.policy, atol=1e-10)


def test_occupancy_honours_the_horizon_and_the_discount():
    forward = np.eye(5)[[1, 2, 3, 4, 4]][:, None]
    mdp = birl.MDP(forward, discount=0.5, horizon=3, initial=np.eye(5)[0])
    assert_allclose(birl.occupancy(mdp, np.ones((5, 1))), [1, 0.5, 0.25, 0, 0])
    demos = birl.simulate(mdp, np.zeros(5), birl.Boltzmann(1), episodes=2, steps=9, seed=0)
    for states, actions in demos:
        assert_allclose(np.bincount(states[: len(actions)], 0.5 ** np.arange(3)), [1, 0.5, 0.25])


@pytest.mark.parametrize("horizon", [None, 4])
def test_simulated_visits_match_the_exact_occupancy(horizon):
    mdp = oracles.random_mdp(5, discount=0.7, horizon=horizon)
    reward, agent = np.linspace(-1, 1, 6), birl.SoftOptimal(0.5)
    demos = birl.simulate(mdp, reward, agent, episodes=40_000, steps=50, seed=0)
    demos.check(mdp)
    counted = (demos.actions >= 0) | mdp.terminal[demos.states]
    visits = np.bincount(demos.states, counted * 0.7**demos.step_of_row) / len(demos)
    assert_allclose(visits, birl.occupancy(mdp, agent.policy(mdp, reward)), atol=0.012)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: birl.plan(mdp, np.zeros(5)), r"shape \(5,\).*\[state\] \(6,\)"),
        (lambda mdp: birl.plan(mdp, [0, 0, np.nan, 0, 0, 0]), r"reward\[2\] is nan"),
        (lambda mdp: birl.plan(mdp, np.zeros(6), temperature=-1), "temperature must lie in"),
        (lambda mdp: birl.occupancy(mdp, np.ones((6, 3))), "sum to 1"),
    ],
)
def test_bad_planning_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(oracles.random_mdp(0))
