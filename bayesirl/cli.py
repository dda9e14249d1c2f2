"""The ``bayesirl`` command."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bayesirl.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parser = argparse.ArgumentParser(
        "bayesirl", description="Bayesian inverse reinforcement learning."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    about = "infer a gridworld's reward from simulated walks"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument(
        "--output",
        type=Path,
        default=Path("bayesirl-demo"),
        metavar="DIR",
        help="where to write posterior.nc and reward.png (default: %(default)s)",
    )
    folder = parser.parse_args(arguments).output
    from bayesirl.demo import run_demo  # so that --help need not load xarray

    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # find out before sampling, not after
        run_demo(folder)
    except OSError as error:
        print(f"bayesirl: cannot write to {folder}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
