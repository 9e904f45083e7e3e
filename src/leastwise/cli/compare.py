"""`compare`: several fits as one table, and the tests between nested ones."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.output import PAPER_FORMATS, Destination, Sections, Worded, print_pieces
from leastwise.cli.request import Request
from leastwise.document.formatting import paragraph
from leastwise.errors import LeastwiseError

if TYPE_CHECKING:
    from leastwise.model.fit import Fit
    from leastwise.output.tables import Table


def _levels(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [click.FLOAT(part, parameter, context) for part in text.split(",")]


@command(
    "compare",
    'example:wages "log(wage) ~ education" "log(wage) ~ education + tenure + gender" --stars',
    'example:wages "wage ~ education" "wage ~ education --quantile 0.5" --name Mean --name Median',
    'example:wages "wage ~ tenure" "wage ~ tenure | region" --label tenure="Years in job" --output table.tex',
)
@options.formats("text", "json", "csv", *PAPER_FORMATS)
@click.option("--name", multiple=True, metavar="TEXT", help="The heading of a column. Give one for each formula.")
@options.label
@click.option("--term", multiple=True, metavar="TERM", help="Show only this term or category. Repeatable.")
@click.option("--drop", multiple=True, metavar="TERM", help="Hide this term or category. Repeatable.")
@click.option("--slopes", is_flag=True, help="Show average marginal effects in place of the coefficients.")
@click.option("--digits", type=int, metavar="N", help="Decimal places. Default: as the standard errors support.")
@click.option("--stars", is_flag=True, help="Mark p < 0.05, 0.01 and 0.001.")
@click.option("--star-levels", metavar="LIST", callback=_levels, help="Mark these instead, such as 0.1,0.05,0.01.")
@click.option(
    "--below",
    type=click.Choice(["se", "ci", "t", "p", "none"]),
    default="se",
    metavar="KIND",
    help="Under each estimate: se, ci, t, p or none. Default: se.",
)
@click.option("--statistic", multiple=True, metavar="NAME", help="A last row, such as nobs, r2, f or aic. Repeatable.")
@click.option(
    "--row", multiple=True, metavar="LABEL=LIST", callback=options.pairs(), help="A row such as Controls=No,Yes."
)
@click.option("--title", metavar="TEXT", help="The caption.")
@click.option("--note", multiple=True, metavar="TEXT", help="A sentence to add to the notes. Repeatable.")
@options.models
def compare(**parameters: Any) -> None:
    """Set models side by side, and test nested ones.

    A formula may end in options of its own, inside its quotes. Give nested models smallest first. Their F tests are
    part of text and JSON, and are printed when another format goes to a file.
    """
    from leastwise.output.tables import FORMAT_OF_SUFFIX

    request = Request(parameters)
    destination = Destination(request, FORMAT_OF_SUFFIX)
    fits = request.fits()
    table = _table(request, fits)
    if destination.format in ("text", "json"):
        whole = table if destination.path is None else Worded(table.to_text(), table)
        return destination.show(Sections(whole, {"nested": ("", _nested(fits))} if len(fits) > 1 else {}))
    destination.show_table(table)
    if destination.path is not None:
        with suppress(LeastwiseError):
            print_pieces([f"{lw.compare(*fits)}\n\n"])
        print_pieces([f"Wrote {destination.path}\n"])


def _table(request: Request, fits: Sequence["Fit"]) -> "Table":
    return lw.table(
        fits,
        names=request.get("name"),
        labels=request.get("label"),
        terms=request.get("term"),
        stars=request.get("star_levels", request.get("stars")),
        below=None if request.get("below") == "none" else request.get("below"),
        statistics=request.get("statistic"),
        rows={label: cells.split(",") for label, cells in request.get("row", {}).items()},
        notes=request.get("note"),
        **request.given("drop", "slopes", "digits", "title"),
    )


def _nested(fits: Sequence["Fit"]) -> Any:
    try:
        return lw.compare(*fits)
    except LeastwiseError as reason:
        return Worded(paragraph(f"No nested F tests. {reason}"), {"tests": [], "reason": str(reason)})
