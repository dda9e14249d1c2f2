"""``bayesirl fit`` and ``bayesirl report``."""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import bayesirl as birl
from bayesirl.cli.building import build_model
from bayesirl.cli.options import INTERRUPTED, NOT_CONVERGED
from bayesirl.storage import read_json

OUTPUTS = ("posterior.nc", "summary.csv", "report.html")


def run_fit(options: Any) -> int:
    """Fit, write the three files, and return the exit code."""

    def say(text: Any) -> None:
        if not options.quiet:
            print(text, file=sys.stderr, flush=True)

    folder, force = options.output, options.force
    posterior, table, page = paths = [folder / name for name in OUTPUTS]
    for path in paths:
        if path.is_dir() or (os.path.lexists(path) and not force):
            raise FileExistsError(f"{path} exists. Choose another --output, or pass --force.")
    model = build_model(options)
    settings = {name: vars(options)[name] for name in ("draws", "warmup", "chains")}
    checkpoint, interrupted = folder / "checkpoint", folder / "interrupted.nc"
    settings["checkpoint"] = (
        checkpoint if options.method in ("auto", "nuts", "policywalk") else None
    )
    prepare(folder)
    say(model)
    if settings["checkpoint"] and checkpoint.exists():
        say(f"Resuming from {checkpoint}")
    with warnings.catch_warnings(action="ignore", category=birl.ConvergenceWarning):
        idata = birl.fit(
            model, options.method, seed=options.seed, progress=not options.quiet, **settings
        )
    if "interrupted" in idata.attrs:
        birl.save(idata, interrupted, overwrite=True)
        print(
            f"bayesirl: interrupted. {interrupted} has the draws so far; the same command resumes.",
            file=sys.stderr,
        )
        return INTERRUPTED
    birl.save(idata, posterior, overwrite=force)
    spent = [checkpoint, interrupted] if settings["checkpoint"] else []
    if force:
        spent += [table, page]  # so that no older page can pass for this fit's
    for path in spent:
        path.unlink(missing_ok=True)
    birl.write_summary(idata, table)
    say("Writing the report")
    birl.write_report(idata, page, model=model if isinstance(model, birl.Model) else None)
    print(birl.summary(idata), end="\n\n")
    print("Wrote", *paths)
    if problems := read_json(idata, "problems"):
        print("bayesirl: this fit should not be trusted yet.", *problems, file=sys.stderr)
    return NOT_CONVERGED if problems else 0


def run_report(options: Any) -> None:
    """Write the page. An earlier report is replaced, since it holds nothing of its own."""
    idata, page = birl.load(options.file), options.output or options.file.with_name(OUTPUTS[-1])
    if page.exists() and page.samefile(options.file):
        raise ValueError(f"{page} is the result itself. Choose another --output.")
    if page.exists() and not options.force:
        with page.open("rb") as file:
            if b"<title>bayesirl report</title>" not in file.read(1000):
                raise FileExistsError(
                    f"{page} exists, and is not a report. Pass --force to replace it."
                )
    birl.write_report(idata, page, overwrite=True)
    print("Wrote", page)


def prepare(folder: Path) -> None:
    """Find out before sampling, not after, whether a folder can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write to {folder}: {error}") from error
