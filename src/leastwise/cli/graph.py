"""`dag`: what a causal graph says, with no data."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli import options
from leastwise.cli.helping import command
from leastwise.cli.output import Destination, Worded, json_text, print_pieces
from leastwise.cli.request import Request
from leastwise.document.formatting import paragraph
from leastwise.errors import LeastwiseError

if TYPE_CHECKING:
    from leastwise.causal import Dag
    from leastwise.causal.instruments import InstrumentJudgement
    from leastwise.causal.judgement import Judgement

MOST_PRINTED = 20
_VERDICTS = {True: "identify the effect.", False: "do not identify the effect.", None: "may identify the effect."}


@command(
    "dag",
    '"Z -> X; Z -> Y; X -> D; D -> Y; B -> X" --exposure X --outcome Y',
    '"Z -> X; Z -> Y; X -> D; D -> Y" --exposure X --outcome Y --control D',
    '"U -> X; U -> Y; B -> X -> Y" --latent U --exposure X --outcome Y --output graph.svg',
)
@options.format_choice("text", "json")
@options.output("A .txt or .json file for the answer, or a .png, .svg or .pdf file for a drawing too.")
@click.option("--exposure", metavar="NAME", help="The cause whose effect is sought, unless the graph marks it.")
@click.option("--outcome", metavar="NAME", help="The outcome, unless the graph marks it.")
@options.latent
@click.option("--control", multiple=True, metavar="NAME", help="Judge a regression with this control. Repeatable.")
@click.option("--instrument", multiple=True, metavar="NAME", help="Judge this instrument, given the controls.")
@click.argument("dag", metavar="GRAPH", shell_complete=options.files)
def dag(**parameters: Any) -> None:
    """Choose controls and instruments from a causal graph.

    GRAPH is text such as 'Z -> X; Z -> Y; X -> Y', or a file of that or of dagitty's notation.
    """
    request = Request(parameters)
    drawn = Path(request.get("output", "")).suffix.lower() in (".png", ".svg", ".pdf")
    destination = None if drawn else Destination(request)
    graph = request.dag
    assert graph is not None
    exposure, outcome = request.get("exposure", graph.exposure), request.get("outcome", graph.outcome)
    found = _analysis(graph, exposure, outcome, request.get("control", ()), request.get("instrument", ()))
    result = Worded("\n\n".join(_paragraphs(found)), found)
    if destination:
        return destination.show(result)
    lw.plot(graph, "graph", exposure=exposure, outcome=outcome, output=request.get("output"))
    print_pieces([json_text(result) if request.get("format") == "json" else str(result), "\n"])


def _analysis(
    graph: "Dag", exposure: str | None, outcome: str | None, controls: Iterable[str], instruments: Iterable[str]
) -> dict[str, Any]:
    found: dict[str, Any] = {"graph": str(graph), "exposure": exposure, "outcome": outcome}
    if exposure is not None and outcome is not None:
        found["adjustment_sets"] = [sorted(names) for names in graph.adjustment_sets(exposure, outcome)]
        found["instruments"] = graph.instruments(exposure, outcome)
        found["roles"] = graph.roles(exposure, outcome)
        if instruments:
            found["instrument_judgement"] = graph.judge_instruments(exposure, outcome, instruments, controls)
        elif controls:
            found["judgement"] = graph.judge(exposure, outcome, controls)
    elif exposure or outcome or controls or instruments:
        raise LeastwiseError("Name both ends of the effect, with --exposure and --outcome.")
    independences = graph.implied_independences()
    return found | {"independences": [{"a": a, "b": b, "given": given} for a, b, given in independences]}


def _section(heading: str, lines: list[str]) -> str:
    rest = [f"and {len(lines) - MOST_PRINTED:,} more; --format json has them all"] if len(lines) > MOST_PRINTED else []
    return "\n".join([paragraph(heading), *(paragraph(line, "  ") for line in lines[:MOST_PRINTED] + rest)])


def _paragraphs(found: dict[str, Any]) -> Iterator[str]:
    if "roles" in found:
        effect = f"the effect of {found['exposure']} on {found['outcome']}"
        if sets := found["adjustment_sets"]:
            heading = f"To estimate {effect}, control for{' one of these sets' if len(sets) > 1 else ''}:"
            yield _section(heading, [", ".join(names) or "nothing" for names in sets])
        else:
            yield _section(f"No set of measured controls identifies {effect}.", [])
        yield _section(f"Instruments: {', '.join(found['instruments']) or 'none'}", [])
        if found["roles"]:
            yield _section("Roles:", [f"{name}: {role}" for name, role in found["roles"].items()])
    if "judgement" in found:
        yield _controls(found["judgement"])
    if "instrument_judgement" in found:
        yield _instruments(found["instrument_judgement"])
    lines = [
        f"{one['a']} and {one['b']}" + (f", given {', '.join(one['given'])}" if one["given"] else "")
        for one in found["independences"]
    ]
    yield _section(
        "If the graph is right, these are independent:" if lines else "The data cannot test this graph.", lines
    )


def _listed(*findings: tuple[str, Iterable[str]]) -> list[str]:
    return [f"{lead}: {text}" for lead, names in findings if (text := ", ".join(names))]


def _controls(judged: "Judgement") -> str:
    lines = _listed(
        ("Add", judged.omitted),
        ("Remove", (f"{name} ({role})" for name, role in judged.harmful)),
        ("Needed but not measured", judged.unmeasured),
        ("Open path", filter(None, [judged.backdoor_path or judged.collider_path])),
        ("Not in the graph", judged.unknown),
        ("Costs precision", judged.costs_precision),
        ("Would add precision", judged.buys_precision),
    )
    return _section(f"Your controls {_VERDICTS[judged.identified]}", lines)


def _instruments(judged: "InstrumentJudgement") -> str:
    lines = _listed(
        *((f"{name} reaches the outcome another way", [path]) for name, path in judged.leaks),
        ("Unrelated to the exposure", judged.unrelated),
        ("Controls to remove", judged.harmful),
        ("Not in the graph", judged.unknown),
    )
    return _section(f"Your instruments {_VERDICTS[judged.valid]}", lines)
