"""Read a benchmark problem and report a peer's result.

Each peer runs in its own environment, so this module needs only NumPy and SciPy.

A problem is an ``.npz`` file holding:

- ``data``, ``indices``, ``indptr``, ``n_states``, ``n_actions``: CSR transitions with row
  ``state * n_actions + action``, empty for terminal states and unavailable actions;
- ``terminal``, ``available``, ``initial``, ``discount`` and ``horizon`` (0 if there is none);
- ``states``, ``actions`` (-1 at an episode's final state) and ``lengths`` (states per episode);
- ``agent`` ("boltzmann" or "soft") and ``agent_parameter`` (rationality or temperature);
- ``prior`` (a NumPyro class name, or "Flat") and its positional ``prior_parameters``;
- optionally ``features``, indexed ``[state, action, feature]``.
"""

import argparse
import json
import math
import resource
import sys
import time
from types import SimpleNamespace

import numpy as np
from scipy import sparse


def read_command_line(description, **switches):
    """Return the problem and the options. Each keyword adds a switch with that help text."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("problem", help="an .npz file")
    parser.add_argument("--cap", type=float, default=math.inf, metavar="CPU_SECONDS")
    for name, text in switches.items():
        parser.add_argument(f"--{name}", action="store_true", help=text)
    options = parser.parse_args()
    return load(options.problem), options


def load(path):
    """Return the file's fields, plus dense ``transitions`` and each row's episode and step."""
    with np.load(path) as file:
        fields = {name: array if array.ndim else array.item() for name, array in file.items()}
    problem = SimpleNamespace(**fields)
    n_states, n_actions, lengths = problem.n_states, problem.n_actions, problem.lengths
    rows = sparse.csr_array(
        (problem.data, problem.indices, problem.indptr), shape=(n_states * n_actions, n_states)
    )
    problem.transitions = rows.toarray().reshape(n_states, n_actions, n_states)
    problem.episodes = np.repeat(np.arange(len(lengths)), lengths)
    problem.steps = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    problem.decided = problem.actions >= 0
    return problem


class Stopwatch:
    """CPU seconds (all threads) and wall seconds since construction."""

    def __init__(self):
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    @property
    def cpu(self):
        return time.process_time() - self._cpu

    def read(self):
        return {"cpu": self.cpu, "wall": time.perf_counter() - self._wall}


def report(**result):
    """Print the result, with the process's peak memory, as one line of JSON."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    print(json.dumps({**result, "peak_mb": peak_bytes / 1e6}))
