"""`predict`: predictions, fitted values and residuals, a row for each row of the data."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.output import Destination
from leastwise.cli.request import Request
from leastwise.errors import LeastwiseError, listing
from leastwise.io.files.dataset import Dataset
from leastwise.io.inputs import Input

if TYPE_CHECKING:
    import polars as pl


@command(
    "predict",
    'example:wages "wage ~ education + tenure" --interval prediction --keep education',
    'example:wages "log(wage) ~ education" --new example:wages --original-units --output wages.parquet',
    'example:wages "wage ~ education" --residuals --format json',
)
@options.formats("csv", "json", "text")
@click.option(
    "--new", metavar="DATA", shell_complete=options.files, help="A file of the rows to predict. Default: DATA."
)
@click.option("--new-sheet", metavar="NAME", help="The worksheet of the new rows, in --new or else in DATA.")
@click.option(
    "--interval",
    type=click.Choice(["confidence", "prediction"]),
    metavar="KIND",
    help="confidence, for the mean, or prediction, for one new outcome.",
)
@click.option("--original-units", is_flag=True, help="Undo the log of the outcome, with the smearing correction.")
@click.option(
    "--unseen", type=click.Choice(["average"]), metavar="RULE", help="average takes a new level for the average one."
)
@click.option("--residuals", is_flag=True, help="Give fitted values and residuals of the rows used.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN", shell_complete=options.columns, help="A column to copy across."
)
@options.model_or_saved
def predict(**parameters: Any) -> None:
    """Predictions, or fitted values and residuals.

    There is one row of output for each row of input, in the same order, and it is empty where no value can be given.
    DATA and FORMULA may be replaced by a model that fit --save wrote. The output is streamed, as CSV or JSON or to a
    .parquet file.
    """
    from leastwise.cli.frames import Shown
    from leastwise.io.writing import with_empty_records

    request = Request(parameters)
    destination = Destination(request)
    clashing = [name for name in ("new", "new_sheet", "interval", "original_units", "unseen") if request.get(name)]
    if request.get("residuals") and clashing:
        flag = clashing[0].replace("_", "-")
        raise LeastwiseError(f"--residuals is for the fitted rows on the formula's scale. Leave out --{flag}.")
    new = request.new_rows
    if request.is_saved and (new is None or request.get("residuals")):
        raise LeastwiseError("A saved model holds no rows. Give those to predict with --new.")
    batches = _residuals(request) if request.get("residuals") else _predictions(request, new)
    rows = new or request.dataset
    if kept := rows.named(request.get("keep")) if request.get("keep") else []:
        batches = _beside(_copied(rows, kept, as_text=destination.format in ("csv", "text")), batches)
    batches = with_empty_records(batches, rows.empty_records)
    if destination.format == "text":
        import polars as pl

        destination.show(Shown(pl.concat(batches), keys=len(kept)))
    else:
        destination.show_batches(batches)


def _predictions(request: Request, new: "Dataset | None") -> Iterator["pl.DataFrame"]:
    from leastwise.model.prediction import Asked, predicted_batches

    fit = request.fit()
    asked = Asked(**request.given("interval", "level", "original_units", "unseen"))
    batches = predicted_batches(
        fit, Input(new or request.dataset) if new or request.get("scheduler") else fit.specification.input, asked
    )
    yield from map(fit.specification.frame, batches)


def _residuals(request: Request) -> Iterator["pl.DataFrame"]:
    from leastwise.model.residuals import residual_batches

    fit = request.fit()
    yield from map(fit.specification.frame, residual_batches(fit, fit.sample))


def _copied(rows: "Dataset", kept: list[str], as_text: bool) -> Iterator["pl.DataFrame"]:
    """With their spelling. A format that has types gets numbers where those would be written the same way again."""
    import polars as pl

    from leastwise.io.files.converters import plain_floats

    rows.prepare(kept, verbatim=kept)
    untyped = [] if as_text else [name for name in kept if not rows.conventions(name).typed]
    floats = [
        name
        for name in untyped
        if all(plain_floats(one[name]) is not None for one in rows.batches([name], verbatim=kept))
    ]
    for batch in rows.batches(kept, verbatim=kept):
        yield pl.DataFrame([plain_floats(one) if one.name in floats else one for one in batch])


def _beside(copied: Iterator["pl.DataFrame"], results: Iterator["pl.DataFrame"]) -> Iterator["pl.DataFrame"]:
    """The same rows from two streams, whose batches differ in length."""
    waiting = next(copied)
    for batch in results:
        if shared := set(waiting.columns) & set(batch.columns):
            raise LeastwiseError(f"The results have a column {listing(shared)} too. Rename it, or do not keep it.")
        while waiting.height < batch.height:
            waiting = waiting.vstack(next(copied))
        yield waiting.head(batch.height).hstack(batch)
        waiting = waiting.slice(batch.height)
