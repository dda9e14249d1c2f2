"""A reward's entries side by side, as intervals or violins."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesirl.analysis.table import interval_ends
from bayesirl.plots import canvas
from bayesirl.plots.scales import Draws


def draw_intervals(
    ax: Axes,
    idata: xr.DataTree,
    variable: Any,
    draws: Draws,
    truth: Draws | None,
    prior: Draws | None,
    prob: float,
    *,
    violins: bool,
) -> None:
    """One position for each entry of the first axis, and one colour for each of the second."""
    dims = variable.dims[2:]
    draws = draws.reshape(*draws.shape[:2], -1)
    count, groups = draws.shape[1:]
    used = np.ones((count, groups), dtype=bool)
    if dims == ("state", "action") and "mdp" in idata:  # the other entries are never paid
        used = np.asarray(idata["mdp"]["available"] & ~idata["mdp"]["terminal"])
    places = np.arange(count)[:, None] + 0.7 * (np.arange(groups) - (groups - 1) / 2) / groups
    dot = float(np.clip(300 / used.sum(), 1.5, 5))
    for group in range(groups):
        at, values = places[used[:, group], group], draws[:, used[:, group], group]
        colour = canvas.COLOURS[group % len(canvas.COLOURS)]
        if violins:
            canvas.violins(ax, values, at, 0.8 / groups, colour)
        low, high = np.quantile(values, interval_ends(prob), axis=0)
        if count > 2000:  # lines this close would only fill the band slowly
            ax.fill_between(at, low, high, color=colour, alpha=0.3, lw=0, rasterized=True)
        else:
            ax.vlines(at, low, high, colour, lw=dot / 3, alpha=0.7)
        label = canvas.literal(variable[dims[1]].values[group]) if len(dims) > 1 else "posterior"
        ax.plot(at, values.mean(axis=0), "o", color=colour, ms=dot, label=label)
    if truth is not None:
        marks = truth.reshape(count, groups)[used]
        ax.plot(places[used], marks, "x", color="black", ms=dot + 1, label="truth")
    if prior is not None:
        low, high = np.quantile(
            prior.reshape(len(prior), count, groups)[:, used], interval_ends(prob), axis=0
        )
        # A wide prior must not squash the posterior, so the view stays near that.
        bottom, top = ax.get_ylim()
        bottom, top = (
            max(min(low.min(), bottom), 1.5 * bottom - top / 2),
            min(max(high.max(), top), 1.5 * top - bottom / 2),
        )
        style: Any = {"lw": 1.6 * dot, "zorder": 0, "label": "prior", "rasterized": count > 2000}
        ax.vlines(places[used], low, high, "0.89", **style)
        margin = 0.03 * (top - bottom)
        ax.set_ylim(bottom - margin, top + margin)
    if truth is not None or groups > 1 or prior is not None:
        canvas.legend(ax, ncols=1 + groups // 13)
    canvas.label_positions(ax, dims[0], variable[dims[0]].values)
    what = f"mean and {100 * prob:g}% equal-tailed interval" if len(draws) > 1 else "mode"
    ax.set(ylabel=canvas.literal(variable.name), title=f"{canvas.whose(idata)} {what}")
    ax.spines[["top", "right"]].set_visible(False)
