"""The ``bayesirl`` command."""

from bayesirl.cli.main import main

__all__ = ["main"]
