"""Rewards and policies, draw by draw."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesirl.checks import whole_number
from bayesirl.planning import plan
from bayesirl.storage import checked_result, constant, mdp_from_dataset


def reward_draws(idata: xr.DataTree) -> xr.DataArray:
    """Return ``(chain, draw, state[, action])`` rewards, computing them if `fit` left them out.

    Examples
    --------
    >>> reward_draws(idata.sel(draw=slice(0, 99))).mean(("chain", "draw"))  # doctest: +SKIP
    """
    posterior: Any = checked_result(idata)["posterior"]
    if "reward" in posterior:
        return posterior["reward"]
    if (features := constant(idata, "features")) is None:
        raise ValueError(f"This result has no reward; it holds {list(posterior.data_vars)}.")
    values = np.tensordot(posterior["weights"].values, features.values, (-1, -1))
    coords = {dim: posterior[dim].values for dim in posterior["weights"].dims[:-1]}
    dims = (*coords, *features.dims[:-1])
    if "mdp" in idata:
        coords |= {str(dim): idata["mdp"][str(dim)].values for dim in features.dims[:-1]}
    return xr.DataArray(values, coords, dims, name="reward")


def flat_draws(draws: Any) -> NDArray[Any]:
    """Join the chains: return ``[draw, ...]`` values."""
    return draws.values.reshape(-1, *draws.shape[2:])


def saved_evidence(idata: xr.DataTree, holding: str, maker: str) -> Any:
    """Return the first saved evidence that has this array, which `maker` leaves."""
    pieces = idata["evidence"].children.values() if "evidence" in checked_result(idata) else ()
    for piece in pieces:
        if holding in piece:
            return piece
    raise ValueError(f"This needs a fit of {maker}, which this result is not.")


def several_axis(draws: Any) -> str | None:
    """Name the dim along which there are several rewards, if there is one."""
    return next((dim for dim in ("component", "agent") if dim in draws.dims[2:3]), None)


def single(draws: Any) -> Any:
    """Refuse several rewards, whose average would be nobody's."""
    if dim := several_axis(draws):
        raise ValueError(
            f"This result has a reward for each {dim}. Choose one first, as in "
            f"idata.sel({dim}={draws[dim].values.tolist()[0]!r})."
        )
    return draws


def components_in_use(idata: xr.DataTree) -> xr.DataTree:
    """Drop a Dirichlet process's spare components, which mostly hold draws of the prior."""
    if "truncation" not in idata.attrs or idata["posterior"].sizes.get("component", 1) == 1:
        return idata
    chances = np.asarray(idata["membership/probability"])
    return idata.isel(component=np.unique(chances.argmax(axis=1)))


def spread_out(idata: xr.DataTree, count: int) -> xr.DataTree:
    """Return a result with about `count` draws in all, evenly spaced along each chain."""
    sizes = checked_result(idata)["posterior"].sizes
    stride = max(1, sizes["chain"] * sizes["draw"] // whole_number("draws", count))
    thinned = idata.copy()
    thinned["posterior"] = idata["posterior"].isel(draw=slice(None, None, stride))
    return thinned


def best_action_probability(idata: xr.DataTree, *, draws: int = 400, step: int = 0) -> xr.DataArray:
    """Return the posterior probability that each action is the optimal one, ``(state, action)``.

    Tied actions share it. Terminal states have none. Under a horizon, `step` says when.

    Examples
    --------
    >>> best_action_probability(idata).idxmax("action")  # doctest: +SKIP
    """
    idata = spread_out(idata, draws)
    if "mdp" not in idata:
        raise ValueError("This result has no MDP to plan in. Give one to Model.")
    reward = single(reward_draws(idata)).values
    reward = reward.reshape(-1, *reward.shape[2:])
    saved: Any = idata["mdp"]
    inferred = np.isnan(saved.attrs["discount"])
    mdp = mdp_from_dataset(saved, 0.5 if inferred else None)
    if whole_number("step", step, least=0) >= (mdp.horizon or np.inf):
        raise ValueError(f"step is {step}, but the horizon allows steps 0 to {mdp.horizon} - 1.")
    total = np.zeros(mdp.available.shape)
    for n, table in enumerate(reward):
        discount = np.ravel(idata["posterior"]["discount"])[n] if inferred else None
        policy = np.asarray(plan(mdp, table, discount=discount).policy)
        total += policy[step] if mdp.horizon else policy
    coords = {dim: saved[dim].values for dim in ("state", "action")}
    return xr.DataArray(total / len(reward) * mdp.choosable, coords, name="best_action")
