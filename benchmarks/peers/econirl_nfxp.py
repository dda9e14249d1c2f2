"""Estimate linear reward weights and their standard errors with econirl's NFXP, twice."""

import sys
from importlib.metadata import version

import jax.numpy as jnp
import numpy as np
from econirl.core.types import DDCProblem, Panel
from econirl.estimation.nfxp import NFXPEstimator
from econirl.preferences.linear import LinearUtility
from problem_file import Stopwatch, read_command_line, report

# Newton steps suit a discount near 1. econirl's Hessian uses plain sweeps whatever the solver, and
# on the bus engines 1,000 of them give standard errors as accurate as its default of 100,000.
TUNED = {"inner_solver": "nk", "inner_tol": 1e-10, "inner_max_iter": 1000}


def fit(problem, settings):
    # With known transitions the estimates never depend on next states, which a panel must hold.
    last_row = problem.steps == problem.lengths[problem.episodes] - 1
    next_states = np.where(last_row, problem.states, np.roll(problem.states, -1))
    columns = problem.states, problem.actions, next_states, problem.episodes
    result = NFXPEstimator(se_method="asymptotic", **settings).estimate(
        Panel.from_numpy(*(column[problem.decided] for column in columns)),
        LinearUtility(jnp.asarray(problem.features)),
        DDCProblem(
            num_states=problem.n_states,
            num_actions=problem.n_actions,
            discount_factor=problem.discount,
            scale_parameter=problem.agent_parameter,
        ),
        jnp.asarray(problem.transitions.swapaxes(0, 1)),
    )
    return {
        "converged": bool(result.converged),
        "estimate": result.parameters.tolist(),
        "standard_error": result.standard_errors.tolist(),
        "log_likelihood": float(result.log_likelihood),
    }


def main():
    problem, options = read_command_line(__doc__, defaults="keep econirl's own solver settings")
    if (problem.agent, problem.prior) != ("soft", "Flat") or not hasattr(problem, "features"):
        sys.exit("This peer needs features, a soft agent and a flat prior.")
    if problem.horizon or problem.terminal.any() or not problem.available.all():
        sys.exit("This peer takes no horizon, terminal states or unavailable actions.")
    settings = {} if options.defaults else TUNED

    stopwatch = Stopwatch()
    result = fit(problem, settings)
    first = stopwatch.read()
    # A call cannot be stopped midway, so the cap only decides whether there is a second.
    repeat = {"cpu": None, "wall": None}
    if first["cpu"] < options.cap:
        stopwatch = Stopwatch()
        fit(problem, settings)
        repeat = stopwatch.read()
    report(
        **first,
        repeat_cpu=repeat["cpu"],
        repeat_wall=repeat["wall"],
        **result,
        version=version("econirl"),
    )


if __name__ == "__main__":
    main()
