"""Time the import, loading ten million rows, and a gradient on that many. Prints a line of JSON."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from cases import SOFT, WIDE, grid, table_model

import bayesirl as birl
from bayesirl.inference.target import Target


def import_seconds(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def gradient_microseconds(mdp, demos):
    target = Target(table_model(mdp, WIDE, demos, SOFT))
    points = np.random.default_rng(0).normal(size=(200, mdp.n_states))
    return min(timeit.repeat(lambda: list(map(target, points)), number=1, repeat=5)) / 200 * 1e6


def main():
    result = {f"import_{name}": import_seconds(name) for name in ("numpyro", "bayesirl")}
    mdp = grid(10)
    walks = birl.simulate(mdp, np.zeros(100), SOFT, episodes=100_000, steps=100, seed=0)
    columns = (walks.episode_of_row, walks.step_of_row, walks.states, walks.actions)
    table = pd.DataFrame(dict(zip(("episode", "step", "state", "action"), columns, strict=True)))
    with tempfile.TemporaryDirectory() as folder:
        table[table["action"] >= 0].to_csv(path := Path(folder, "demos.csv"), index=False)
        began = time.perf_counter()
        demos = birl.read_demonstrations(path, mdp)
        result |= {"rows": demos.n_decisions, "load_wall": time.perf_counter() - began}
    result["gradient_us_all_rows"] = gradient_microseconds(mdp, demos)
    result["gradient_us_1000_rows"] = gradient_microseconds(mdp, demos[:10])
    print(json.dumps(result))


if __name__ == "__main__":
    main()
