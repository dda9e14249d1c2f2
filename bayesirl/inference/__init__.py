"""Backends, behind one `fit`."""

from bayesirl.inference.batch import fit_many
from bayesirl.inference.convergence import ConvergenceWarning
from bayesirl.inference.fitting import fit, sample_prior

__all__ = ["ConvergenceWarning", "fit", "fit_many", "sample_prior"]
