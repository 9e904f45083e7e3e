"""The `leastwise` command and its subcommands."""

import shutil
from typing import Any

import click

from leastwise.cli import assess, compare, fit, forecast, graph, interpret, predict, validate
from leastwise.cli.helping import command, write_examples
from leastwise.cli.output import print_pieces
from leastwise.errors import in_prose
from leastwise.io.examples import EXAMPLES as DATA_SETS
from leastwise.version import __version__

EXAMPLES = (
    'report example:wages "log(wage) ~ education + experience + gender"',
    "describe example:wages",
    "fit --help",
)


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


@command("completion", "bash", "fish")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for tab completion.

    It completes commands, options, files and column names. To load it, put this in your shell's start-up file:

    \b
    bash: eval "$(leastwise completion bash)"
    zsh:  eval "$(leastwise completion zsh)"
    fish: source (leastwise completion fish | psub)
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    script = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    print_pieces([script(leastwise, {}, "leastwise", "_LEASTWISE_COMPLETE").source(), "\n"], for_reading=False)


_COMMANDS = [
    *(assess.report, interpret.describe, interpret.balance, fit.fit, assess.check, interpret.explain, interpret.slopes),
    *(compare.compare, validate.validate, predict.predict, forecast.forecast),
    *(assess.plot, interpret.sensitivity, interpret.bias, graph.dag),
    *fit.ESTIMATOR_COMMANDS,
    completion,
]


_HELP = f"""Regression from a data file to a conclusion you can defend.

Most commands take DATA and FORMULA. DATA is a file, glob or folder, - for standard input, or example:NAME, where NAME
is {in_prose(list(DATA_SETS), "or")}. The exit status is 2 for bad input.
"""


@click.group(cls=_Group, commands=_COMMANDS, help=_HELP)
@click.version_option(__version__, message="leastwise %(version)s")
def leastwise() -> None:
    pass
