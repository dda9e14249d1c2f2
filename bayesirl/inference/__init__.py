"""Backends behind one `fit`, and the result that they share."""

from bayesirl.inference.batch import fit_many
from bayesirl.inference.convergence import ConvergenceWarning
from bayesirl.inference.fitting import fit
from bayesirl.inference.result import log_likelihood

__all__ = ["ConvergenceWarning", "fit", "fit_many", "log_likelihood"]
