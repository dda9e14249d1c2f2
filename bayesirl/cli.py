"""The ``bayesirl`` command. Each subcommand imports what it needs, so that --help is quick."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bayesirl.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (OSError, ValueError) as error:
        print(f"bayesirl: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bayesirl", description="Bayesian inverse reinforcement learning."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Callable[[Any], None], about: str) -> Callable[..., Any]:
        own = commands.add_parser(name, help=about, description=about)
        own.set_defaults(run=run)
        return own.add_argument

    add = command("demo", _demo, "infer a gridworld's reward from simulated walks")
    add(
        "--output",
        type=Path,
        default=Path("bayesirl-demo"),
        metavar="DIR",
        help="where to write posterior.nc and reward.png (default: %(default)s)",
    )
    add = command("methods", _methods, "list every method with its likelihood, prior and source")
    add("--markdown", action="store_true", help="as a Markdown table")
    add = command(
        "benchmark", _benchmark, "compare the methods' accuracy and time on standard worlds"
    )
    add(
        "--worlds",
        nargs="+",
        metavar="NAME",
        help="objectworld, binaryworld or random (default: all)",
    )
    add(
        "--methods",
        nargs="+",
        metavar="NAME",
        help="(default: all that learn one reward from actions)",
    )
    add("--size", type=int, default=16, help="the side of each world (default: %(default)s)")
    add("--episodes", type=int, default=64, help="of 16 steps each (default: %(default)s)")
    add("--seeds", type=int, nargs="+", default=[0], help="one world of each kind for each")
    return parser


def _demo(options: Any) -> None:
    from bayesirl.demo import run_demo

    try:
        options.output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.output).close()  # find out before sampling, not after
        run_demo(options.output)
    except OSError as error:
        raise OSError(f"cannot write to {options.output}: {error}") from error


def _methods(options: Any) -> None:
    from bayesirl.methods import table

    print(table(markdown=options.markdown))


def _benchmark(options: Any) -> None:
    from bayesirl.checks import whole_number
    from bayesirl.comparison import compare, tabulate

    chosen = {"world_names": options.worlds, "method_names": options.methods}
    settings: Any = {name: whole_number(name, vars(options)[name]) for name in ("size", "episodes")}
    rows = []
    for row in compare(
        **{name: own for name, own in chosen.items() if own}, **settings, seeds=options.seeds
    ):
        print(f"{row['world']}, {row['method']}: {row['seconds']:.1f} s", file=sys.stderr)
        rows.append(row)
    print(tabulate(rows))
