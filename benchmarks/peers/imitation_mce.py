"""Fit one reward per state with imitation's finite-horizon maximum causal entropy IRL."""

import contextlib
import sys
import tempfile
from importlib.metadata import version

import numpy as np
import torch
from imitation.algorithms.mce_irl import MCEIRL
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from problem_file import Stopwatch, read_command_line, report
from scipy.special import logsumexp
from seals.base_envs import TabularModelPOMDP


class CapReachedError(Exception):
    """Raised from a hook, because ``MCEIRL.train`` has no time limit."""


def log_likelihood(problem, reward):
    """Return the sum of log π_t(a|s) over all decisions, with V = 0 after the last."""
    total, v = 0.0, np.zeros(problem.n_states)
    for step in reversed(range(problem.horizon)):
        q = reward[:, None] + problem.transitions @ v
        v = logsumexp(q, axis=1)
        rows = problem.decided & (problem.steps == step)
        total += (q - v[:, None])[problem.states[rows], problem.actions[rows]].sum()
    return total


def main():
    problem, options = read_command_line(__doc__)
    if (problem.agent, problem.agent_parameter, problem.discount) != ("soft", 1, 1):
        sys.exit("This peer needs a soft agent with temperature 1 and discount 1.")
    if problem.terminal.any() or not problem.available.all():
        sys.exit("This peer has no terminal states or unavailable actions.")
    if not problem.horizon or (problem.lengths != problem.horizon + 1).any():
        sys.exit("This peer needs a horizon, and horizon + 1 states in every episode.")
    n_states, n_episodes = problem.n_states, len(problem.lengths)
    torch.manual_seed(0)
    # The first optimiser built makes PyTorch import its compiler, and imports are not timed.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])

    stopwatch = Stopwatch()
    starts = np.bincount(problem.states[problem.steps == 0], minlength=n_states) / n_episodes
    # imitation's own occupancy includes the state after the last decision, so this one must too.
    occupancy = np.bincount(problem.states, minlength=n_states) / n_episodes
    world = TabularModelPOMDP(
        transition_matrix=problem.transitions,
        observation_matrix=np.eye(n_states, dtype=np.float32),
        reward_matrix=np.zeros(n_states),
        horizon=problem.horizon,
        initial_state_dist=starts,
    )
    net = BasicRewardNet(
        world.observation_space, world.action_space, use_action=False, hid_sizes=[]
    )
    iterations = 0

    def count_iteration(*_):
        nonlocal iterations
        if stopwatch.cpu >= options.cap:
            raise CapReachedError
        iterations += 1

    finished = False
    with (
        tempfile.TemporaryDirectory() as folder,
        net.register_forward_pre_hook(count_iteration),  # one forward pass per iteration
        contextlib.suppress(CapReachedError),
    ):
        silent = logger.configure(folder, format_strs=[])
        MCEIRL(occupancy, world, net, np.random.default_rng(0), custom_logger=silent).train()
        finished = True
    times = stopwatch.read()

    reward = net(torch.eye(n_states), None, None, None).detach().double().numpy()
    report(
        finished=finished,
        iterations=iterations,
        **times,
        log_likelihood=log_likelihood(problem, reward),
        version=version("imitation"),
    )


if __name__ == "__main__":
    main()
