"""Backends, behind one `fit`; and what a new one works with."""

import bayesirl.inference.approximate.laplace
import bayesirl.inference.approximate.variational
import bayesirl.inference.discrete.subgoal_gibbs
import bayesirl.inference.mcmc.independence
import bayesirl.inference.mcmc.nuts
import bayesirl.inference.mcmc.policywalk
import bayesirl.inference.mcmc.quadratic_nuts
import bayesirl.inference.mcmc.reflective_hmc
import bayesirl.inference.mcmc.smc
import bayesirl.inference.mcmc.sparse_gibbs
import bayesirl.inference.mcmc.surrogate_nuts
import bayesirl.inference.mcmc.value_hmc
import bayesirl.inference.optimise.mode  # noqa: F401 (these register the backends)
from bayesirl.inference.backend import Backend
from bayesirl.inference.batch import fit_many
from bayesirl.inference.convergence import ConvergenceWarning
from bayesirl.inference.fitting import fit, sample_prior
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.prior import prior_draws
from bayesirl.inference.target import Target

__all__ = [
    "Backend",
    "ConvergenceWarning",
    "Outcome",
    "Target",
    "fit",
    "fit_many",
    "prior_draws",
    "sample_prior",
]
