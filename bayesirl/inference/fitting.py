"""One entry point for every backend."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesirl.core.checks import whole_number
from bayesirl.core.files import locked
from bayesirl.core.registry import parameters_of
from bayesirl.inference.backend import UnsuitableError, backends
from bayesirl.inference.convergence import ConvergenceWarning
from bayesirl.inference.loops.respond import fit_and_respond, is_responsive
from bayesirl.inference.mcmc.checkpoint import Checkpoint
from bayesirl.inference.mcmc.workers import one_blas_thread
from bayesirl.inference.members import with_whitened_members
from bayesirl.inference.outcome import Outcome
from bayesirl.inference.prior import PriorSample, prior_points, prior_sample
from bayesirl.inference.progress import counting
from bayesirl.inference.result import build_result
from bayesirl.inference.size import reserve_planning
from bayesirl.inference.target import Target
from bayesirl.results.layout import read_json


def fit(
    model: Callable[[], Any],
    method: str = "auto",
    *,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    seed: int = 0,
    progress: bool = True,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> xr.DataTree:
    """Fit a model, and warn with `ConvergenceWarning` if the result should not be trusted.

    Chains run on all cores. Ctrl-C during sampling returns the draws so far.

    Parameters
    ----------
    model
        A `Model`, or a NumPyro function of no arguments.
    method
        ``"auto"`` is the fastest sampler whose target is the exact posterior. ``"nuts"``,
        ``"policywalk"`` and ``"smc"`` are exact too. ``"map"`` gives the mode, and ``"laplace"``
        and ``"vi"`` a Gaussian approximation.
    draws
        Draws to keep for each chain. If it is left out, a Markov chain runs on, thinning as it
        goes, until R-hat is at most 1.01 and bulk and tail ESS are at least 400. A large model's
        may stop with fewer than the usual 1,000.
    warmup, chains
        Tuning transitions for each chain, and the number of chains.
    seed
        The same seed gives the same draws, on any number of cores or workers.
    progress
        Whether a fit that takes over two seconds shows a bar.
    executor
        Any `concurrent.futures.Executor`, to run the chains on.
    checkpoint
        A file in which a Markov chain keeps its progress. The same call resumes from it, to the
        same draws as an unbroken run. Delete it once the result is saved.
    **options
        ``target_accept`` for NUTS; ``grid``, a step, for the original PolicyWalk; ``jacobian``
        for MAP; ``starts`` and ``iterations`` for MAP and Laplace; ``iterations`` for VI.

    Returns
    -------
    xarray.DataTree
        The result, in ArviZ's layout. Its ``posterior`` group has the draws; a mode is one draw.

    References
    ----------
    - Ramachandran & Amir (2007). Bayesian inverse reinforcement learning. IJCAI.
    - Hoffman & Gelman (2014). The No-U-Turn sampler: Adaptively setting path lengths in Hamiltonian
      Monte Carlo. JMLR 15.
    - Bajgar et al. (2024). Walking the values in Bayesian inverse reinforcement learning. UAI.
    - Vehtari, Gelman, Simpson, Carpenter & Bürkner (2021). Rank-normalization, folding, and
      localization: An improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16.
    - The manual, "Inference".

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> import bayesirl as birl
    >>> mdp = birl.worlds.chain(3, discount=0.9)
    >>> demos = birl.Demonstrations([([0, 1, 2, 2], [1, 1, 1])])
    >>> reward = birl.StateReward(dist.Normal(0, 1))
    >>> model = birl.Model(mdp, reward, birl.Choices(demos, birl.SoftOptimal()))
    >>> int(birl.fit(model, "map").posterior["reward"].argmax("state").item())
    2
    """
    given: dict[str, Any] = {
        "draws": draws,
        "warmup": warmup,
        "chains": chains,
        "executor": executor,
    }
    given["checkpoint"] = checkpoint
    options |= {name: value for name, value in given.items() if value is not None}
    idata = fit_quietly(model, method, seed, progress, options)
    warn_of_problems(idata)
    return idata


def sample_prior(model: Callable[[], Any], *, draws: int = 1000, seed: int = 0) -> xr.DataTree:
    """Return the prior as a result: the posterior given no data, for any plot, check or decision.

    Parameters
    ----------
    model
        What `fit` takes. Its prior must be proper, and without a `numpyro.factor`.
    draws
        How many to draw.
    seed
        The seed of the random numbers.

    Returns
    -------
    xarray.DataTree
        A result whose ``posterior`` group has one chain of prior draws.

    References
    ----------
    - Gabry, Simpson, Vehtari, Betancourt & Gelman (2019). Visualization in Bayesian workflow.
      Journal of the Royal Statistical Society A 182.

    Examples
    --------
    >>> axes = birl.plot_reward(sample_prior(model))
    """
    rng, target = np.random.default_rng(whole_number("seed", seed, least=0)), Target(model)
    outcome = Outcome(
        "prior", target, prior_points(target, whole_number("draws", draws), rng)[None]
    )
    outcome.notes.append("These are draws of the prior. The evidence played no part.")
    idata = build_result(outcome, seed)
    idata["prior"] = idata["posterior"].copy()
    return idata


def fit_quietly(
    model: Any,
    method: str,
    seed: int,
    progress: bool,
    options: dict[str, Any],
    *,
    beside_prior: bool = True,
) -> xr.DataTree:
    """Like `fit`, leaving problems in the result without warning of them."""
    check_request(model, method, options)
    rng = np.random.default_rng(whole_number("seed", seed, least=0))
    reserve_planning(model)
    options = options | {"progress": progress}
    with one_blas_thread(), _checkpoint(model, method, seed, options) as checkpoint:
        options |= {"checkpoint": checkpoint} if checkpoint else {}
        if is_responsive(model):
            outcome = fit_and_respond(
                model,
                rng,
                partial(_run, method="map" if method == "auto" else method, options=options),
            )
        else:
            outcome = _run(model, rng, method, options)
        if checkpoint:
            outcome.attrs["checkpoint"] = checkpoint.digest
        target, prior = outcome.target, None
        shown = beside_prior and outcome.method != "map" and "interrupted" not in outcome.attrs
        if target.model and (shown or target.forbids):
            with suppress(KeyboardInterrupt):  # which must not cost the draws
                prior = prior_sample(target, rng, len(outcome.rows))
        if target.forbids:
            _report_truncation(outcome, prior)
        return build_result(outcome, seed, prior if shown else None)


def warn_of_problems(idata: xr.DataTree, heading: str = "") -> None:
    if problems := read_json(idata, "problems"):
        warnings.warn(heading + "\n".join(problems), ConvergenceWarning, stacklevel=3)


def check_request(model: Any, method: str, options: dict[str, Any]) -> None:
    """Refuse an unknown method, or a setting that it would ignore."""
    if not callable(model):
        raise TypeError(f"Give a Model or a NumPyro function to fit; got {type(model).__name__}.")
    known = {"auto": backends()["policywalk"]} | backends()
    if method not in known:
        raise ValueError(f"Unknown method {method!r}. Choose from {list(known)}.")
    kind = known["map" if method == "auto" and is_responsive(model) else method]
    takers = [kind.run] if method == "auto" else [kind, kind.run]
    valid = [name for taker in takers for name in _keywords(taker) if name != "progress"]
    for name in options.keys() - valid:
        raise TypeError(f"Method {method!r} has no setting {name!r}. It takes {valid}.")
    if not isinstance(options.get("executor"), Executor | None):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as Dask's client.get_executor()."
        )


@contextmanager
def _checkpoint(
    model: Any, method: str, seed: int, options: dict[str, Any]
) -> Iterator[Checkpoint | None]:
    if "checkpoint" not in options:
        yield None
        return
    path, free = Path(options["checkpoint"]), ("checkpoint", "executor", "progress")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} for the checkpoint.")
    settings = sorted(item for item in options.items() if item[0] not in free)
    focus = np.asarray(getattr(model, "focus", None)).tolist()
    with locked(path.with_name(f".{path.name}.lock"), path):
        yield Checkpoint(path, Target(model), (method, seed, settings, focus))


def _run(model: Any, rng: np.random.Generator, method: str, options: dict[str, Any]) -> Outcome:
    """Run the named backend or, for "auto", the first exact one that suits and succeeds."""
    if method != "auto":
        kind = backends()[method]
        with counting(method, show=options["progress"] and "progress" not in _keywords(kind.run)):
            target = Target(model, kind.space)
            if why := kind.objection(target):
                raise ValueError(f"{method!r} cannot fit this model. {why}")
            return kind(target, **_taken_by(kind, options)).run(rng, **_taken_by(kind.run, options))
    target = with_whitened_members(Target(model))
    ranked = [own for own in backends().values() if own.priority is not None]
    unused = rng.bit_generator.state
    for kind in sorted(ranked, key=lambda own: -own.priority):
        if kind.suits(target):
            rng.bit_generator.state = unused
            with suppress(UnsuitableError):
                outcome = kind(target).run(rng, **_taken_by(kind.run, options))
                final = not outcome.problems or "draws" in options or "interrupted" in outcome.attrs
                if final or not kind.provisional:
                    return outcome
    raise ValueError("No exact backend can fit this model.")


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = parameters_of(function).values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def _taken_by(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _keywords(function) if name in options}


def _report_truncation(outcome: Outcome, prior: PriorSample | None) -> None:
    note = str(outcome.target.forbids)
    if prior and not outcome.target.constrained:
        removed = outcome.attrs["prior_mass_removed"] = 1 - len(prior.points) / prior.drawn
        share = f"{removed:.0%}" if removed < 0.995 else "over 99%"
        note += f", which removes {share} of the prior (judged from {prior.drawn} draws)"
    outcome.notes.append(note + ".")
