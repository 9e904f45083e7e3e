"""`forecast`: the next periods of a series."""

from typing import Any

import click

from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.output import Destination
from leastwise.cli.request import Request


@command("forecast", 'example:macro "inflation ~ lag(inflation) + lag(inflation, 2)" --time quarter --steps 8')
@options.formats("text", "csv", "json")
@click.option("--steps", type=int, required=True, metavar="N", help="How many periods.")
@click.option("--new", metavar="DATA", shell_complete=options.files, help="A file of later values of the regressors.")
@options.model_or_saved
def forecast(**parameters: Any) -> None:
    """The next periods, with intervals.

    The fit needs --time. Lags of the outcome are fed the forecasts, and any diff and log are undone. DATA and FORMULA
    may be replaced by a saved model, whose lags then come from --new.
    """
    from leastwise.cli.frames import Shown

    request = Request(parameters)
    destination, new = Destination(request), request.new_rows
    frame = request.fit().forecast(request.get("steps"), new, level=request.get("level"))
    if destination.format == "text":
        destination.show(Shown(frame.cast({frame.columns[0]: str}), keys=1))
    else:
        destination.show_batches([frame])
