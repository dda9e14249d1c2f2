"""The one place where a backend's outcome becomes an ArviZ DataTree."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesirl.checks import coordinate
from bayesirl.identifiability import blindness
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.size import MOST_ENTRIES, affordable
from bayesirl.inference.target import Target, Vector
from bayesirl.model import Model
from bayesirl.storage import FORMAT, checked_result, mdp_to_dataset
from bayesirl.version import __version__

SAMPLE = ("chain", "draw")


def build_result(outcome: Outcome, seed: int) -> xr.DataTree:
    """Return the draws with everything needed to read them without the model."""
    target, model, shape = outcome.target, outcome.target.model, outcome.points.shape[:2]
    sites = {k: v.reshape(shape + v.shape[1:]) for k, v in outcome.find_sites().items()}
    coords = dict(zip(SAMPLE, map(np.arange, shape), strict=True))
    groups = {"posterior": _labelled(target, sites, SAMPLE).assign_coords(coords)}
    if outcome.stats:
        groups["sample_stats"] = xr.Dataset(
            {k: (SAMPLE, v) for k, v in outcome.stats.items()}, coords
        )
    if outcome.standard_errors:
        groups["standard_error"] = _labelled(target, outcome.standard_errors, ())
    notes = list(outcome.notes)
    if _pointwise_fits(outcome):
        with suppress(KeyboardInterrupt):  # which must not cost the draws
            groups["log_likelihood"] = _pointwise(target, outcome.points).assign_coords(coords)
    if target.shapes.terms and "log_likelihood" not in groups:
        notes.append("log_likelihood is left out; bayesirl.log_likelihood(idata, model) gives it.")
    if "reward" in target.shapes.sites and "reward" not in sites:
        notes.append("The reward table is left out; bayesirl.reward_draws(idata) gives it.")
    if model:
        groups |= _story(model)
    losses = [name for name, e in model.evidence.items() if e.loss_based] if model else []
    if losses and outcome.method != "map":
        notes.append(
            f"{' and '.join(losses)} is a loss, not a likelihood: its weight sets the intervals' "
            "width, so they are not credible intervals in the strict sense."
        )
    attrs = {
        "bayesirl_format": FORMAT,
        "bayesirl_version": __version__,
        "method": outcome.method,
        "seed": seed,
        "model": repr(model) if model else getattr(target.function, "__name__", "function"),
        "identifiability": json.dumps(blindness(model)._asdict() if model else {}),
        "loss_based": int(bool(losses)),
        "notes": json.dumps(notes),
        "problems": json.dumps(outcome.problems),
    }
    if model and model.direction:
        attrs |= {"direction": model.direction, "scale_free": int(model.scale_free)}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs | outcome.attrs), **groups})


def log_likelihood(idata: xr.DataTree, model: Any) -> xr.Dataset:
    """Compute the pointwise log-likelihood of a model's evidence under a result's draws.

    `fit` leaves this group out when it is large. `model` is the one that was fitted, or one with
    the same unknowns and other data, which gives a held-out log-likelihood.

    Examples
    --------
    >>> idata["log_likelihood"] = log_likelihood(idata, model)  # doctest: +SKIP
    """
    posterior, target = checked_result(idata)["posterior"], Target(model, "own")
    columns = []
    for block in target.blocks:
        draws: Any = posterior.get(_storable(block.name))
        if draws is None or draws.shape[2:] != block.shape:
            raise ValueError(
                f"The model needs draws of {block.name!r} with shape {block.shape}, which this "
                "result lacks. Give a model with the same unknowns as the one fitted."
            )
        columns.append(draws.values.reshape(*draws.shape[:2], -1))
    points = np.concatenate(columns, axis=2, dtype=np.float64)
    return _pointwise(target, points).assign_coords({dim: posterior[dim].values for dim in SAMPLE})


def _labelled(
    target: Target, arrays: dict[str, NDArray[Any]], leading: tuple[str, ...]
) -> xr.Dataset:
    """Name each array's axes. A user's site that is shaped like the parameters shares theirs."""
    labels: dict[str, Any] = {}
    axes: dict[str, tuple[str, ...]] = {}
    if model := target.model:
        labels = model.reward.labels(model.mdp)
        axes = {model.reward.site: tuple(labels), "reward": model.reward.axes}
        axes |= dict.fromkeys(filter(None, [model.direction]), tuple(labels))
    like = tuple(map(len, labels.values()))
    others = model.priors if model else {}
    variables = {}
    for name in sorted(arrays, key=lambda name: name not in axes):
        shape, stored = arrays[name].shape[len(leading) :], _storable(name)
        unnamed = tuple(f"{stored}_dim_{n}" for n in range(len(shape)))
        own = axes.get(name, tuple(labels) if shape == like and name not in others else unnamed)
        variables[stored] = (leading + own, arrays[name])
    if model and model.mdp:
        labels = {"state": model.mdp.states, "action": model.mdp.actions} | labels
    found = xr.Dataset(variables)
    sizes = {dim: size for dim, size in found.sizes.items() if dim not in leading}
    return found.assign_coords(
        {d: coordinate(labels.get(str(d), range(n))) for d, n in sizes.items()}
    )


def _storable(name: str) -> str:
    return name.replace("/", ".")  # which NumPyro's scopes write, and netCDF reads as a path


def _pointwise_fits(outcome: Outcome) -> bool:
    target, draws = outcome.target, len(outcome.rows)
    units = sum(shape.size for shape in target.shapes.terms.values())
    if target.model:
        labels = {name: piece.unit_labels() for name, piece in target.model.evidence.items()}
        units = sum(target.shapes.terms[k].size if v is None else len(v) for k, v in labels.items())
    small = draws == 1 or (draws * units <= MOST_ENTRIES and affordable(target, draws))
    return bool(units) and small and "interrupted" not in outcome.attrs


def _pointwise(target: Target, points: Vector) -> xr.Dataset:
    rows, model = points.reshape(-1, target.size), target.model
    batches: Any = (batch["terms"] for batch in target.each(rows, "terms"))
    if len(rows) == 1:  # an optimiser has already compiled the single evaluation
        batches = [{k: np.asarray(v)[None] for k, v in target.evaluate(rows[0]).terms.items()}]
    parts: dict[str, list[Any]] = {name: [] for name in target.shapes.terms}
    for terms in batches:
        for name, values in terms.items():
            parts[name].append(model.evidence[name].pointwise(values) if model else values)
    found = xr.Dataset()
    for name, own in parts.items():
        values, piece = np.concatenate(own), model.evidence[name] if model else None
        dims = [f"{_storable(name)}_dim_{n}" for n in range(values.ndim - 1)]
        if piece:
            alone = len(parts) == 1 and name != piece.unit
            dims = [piece.unit if alone else f"{name}_{piece.unit}"]
            if (labels := piece.unit_labels()) is not None:
                found.coords[dims[0]] = labels
        found[_storable(name)] = (
            (*SAMPLE, *dims),
            values.reshape(points.shape[:2] + values.shape[1:]),
        )
    return found


def _story(model: Model) -> dict[str, xr.Dataset]:
    """Return the world, the features and the data."""
    groups = {} if model.mdp is None else {"mdp": mdp_to_dataset(model.mdp)}
    if constants := model.reward.constants():
        groups["constant_data"] = xr.Dataset(constants)
    for name, piece in model.evidence.items():
        arrays, settings = piece.record()
        attrs = {"kind": type(piece).__name__, "sites": json.dumps(model.sites[name])}
        groups[f"evidence/{name}"] = xr.Dataset(
            arrays, attrs=attrs | {"settings": json.dumps(settings)}
        )
        if piece.mdp is not None and piece.mdp is not model.mdp:
            groups[f"evidence/{name}/mdp"] = mdp_to_dataset(piece.mdp)
    return groups
