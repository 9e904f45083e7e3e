"""`predict`: predictions, fitted values and residuals, a row for each row of the data."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.options import CELL_OPTIONS, LAYOUT_OPTIONS
from leastwise.cli.output import Destination
from leastwise.cli.request import Request
from leastwise.errors import LeastwiseError, listing
from leastwise.io.files.dataset import Dataset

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
@click.option("--residuals", is_flag=True, help="Give fitted values and residuals of the rows used.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN", shell_complete=options.columns, help="A column to copy across."
)
@options.model
def predict(**parameters: Any) -> None:
    """Predictions, or fitted values and residuals.

    There is one row of output for each row of input, in the same order, and it is empty where no value can be given.
    The output is streamed, as CSV or JSON or to a .parquet file.
    """
    from leastwise.cli.frames import Shown
    from leastwise.io.writing import with_empty_records

    request = Request(parameters)
    destination = Destination(request)
    clashing = [name for name in ("new", "new_sheet", "interval", "original_units") if request.get(name)]
    if request.get("residuals") and clashing:
        flag = clashing[0].replace("_", "-")
        raise LeastwiseError(f"--residuals is for the fitted rows on the formula's scale. Leave out --{flag}.")
    new = _new_rows(request)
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


def _new_rows(request: Request) -> "Dataset | None":
    """They are read like DATA, except for the layout of another kind of file and the worksheet of another book."""
    if not request.given("new", "new_sheet"):
        return None
    own = request.get("data")
    name = request.get("new", own)
    if name == own == "-":
        raise LeastwiseError("Standard input can be read only once. Give a file as DATA or as --new.")
    if re.fullmatch(r"[^/*?]+=[^/*?]+", name) and not Path(name).exists():
        raise LeastwiseError(f"--new takes a file with a column for each variable, not values such as {name!r}.")
    alike = Path(name).suffix.lower() == Path(own).suffix.lower()
    return request.read(
        name, **request.given(*CELL_OPTIONS, *LAYOUT_OPTIONS * alike) | {"sheet": request.get("new_sheet")}
    )


def _predictions(request: Request, new: "Dataset | None") -> Iterator["pl.DataFrame"]:
    from leastwise.model.prediction import predicted_batches, smearing_factor

    fit = request.fit()
    smearing = smearing_factor(fit, fit.sample) if request.get("original_units") else None
    batches = predicted_batches(fit, new or request.dataset, request.get("interval"), None, smearing)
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
