"""The posterior over rewards, as maps, intervals or violins."""

from typing import Any, Literal, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike, NDArray

from bayesirl.analysis.draws import components_in_use, flat_draws, several_axis
from bayesirl.analysis.informed import UNTOUCHED, prior_of, width_ratio
from bayesirl.analysis.table import interval_ends
from bayesirl.checks import finite_array
from bayesirl.plots import canvas
from bayesirl.plots.scales import Scale, rescaled, scale_for, variable_of
from bayesirl.storage import checked_result, constant

Draws = NDArray[np.float64]

MOST_PANELS = 8


class _Panel(NamedTuple):
    title: str
    variable: Any
    draws: Draws
    truth: Draws | None
    prior: Draws | None


def plot_reward(
    idata: xr.DataTree,
    truth: ArrayLike | None = None,
    *,
    var_name: str | None = None,
    kind: Literal["auto", "map", "interval", "violin"] = "auto",
    scale: Scale = "auto",
    prob: float = 0.9,
    ax: Any = None,
) -> Any:
    """Draw the reward's posterior mean and uncertainty, and say what the data cannot fix.

    Several rewards get a row each: one for each cluster, component or agent.

    Parameters
    ----------
    idata
        What `fit` returned.
    truth
        The true values, to overlay.
    var_name
        The variable to draw: by default the reward, or the weights if there are no states.
    kind
        By default maps for a state reward on a grid, and intervals otherwise.
    scale
        By default ``"raw"``, or ``"direction"`` (each draw, and the truth, at unit length) where
        the data cannot fix the scale. ``"0-1"`` shifts the reward too, and so is for display only.
    prob
        The probability within the equal-tailed interval.
    ax
        Where to draw. Maps take two axes, or one on which circles show the uncertainty.

    Returns
    -------
    The axes: an array of them if there are several.

    Examples
    --------
    >>> plot_reward(idata, true_reward)[0].figure.savefig("reward.png")  # doctest: +SKIP
    """
    idata = components_in_use(checked_result(idata))
    names = {*idata["posterior"].data_vars, *["reward"] * (constant(idata, "features") is not None)}
    defaults = [name for name in ("reward", "weights", "subgoal_shares") if name in names]
    var_name = var_name or [*defaults, "reward"][0]
    variable, scale = variable_of(idata, var_name), scale_for(idata, var_name, scale)
    known = None if truth is None else finite_array("truth", truth)
    if known is not None and known.shape != variable.shape[2:]:
        raise ValueError(
            f"truth has shape {known.shape}. Give that of {var_name}, {variable.shape[2:]}."
        )
    variable, prior = variable.rename(var_name + canvas.SCALES[scale]), prior_of(idata, var_name)
    panels = _panels(idata, variable, known, prior, scale)
    grid = canvas.grid_of(idata) if panels[0].variable.dims[2:] == ("state",) else None
    if kind not in ("auto", "map", "interval", "violin"):
        raise ValueError(f"kind is {kind!r}. Choose from 'auto', 'map', 'interval' and 'violin'.")
    if kind == "map" and grid is None:
        raise ValueError("A map needs a state reward, and an MDP with `grid`. Use kind='interval'.")

    mapped, notes = grid is not None and kind in ("auto", "map"), []
    if ax is not None:
        axes = np.ravel(ax)
    elif grid is not None and mapped:
        axes = canvas.map_axes(grid, 1 + (len(panels[0].draws) > 1), len(panels))
    else:
        size = (float(np.clip(3 + 0.3 * panels[0].draws[0].size, 6, 11)), 1.8 + 2.6 * len(panels))
        axes = np.ravel(plt.subplots(len(panels), figsize=size, layout="constrained")[1])
    if len(axes) % len(panels):
        raise ValueError(f"There are {len(panels)} rewards to draw. Give `ax` one for each.")
    for own, (title, shown, draws, marks, prior) in zip(
        np.split(axes, len(panels)), panels, strict=True
    ):
        if mapped:
            notes += _maps(own, idata, draws, marks, prob, shown.name)
            notes += _untouched(own[-1], idata, var_name, draws, prior, prob)
        else:
            _intervals(own[0], idata, shown, draws, marks, prior, prob, violins=kind == "violin")
        own[0].set_title(title + own[0].get_title())
    notes = [" ".join(dict.fromkeys(notes))] * bool(notes)
    if (axis := several_axis(variable)) and variable.sizes[axis] > MOST_PANELS >= len(panels) > 1:
        notes += [f"These are the first {len(panels)}; choose others with idata.sel({axis}=...)."]
    canvas.caption(axes[-1], notes + canvas.reward_notes(idata), own_figure=ax is None)
    return axes if len(axes) > 1 else axes[0]


def _panels(
    idata: xr.DataTree, variable: Any, truth: Draws | None, prior: Any, scale: Scale
) -> list[_Panel]:
    """Take several rewards apart. A cluster's draws are those in which it has members."""
    axis, panels = several_axis(variable) if variable.ndim > 3 else None, []
    for n in range(min(variable.sizes[axis], MOST_PANELS) if axis else 1):
        own, known = variable, truth
        if axis:
            own, known = variable.isel({axis: n}), None if truth is None else truth[n]
        draws = own.values.reshape(-1, *own.shape[2:])
        title = f"{axis.capitalize()} {canvas.literal(own[axis].item())}" if axis else ""
        if "membership" in idata and "component" in own.coords:
            sizes: Any = idata["posterior"]["size"].sel(draw=own["draw"].values)
            sizes = np.ravel(sizes.isel(component=n) if axis else sizes)
            draws = draws[sizes > 0] if sizes.any() else draws
            title += f", with {sizes.mean():.1f} members on average" if axis else ""
        known = None if known is None else rescaled(known[None], scale)[0]
        before = (
            prior.isel({axis: n}, missing_dims="ignore") if axis and prior is not None else prior
        )
        before = None if before is None else rescaled(flat_draws(before), scale)
        panels.append(_Panel(title and f"{title}\n", own, rescaled(draws, scale), known, before))
    return panels


def _maps(
    axes: Any, idata: xr.DataTree, draws: Draws, truth: Draws | None, prob: float, name: str
) -> list[str]:
    grid: Any = canvas.grid_of(idata)
    mean, (low, high) = draws.mean(axis=0), np.quantile(draws, interval_ends(prob), axis=0)
    shown = mean if truth is None else np.append(mean, truth)
    scale = {"cmap": "viridis", "vmin": shown.min(), "vmax": shown.max()}
    first, interval = axes[0], f"{100 * prob:g}% equal-tailed interval"
    first.figure.colorbar(canvas.draw_map(first, idata, mean, **scale), ax=first, shrink=0.85)
    first.set_title(
        f"{canvas.whose(idata)} {'mean' if len(draws) > 1 else 'mode'} of {canvas.literal(name)}"
    )
    (x, y), area = canvas.cells(grid), canvas.cell_points(first, grid) ** 2
    keys = ["Framed cells are terminal."] if idata["mdp"]["terminal"].any() else []
    if truth is not None:
        first.scatter(x, y, 0.12 * area, truth, edgecolors="white", linewidths=0.6, **scale)
        keys.append("Dots have the colour of the truth.")
    if len(draws) > 1 and len(axes) > 1:
        widths = canvas.draw_map(axes[1], idata, high - low, cmap="Oranges", vmin=0)
        first.figure.colorbar(widths, ax=axes[1], shrink=0.85)
        axes[1].set_title(f"Width of the {interval}")
    elif len(draws) > 1:
        sizes = 0.7 * area * ((high - low) / max((high - low).max(), 1e-300)) ** 2
        first.scatter(x, y, sizes, facecolors="none", edgecolors="white")
        keys.append(f"Circles are as wide as the {interval}, at most {(high - low).max():.3g}.")
    if truth is not None and len(draws) > 1 and (missed := (truth < low) | (truth > high)).any():
        axes[-1].scatter(x[missed], y[missed], 0.1 * area, "black", marker="x")
        keys.append("× marks a truth outside its interval.")
    return keys


def _untouched(
    ax: Axes, idata: xr.DataTree, name: str, draws: Draws, prior: Draws | None, prob: float
) -> list[str]:
    masks: Any = idata.get("unseen") or {}
    unseen = np.asarray(masks.get(name, False))
    same = np.zeros(draws.shape[1], dtype=bool) | (unseen & (canvas.whose(idata) != "Prior"))
    if prior is not None:
        same = width_ratio(draws, prior, interval_ends(prob)) > UNTOUCHED
    if not same.any():
        return []
    corners = np.transpose(canvas.cells(canvas.grid_of(idata)))[same] - 0.5  # type: ignore[arg-type]
    cells = [Rectangle(corner, 1, 1) for corner in corners]
    ax.add_collection(PatchCollection(cells, facecolor="none", edgecolor="white", hatch="//", lw=0))
    return ["Hatched cells owe next to nothing to the data."]


def _intervals(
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
        ax.legend(frameon=False, ncols=1 + groups // 13, loc="upper left", bbox_to_anchor=(1, 1))
    canvas.label_positions(ax, dims[0], variable[dims[0]].values)
    what = f"mean and {100 * prob:g}% equal-tailed interval" if len(draws) > 1 else "mode"
    ax.set(ylabel=canvas.literal(variable.name), title=f"{canvas.whose(idata)} {what}")
    ax.spines[["top", "right"]].set_visible(False)
