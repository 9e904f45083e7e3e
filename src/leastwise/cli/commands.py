"""The `leastwise` command and its subcommands."""

import shutil
from typing import Any

import click

from leastwise import __version__
from leastwise.cli import fit
from leastwise.cli.helping import write_examples

EXAMPLES = ('fit example:wages "log(wage) ~ education + experience + gender"',)


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of the work, not of the alphabet."""
        return list(self.commands)

    def make_context(self, *args: Any, **settings: Any) -> click.Context:
        # Click's own width never falls below 50 columns.
        width = max(38, min(shutil.get_terminal_size().columns, 120) - 2)
        return super().make_context(*args, **settings, terminal_width=width, help_option_names=["-h", "--help"])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, EXAMPLES)


@click.group(cls=_Group, commands=[fit.fit, *fit.ESTIMATORS])
@click.version_option(__version__, message="leastwise %(version)s")
def leastwise() -> None:
    """Linear regression from a data file to a conclusion you can defend.

    Most commands take DATA and FORMULA. DATA is a file, glob or folder, - for standard input, or example:wages or
    example:macro. The exit status is 2 for bad input.
    """
