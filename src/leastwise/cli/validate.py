"""`validate`: models ranked by their held-out error."""

from typing import Any

import click

import leastwise as lw
from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.output import Destination
from leastwise.cli.request import Request


def _folds(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    return text if text in (None, "loo") else int(click.INT(text, parameter, context))


@command(
    "validate",
    'example:wages "wage ~ education + tenure" "log(wage) ~ education + tenure" "wage ~ . --estimator lasso"',
    'example:wages "wage ~ education" --folds loo --format json',
)
@options.formats("text", "json", "csv")
@click.option("--folds", metavar="N", callback=_folds, help="How many, or loo to leave out one at a time. Default: 10.")
@options.models
def validate(**parameters: Any) -> None:
    """Rank models by held-out error and coverage.

    A formula may end in options of its own, inside its quotes. Folds roll forward under --time, and otherwise keep
    each --cluster whole. --seed shuffles them.
    """
    request = Request({**parameters, "seed": None})
    destination, seed = Destination(request), parameters["seed"] or 0
    result = lw.validate(request.fits(), seed=seed, **request.given("folds", "level"))
    destination.show(result, result.scores)
