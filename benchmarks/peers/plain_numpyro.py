"""Sample a state reward with dense value iteration unrolled inside NumPyro's default NUTS."""

import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from numpyro.infer import NUTS
from problem_file import Stopwatch, read_command_line, report

WARMUP = DRAWS = 1000
# The share of the values' size left after the last sweep. An absolute bound needs more sweeps.
ERROR = 1e-6


def build_model(problem):
    n_states, n_actions = problem.n_states, problem.n_actions
    discount, parameter = problem.discount, problem.agent_parameter
    soft = problem.agent == "soft"
    sweeps = math.ceil(math.log(ERROR) / math.log(discount)) if discount else 1
    transitions = problem.transitions.reshape(-1, n_states)
    # A terminal state's row is never used, but a row of -inf would make the gradient NaN.
    allowed = problem.available | problem.terminal[:, None]
    counts = np.zeros((n_states, n_actions))
    np.add.at(counts, (problem.states[problem.decided], problem.actions[problem.decided]), 1)

    if problem.prior == "Flat":
        prior = dist.ImproperUniform(dist.constraints.real, (), ())
    else:
        prior = getattr(dist, problem.prior)(*problem.prior_parameters)

    def model():
        reward = numpyro.sample("reward", prior.expand([n_states]).to_event(1))

        def action_values(v):
            q = reward[:, None] + discount * (transitions @ v).reshape(n_states, n_actions)
            return q if allowed.all() else jnp.where(allowed, q, -jnp.inf)

        def sweep(v, _):
            q = action_values(v)
            v = parameter * jax.nn.logsumexp(q / parameter, axis=1) if soft else q.max(axis=1)
            return jnp.where(problem.terminal, reward, v), None

        v, _ = jax.lax.scan(sweep, jnp.zeros(n_states), length=sweeps)
        q = action_values(v)
        log_policy = jax.nn.log_softmax(q / parameter if soft else q * parameter)
        numpyro.factor("choices", jnp.sum(counts * jnp.where(allowed, log_policy, 0.0)))

    return model


def main():
    problem, options = read_command_line(__doc__)
    if problem.horizon or problem.discount >= 1:
        sys.exit("This peer needs a discount below 1 and no horizon.")
    numpyro.enable_x64()

    stopwatch = Stopwatch()
    kernel = NUTS(build_model(problem))
    state = kernel.init(jax.random.key(0), WARMUP, model_args=(), model_kwargs={})
    # MCMC.run makes these same transitions but cannot be stopped between them.
    step = jax.jit(lambda state: kernel.sample(state, (), {})).lower(state).compile()
    setup_cpu = stopwatch.cpu
    gradients, positions = [], []
    while len(gradients) < WARMUP + DRAWS:
        state = step(state)
        gradients.append(int(state.num_steps))
        positions.append(np.asarray(state.z["reward"]))
        if stopwatch.cpu >= options.cap:
            break
    times = stopwatch.read()

    finished = len(gradients) == WARMUP + DRAWS
    cpu_per_gradient = (times["cpu"] - setup_cpu) / sum(gradients)
    if finished:
        draws = np.stack(positions[WARMUP:])
        draws = np.asarray(kernel.postprocess_fn((), {})({"reward": draws})["reward"])
        ess = array_stats.ess(draws[None], chain_axis=0, draw_axis=1, method="bulk").min()
        # R-hat needs two chains, so the halves of the only one stand in for them.
        halves = draws.reshape(2, DRAWS // 2, -1)
        r_hat = array_stats.rhat(halves, chain_axis=0, draw_axis=1).max()
        outcome = {"ess": ess, "r_hat": r_hat, "cpu_per_ess": times["cpu"] / ess}
    else:
        # Generous to the peer: compilation is free and every draw counts as independent.
        per_iteration = np.mean(gradients[len(gradients) // 2 :]) * cpu_per_gradient
        outcome = {"projected_cpu_per_ess": (WARMUP + DRAWS) * per_iteration / DRAWS}
    report(
        finished=finished,
        iterations=len(gradients),
        gradients=sum(gradients),
        **times,
        cpu_per_gradient=cpu_per_gradient,
        **outcome,
        version=numpyro.__version__,
    )


if __name__ == "__main__":
    main()
