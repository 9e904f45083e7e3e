"""The command line. Its modules import the library inside each command, so that `--help` loads no numerical code."""

from leastwise.cli.process import main

__all__ = ["main"]
