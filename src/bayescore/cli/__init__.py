"""The ``bayescore`` command. See docs/command-line.md."""

from bayescore.cli._main import main

__all__ = ["main"]
