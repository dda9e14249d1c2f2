"""Run bayesirl and its peers on the same problems, one fresh process at a time."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cases import CASES

HERE = Path(__file__).parent
ITERATIONS = (10, 15, 20, 30, 50, 100, 200, 500)  # tried in turn, to match a peer's likelihood


def environment(name):
    """Return the Python of a peer's own environment, which is made on first use."""
    requirements = HERE / "peers" / f"{name}.txt"
    if not requirements.exists():
        return sys.executable
    folder = HERE.parent / f".venv-{name}"
    if not (folder / ".ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", requirements], check=True)
        (folder / ".ready").touch()
    return folder / "bin/python"


def run(label, *command, **variables):
    """Run a script, show its line of JSON, and return that."""
    cold = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | cold | variables
    )
    if done.returncode:
        print(f"  {label}: failed: {done.stderr.strip().splitlines()[-1:]}", flush=True)
        return None
    result = json.loads(done.stdout.splitlines()[-1])
    shown = (f"{k} {v:.6g}" if isinstance(v, float) else f"{k} {v}" for k, v in result.items())
    print(f"  {label}: {', '.join(shown)}", flush=True)
    return result


def compare(name, cap, problem):
    measure = [sys.executable, HERE / "measure.py", name]
    peers = CASES[name].peers if cap else ()
    ours = run("bayesirl", *measure, *(["--export", problem] if peers else []))
    for peer in peers if ours else ():
        script, *flags = peer.split()
        command = [environment(script.split("_")[0]), HERE / "peers" / f"{script}.py", problem]
        # Idle threads spin, which would count against the peer.
        single = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        theirs = run(peer, *command, "--cap", str(cap), *flags, **single)
        if not theirs:
            continue
        if script == "imitation_mce":
            for count in ITERATIONS:
                ours = run(
                    f"bayesirl, {count} iterations", *measure, "--fit", f'{{"iterations": {count}}}'
                )
                if ours["log_likelihood"] >= theirs["log_likelihood"]:
                    break
        for key in ("cpu_per_ess",) if "cpu_per_ess" in ours else ("cpu", "repeat_cpu"):
            if cost := theirs.get(key) or theirs.get(f"projected_{key}"):
                print(
                    f"  ratio of {key}: {cost / ours[key]:.3g}",
                    "" if key in theirs else "(projected)",
                )


def main():
    names = [*CASES, "overheads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=names, help=f"any of {', '.join(names)}")
    parser.add_argument(
        "--cap", type=float, default=50, help="CPU seconds for a peer; 0 for no peers"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case {unknown.pop()!r}; choose from {', '.join(names)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            print(name, flush=True)
            if name == "overheads":
                run("bayesirl", sys.executable, HERE / "overheads.py")
            else:
                compare(name, options.cap, Path(folder, f"{name}.npz"))


if __name__ == "__main__":
    main()
