"""Try every reward form × evidence × backend on a tiny world: docs/combinations.md.

Each must give a result that can be summarised, or be refused by an error of this package's own.
The runs are far too short to converge. The tests check the answers.
"""

import argparse
import itertools
import os
import sys
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from parts import BACKENDS, EVIDENCE, FORMS, Problem, build

import bayesirl as birl

CHAIN = {"draws": 10, "warmup": 20, "chains": 2}
SHORT = dict.fromkeys(("auto", "nuts", "policywalk"), CHAIN) | {
    "smc": {"draws": 40, "chains": 1},
    "map": {"iterations": 50},
    "laplace": {"draws": 30, "iterations": 50},
    "vi": {"draws": 30, "iterations": 5},
}


def verdict(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(birl.__file__).parent in Path(place.filename).parents
    refusal = ours and place.line.startswith("raise") and isinstance(error, ValueError | TypeError)
    where = "" if refusal else f"{type(error).__name__} in {place.name}: "
    return "refused" if refusal else "FAULT", where + " ".join(str(error).split())


def attempt(form, evidence):
    """Return each backend's verdict, and its reason."""
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", birl.ConvergenceWarning)
    try:
        model = build(Problem("tiny"), form, evidence)
    except Exception as error:
        return {"every backend": verdict(error)}
    found = {}
    for backend in BACKENDS:
        try:
            idata = birl.fit(model, backend, progress=False, **SHORT[backend])
            table = birl.summary(idata)
            sound = len(table) and np.isfinite(table.iloc[:, 0]).all()
            found[backend] = ("works", "") if sound else ("FAULT", "the summary is not finite")
        except Exception as error:
            found[backend] = verdict(error)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--evidence", nargs="+", choices=EVIDENCE, default=EVIDENCE)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    pairs, faults = list(itertools.product(options.forms, options.evidence)), 0
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # compiling is nearly all
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for pair, found in zip(pairs, pool.map(attempt, *zip(*pairs, strict=True)), strict=True):
            for backend, (outcome, reason) in found.items():
                print(*pair, backend, outcome, reason, sep="\t", flush=True)
                faults += outcome == "FAULT"
    sys.exit(bool(faults))
