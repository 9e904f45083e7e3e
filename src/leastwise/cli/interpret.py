"""The commands that say what the data and the estimates mean."""

import csv
from typing import Any

import click

import leastwise as lw
from leastwise.cli import options
from leastwise.cli.helping import Decorator, command
from leastwise.cli.output import FORMAT_OF_SUFFIX, PAPER_FORMATS, Destination
from leastwise.cli.request import Request
from leastwise.document.formatting import percent
from leastwise.errors import LeastwiseError

_DESCRIPTIONS = ("summary", "dates", "categories", "levels", "covariance", "correlation", "groups", "differences")
_term = click.option(
    "--term", required=True, metavar="TERM", shell_complete=options.columns, help="The term of interest."
)


@command(
    "describe",
    "example:wages",
    "example:wages wage education --by gender --output summary.tex",
    "example:macro --table correlation",
)
@options.formats("text", "json", "csv", *PAPER_FORMATS)
@click.option("--by", metavar="COLUMN", shell_complete=options.columns, help="Compare the means of these groups.")
@click.option(
    "--table",
    type=click.Choice(_DESCRIPTIONS),
    metavar="NAME",
    help=f"Only this one of {', '.join(_DESCRIPTIONS)}. CSV's default is summary, or groups with --by.",
)
@options.data
@click.argument("columns", nargs=-1, metavar="[COLUMN]...", shell_complete=options.columns)
@options.reading
def describe(**parameters: Any) -> None:
    """Means, spreads, missing counts and correlations."""
    from leastwise.cli.frames import Shown

    request = Request(parameters)
    destination = _also_for_papers(request)
    if destination.format in PAPER_FORMATS and request.get("table"):
        raise LeastwiseError(f"--table gives text, JSON or CSV, not {destination.format}. Leave it out.")
    description = lw.describe(request.data, request.get("columns"), by=request.get("by"))
    if destination.format in PAPER_FORMATS:
        return destination.show_table(lw.table(description))
    if destination.format in ("text", "json") and not request.get("table"):
        return destination.show(description)
    name = request.get("table", "groups" if "groups" in description.tables else next(iter(description.tables)))
    if (frame := getattr(description, name)) is None:
        raise LeastwiseError(f"These columns have no {name} table. Choose from {', '.join(description.tables)}.")
    destination.show(Shown(frame), frame)


def _also_for_papers(request: Request) -> Destination:
    suffixes = FORMAT_OF_SUFFIX
    if request.get("output") and request.get("format") in (None, *PAPER_FORMATS):
        from leastwise.output import tables

        suffixes = suffixes | tables.FORMAT_OF_SUFFIX
    return Destination(request, suffixes)


def _column(name: str, help: str, **settings: Any) -> Decorator:
    return click.option(name, metavar="COLUMN", shell_complete=options.columns, help=help, **settings)


@command(
    "balance",
    "example:wages education experience region --by metro",
    "example:wages education tenure --by metro --blocks region --outcome wage --output balance.tex",
)
@options.formats("text", "json", "csv", *PAPER_FORMATS)
@_column("--by", "The arms of the experiment.", required=True)
@click.option("--control", metavar="ARM", help="The arm to compare with. Default: the first.")
@_column("--cluster", "Groups that were assigned together.")
@_column("--blocks", "Groups within which the arms were drawn. Repeatable.", multiple=True)
@_column("--outcome", "Its missing values are attrition. Repeatable.", multiple=True)
@_column("--weights", "The rows' weights.")
@options.data
@click.argument("columns", nargs=-1, required=True, metavar="COLUMN...", shell_complete=options.columns)
@options.reading
def balance(**parameters: Any) -> None:
    """Compare the arms of an experiment."""
    request = Request(parameters)
    destination = _also_for_papers(request)
    found = lw.balance(
        request.data,
        request.get("columns"),
        **request.given("by", "control", "cluster", "blocks", "outcome", "weights"),
    )
    if destination.format in PAPER_FORMATS:
        return destination.show_table(lw.table(found))
    destination.show(found, found.variables.vstack(found.attrition))


@command(
    "explain",
    'example:wages "log(wage) ~ education + experience + experience^2 + gender"',
    'example:wages "wage ~ education" --steps --unit wage=dollars --unit education=years --smallest 0.25',
    'example:wages "wage ~ tenure + experience" --dag "experience -> {tenure wage}; tenure -> wage" --exposure tenure',
)
@options.formats("text", "json")
@click.option("--steps", is_flag=True, help="Show the arithmetic of a simple regression.")
@click.option("--detail", is_flag=True, help="With --focus, give the controls' accounts in full too.")
@click.option("--odds", is_flag=True, help="After logit, give odds ratios in place of probabilities.")
@options.wording
@options.graph
@options.model
def explain(**parameters: Any) -> None:
    """Say what each estimate means, in a sentence."""
    request = Request(parameters)
    destination, keywords = Destination(request), request.causal | request.wording | request.given("odds")
    destination.show(lw.explain(request.fit(), steps=request.get("steps"), detail=request.get("detail"), **keywords))


@command(
    "slopes",
    'example:wages "wage ~ education * gender + experience + experience^2"',
    'example:wages "wage ~ education * gender + experience + experience^2" --by gender --at experience=5,25',
)
@options.formats("text", "json", "csv")
@click.option(
    "--by", multiple=True, metavar="COLUMN", shell_complete=options.columns, help="Average within its groups."
)
@click.option(
    "--at", multiple=True, metavar="NAME=VALUES", callback=options.pairs(), help="Set a variable, as in age=30,50."
)
@options.model
def slopes(**parameters: Any) -> None:
    """Average marginal effects."""
    from leastwise.cli.frames import Shown

    request = Request(parameters)
    destination, fit = Destination(request), request.fit()
    at = {name: next(csv.reader([text], skipinitialspace=True)) for name, text in request.get("at", {}).items()}
    frame = lw.slopes(fit, by=request.get("by"), at=at or None)
    notes = (
        f"Each is the average change in {fit.design.names[-1]} per unit of the variable, or from the reference level.",
        f"Intervals: {percent(fit.level)}. Standard errors: {fit.variance.label}.",
    )
    destination.show(Shown(frame, heading=f"Average slopes: {fit.formula}", notes=notes), frame)


@command("sensitivity", 'example:wages "log(wage) ~ education + tenure + gender" --term education --benchmark gender')
@options.formats("text", "json")
@_term
@options.benchmark
@options.model
def sensitivity(**parameters: Any) -> None:
    """How much confounding would erase an estimate."""
    request = Request(parameters)
    destination = Destination(request)
    destination.show(lw.sensitivity(request.fit(), request.get("term"), benchmark=request.get("benchmark")))


@command("bias", 'example:wages "wage ~ education" "wage ~ education + experience + tenure" --term education')
@options.formats("text", "json")
@_term
@options.data
@click.argument("formula", metavar="SHORT")
@click.argument("long")
@options.fitting()
def bias(**parameters: Any) -> None:
    """Split the bias from omitted variables into parts.

    SHORT and LONG are the formulas without and with the omitted variables.
    """
    request = Request(parameters)
    destination = Destination(request)
    destination.show(lw.omitted_variable_bias(request.fit(), request.fit(request.get("long")), request.get("term")))
