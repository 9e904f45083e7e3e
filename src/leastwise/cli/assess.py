"""`check`, `plot` and `report`."""

from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.output import Destination, Worded, json_text, print_pieces
from leastwise.cli.request import Request
from leastwise.document.formatting import terminal_width
from leastwise.errors import LeastwiseError

if TYPE_CHECKING:
    from leastwise.diagnostics.findings import Check

PROBLEM_FOUND = 1
_strict = click.option("--strict", is_flag=True, help="Exit with status 1 if any verdict is 'problem'.")
_detail = click.option("--detail", is_flag=True, help="Show every finding and test, and not only the problems.")


@command(
    "check",
    'example:wages "log(wage) ~ education + experience + experience^2 + gender"',
    'example:macro "inflation ~ unemployment" --time quarter --format json',
    'example:wages "wage ~ tenure" --dag "experience -> {tenure wage}; tenure -> wage" --exposure tenure',
)
@options.formats("text", "json")
@_strict
@_detail
@options.smallest
@options.graph
@options.model
def check(**parameters: Any) -> int:
    """Test every assumption, and give the remedies."""
    request = Request(parameters)
    destination, causal = Destination(request), request.causal
    checked = lw.check(request.fit(), smallest=request.get("smallest"), **causal)
    destination.show(_verdicts(request, checked))
    return _status(request, checked)


def _verdicts(request: Request, checked: "Check") -> Worded:
    return Worded(checked.text(detail=request.get("detail"), command=True), checked)


def _status(request: Request, checked: "Check") -> int:
    return PROBLEM_FOUND if request.get("strict") and checked.problems else 0


@command(
    "report",
    'example:wages "log(wage) ~ education + experience + experience^2 + gender"',
    'example:wages "log(wage) ~ education + tenure" --title "Returns to schooling" --output wages.html',
)
@options.format_choice("text", "json")
@options.output("Also write all of it, with plots, to this HTML file.")
@click.option("--title", metavar="TEXT", help="The heading of the HTML file.")
@click.option(
    "--purpose",
    type=click.Choice(["explanation", "prediction"]),
    metavar="KIND",
    help="explanation, or prediction to open with held-out error. Default: prediction for ridge and lasso.",
)
@_strict
@_detail
@options.wording
@options.graph
@options.model
def report(**parameters: Any) -> int:
    """The table, the verdicts and the sentences."""
    from leastwise.document.parts import as_text
    from leastwise.output.page.prediction import prediction_summary, validation_for

    request = Request(parameters)
    path = request.get("output")
    if path is not None and not path.lower().endswith((".html", ".htm")):
        raise LeastwiseError(f"The report is a web page, so end {path!r} in .html. For text, redirect with >.")
    causal, fit = request.causal, request.fit()
    checked = lw.check(fit, smallest=request.get("smallest"), **causal)
    explained = lw.explain(fit, detail=request.get("detail"), **causal, **request.wording)
    validated = validation_for(fit, request.get("purpose"), None)
    if path is not None:
        done: dict[str, Any] = {"checked": checked, "explained": explained, "validated": validated}
        lw.report(fit, path, **request.given("title", "purpose"), **done, **causal, **request.wording)
    if request.get("format") == "json":
        parts = {"fit": fit.to_dict(), "check": checked.to_dict(), "explain": explained.to_dict(), "output": path}
        parts |= {"validate": validated.to_dict()} if validated else {}
        print_pieces([json_text(parts), "\n"], for_reading=False)
    else:
        opening = [as_text(prediction_summary(fit, validated, str))] if validated else []
        sections = [*opening, fit, _verdicts(request, checked), explained]
        text = f"\n\n{'=' * terminal_width()}\n\n".join(map(str, sections))
        print_pieces([text, "\n" if path is None else f"\n\nWrote {path}\n"])
    return _status(request, checked)


def _kinds(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from leastwise.output.plots import KINDS

    return options.offering(*KINDS)(context, parameter, start)


def _list_kinds(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from leastwise.output.plots import KINDS

        formatter = context.make_formatter()
        formatter.write_dl(list(KINDS.items()))
        print_pieces([formatter.getvalue()])
        context.exit()


@command(
    "plot",
    'example:wages "log(wage) ~ education" --kind fit --output fit.png',
    'example:wages "wage ~ experience + experience^2 + gender" --kind predictions --by gender --output curves.svg',
    'example:wages "wage ~ tenure" "wage ~ tenure + education" --kind coefficients --output estimates.pdf',
    "--kinds",
)
@options.output("The PNG, SVG or PDF file to write.", required=True)
@click.option(
    "--kind", metavar="KIND", shell_complete=_kinds, help="Default: residuals; coefficients for several fits."
)
@click.option("--kinds", is_flag=True, is_eager=True, expose_value=False, callback=_list_kinds, help="List the kinds.")
@click.option("--term", multiple=True, metavar="TERM", shell_complete=options.columns, help="What to show. Repeatable.")
@click.option("--by", metavar="COLUMN", shell_complete=options.columns, help="For predictions, one curve per value.")
@click.option("--steps", type=int, metavar="N", help="For forecast, how many periods.")
@click.option("--new", metavar="DATA", shell_complete=options.files, help="For forecast, later values of regressors.")
@click.option("--name", multiple=True, metavar="TEXT", help="The name of a fit. Give one for each formula.")
@options.benchmark
@options.label
@options.graph
@click.option("--outcome", metavar="NAME", help="The outcome in the graph, if it is not the formula's.")
@options.format_choice("text", "json")
@options.models
def plot(**parameters: Any) -> None:
    """Draw a plot to a file."""
    request = Request(parameters)
    names, causal = request.get("name"), request.causal
    if names and not len(names) == len(set(names)) == len(request.get("formulas")):
        raise LeastwiseError("Give each formula one --name of its own, or give none.")
    fits = request.fits()
    subject = dict(zip(names, fits, strict=True)) if names else fits if len(fits) > 1 else fits[0]
    chosen = request.given("term", "by", "benchmark", "outcome", "steps", "output")
    lw.plot(subject, request.get("kind"), new=request.new_rows, labels=request.get("label"), **chosen, **causal)
    path = request.get("output")
    print_pieces([json_text({"output": path}) if request.get("format") == "json" else f"Wrote {path}", "\n"])
