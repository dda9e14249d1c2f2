"""Policies to act on, given a result."""

import numpy as np
import xarray as xr

from bayesirl.analysis.draws import flat_draws, reward_draws, saved_evidence, single
from bayesirl.planning import plan
from bayesirl.storage import mdp_from_dataset


def best_policy(idata: xr.DataTree) -> xr.DataArray:
    reward = flat_draws(single(reward_draws(idata))).mean(axis=0)
    return xr.DataArray(np.asarray(plan(mdp_from_dataset(idata["mdp"]), reward).policy))


def mixed_policy(idata: xr.DataTree) -> xr.DataArray:
    """Return the apprentice of a policy-pool method or of `methods.lpal`, as ``(state, action)``.

    It visits each state and action as often as the mixture of the pool's policies does.

    Examples
    --------
    >>> mixed_policy(fit(methods.mwal(mdp, demos, features), "map"))  # doctest: +SKIP
    """
    policy = saved_evidence(idata, "mixed_policy", "a policy-pool method")["mixed_policy"]
    return policy.assign_coords({dim: idata["mdp"][dim].values for dim in ("state", "action")})
