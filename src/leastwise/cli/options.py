"""The arguments and options that commands share. They have the names that they have in Python."""

import re
import shlex
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem

from leastwise.cli.helping import Decorator, TopicOption, together
from leastwise.errors import LeastwiseError, in_prose
from leastwise.estimators.catalog import ESTIMATORS
from leastwise.estimators.estimator import Estimator, Option
from leastwise.hints import flag
from leastwise.io.examples import example
from leastwise.io.files.dataset import Dataset
from leastwise.io.reading import read
from leastwise.vcov.catalog import COVARIANCES

EXAMPLE_PREFIX = "example:"
CELL_OPTIONS = ("decimal", "dates", "first_year", "missing", "literal", "spellings", "labels", "duplicates")
LAYOUT_OPTIONS = ("sheet", "separator", "encoding", "header", "footer", "totals", "fill", "input_format")
DATABASE_OPTIONS = ("input_table", "query")
READING_OPTIONS = (*CELL_OPTIONS, *LAYOUT_OPTIONS, *DATABASE_OPTIONS)

Completer = Callable[[click.Context, click.Parameter, str], list[Any]]


def open_data(name: str, given: Mapping[str, Any]) -> Dataset:
    """`given` holds options for reading, under their names on the command line."""
    path = example(name.removeprefix(EXAMPLE_PREFIX)) if name.startswith(EXAMPLE_PREFIX) else name
    dataset: Dataset = read(path, **{key.removeprefix("input_"): value for key, value in given.items()})
    return dataset


def offering(*words: str) -> Completer:
    """Completions for a value that the library checks itself."""
    return lambda _context, _parameter, start: [word for word in words if word.lower().startswith(start.lower())]


def files(_context: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, type="file")]


def columns(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    reading = {key: value for key, value in context.params.items() if key in READING_OPTIONS}
    # While an option still lacks its value, click leaves the arguments unassigned.
    name = context.params.get("data") or next(iter(context.args), "-")
    try:
        with warnings.catch_warnings(action="ignore"):
            names = [] if name == "-" else open_data(name, reading).columns
    except LeastwiseError:
        return []
    return [name for name in names if name.startswith(start) and name.isprintable()]


def pairs(value_type: "click.ParamType[Any]" = click.STRING) -> Callable[..., dict[str, Any] | None]:
    """A callback that turns a repeated NAME=VALUE into a mapping."""

    def convert(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, Any] | None:
        found = {}
        for text in texts:
            name, value = _split_pair(text)
            if not name:
                raise click.BadParameter(f"{text!r} is not of the form {parameter.metavar}.")
            found[name] = value_type.convert(value, parameter, context)
        return found or None

    return convert


def _split_pair(text: str) -> tuple[str, str]:
    """At the first equals sign outside brackets and back-ticks, as a term such as C(k, ref=2) may hold one."""
    depth, quoted = 0, False
    for at, char in enumerate(text):
        quoted ^= char == "`"
        depth += 0 if quoted else (char in "([") - (char in ")]")
        if char == "=" and at and not depth and not quoted:
            return text[:at].strip().replace("`", ""), text[at + 1 :].strip()
    return "", text


def _smallest(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> Any:
    if len(texts) == 1 and "=" not in texts[0]:
        return click.FLOAT(texts[0], parameter, context)
    return pairs(click.FLOAT)(context, parameter, texts)


def _row_numbers(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> list[int]:
    return [click.INT(part, parameter, context) for text in texts for part in text.split(",")]


_model = partial(click.option, cls=TopicOption, topic="The model")
_column = partial(_model, metavar="COLUMN", shell_complete=columns)
_reading = partial(click.option, cls=TopicOption, topic="Reading DATA")

data = click.argument("data", shell_complete=files)

reading = together(
    _reading(
        "--input-format", metavar="KIND", help="csv, excel, parquet, arrow, jsonl, stata, spss, por, sas or xport."
    ),
    _reading("--sheet", metavar="NAME", help="The worksheet, by name or by position from 1."),
    _reading("--input-table", metavar="NAME", help="The table in a SQLite or DuckDB file."),
    _reading("--query", metavar="SQL", help="A query on a SQLite or DuckDB file."),
    _reading("--separator", metavar="MARK", help="The mark between fields, such as ';' or tab."),
    _reading("--decimal", metavar="MARK", help="The decimal mark, '.' or ','."),
    _reading("--encoding", metavar="NAME", help="Such as cp1252."),
    _reading("--dates", metavar="ORDER", help="dmy, mdy, ymd, text, or a format such as %Y%m%d."),
    _reading("--first-year", type=int, metavar="YEAR", help="The earliest that two digits can mean. Default: 1950."),
    _reading("--header", type=int, metavar="LINE", help="The line of the column names, from 1; 0 for none."),
    _reading("--footer", type=int, metavar="N", help="Lines of totals or notes to leave out."),
    _reading("--totals", metavar="drop|keep", help="What to do with rows of totals and subtotals."),
    _reading("--fill", multiple=True, metavar="COLUMN", help="Its empty cells repeat the value above. Repeatable."),
    _reading("--missing", multiple=True, metavar="CODE", help="A further code for missing, such as -99. Repeatable."),
    _reading("--literal", multiple=True, metavar="VALUE", help="Take it as it stands, such as NA. Repeatable."),
    _reading("--spellings", metavar="merge", help="Make one label of those that differ only in letter case."),
    _reading("--duplicates", metavar="number", help="Number the columns that share a name."),
    _reading("--labels", metavar="codes", help="Keep the numbers of variables that have value labels."),
    _reading("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster. Its workers must see DATA."),
)


def _range(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | tuple[int, ...] | None:
    if text is None:
        return None
    ends = tuple(click.INT(end) for end in text.split(","))
    return ends[0] if len(ends) == 1 else ends


def _own(option: Option) -> Decorator:
    settings: dict[str, Any] = {}
    if option.kind == "number":
        settings = {"type": float}
    elif option.kind == "count":
        settings = {"type": int}
    elif option.kind == "range":
        settings = {"callback": _range}
    elif option.kind == "numbers by term":
        settings = {"multiple": True, "callback": pairs(click.FLOAT)}
    return _model(flag(option.name), metavar=option.metavar, help=option.help, **settings)


_EVERY_OWN = {option.name: _own(option) for family in ESTIMATORS.values() for option in family.options}
_ESTIMATOR = _model(
    "--estimator",
    type=click.Choice(list(ESTIMATORS), case_sensitive=False),
    metavar="NAME",
    help=f"{in_prose(list(ESTIMATORS), 'or')}. An estimator's own option, below, implies it.",
)

_COMMON = together(
    _model(
        "--vcov",
        metavar="KIND",
        shell_complete=offering(*COVARIANCES),
        help="Standard errors, such as iid, HC0 to HC3, CR1 to CR3, NW, DK or bootstrap. The default is robust.",
    ),
    _column("--cluster", multiple=True, help="Groups whose errors may be related. Twice for two-way."),
    _column("--weights", help="Precisions: inverse variances, up to a scale. A column, or such as '1 / income'."),
    _column("--freq", help="How many times each row occurs."),
    _column("--time", help="What orders the rows in time."),
    _column("--panel", help="The unit observed over time."),
    _model("--lags", type=int, metavar="N", help="The window of NW or DK, in time steps."),
    _model("--level", type=float, metavar="X", help="Of the intervals. Default: 0.95."),
    _model("--draws", type=int, metavar="N", help="Of the bootstrap. Default: 9999."),
    _model("--seed", type=int, metavar="N", help="Of the bootstrap and of folds. Default: 0."),
    _model("--exclude", multiple=True, metavar="ROWS", callback=_row_numbers, help="Such as 0,17. Rows count from 0."),
    _model("--where", metavar="CONDITION", help="Use only the rows that meet it, such as 'age >= 18'."),
    _model("--impute", metavar="indicator", help="Keep rows that lack a regressor, for prediction."),
    _column("--focus", multiple=True, help="A variable or term of interest; the rest are controls. Repeatable."),
)


def fitting(family: type[Estimator] | None = None) -> Decorator:
    """How to read the data and fit the model, for one estimator or for a choice of them."""
    own = [_EVERY_OWN[option.name] for option in family.options] if family else [_ESTIMATOR, *_EVERY_OWN.values()]
    return together(*own, _COMMON, reading)


model = together(data, click.argument("formula"), fitting())
model_or_saved = together(data, click.argument("formula", required=False), fitting())
models = together(data, click.argument("formulas", nargs=-1, required=True, metavar="FORMULA..."), fitting())


def with_own_options(text: str) -> tuple[str, dict[str, Any]]:
    """Split 'y ~ x --vcov iid' into the formula and its options."""
    quoted_or_option = re.finditer(r"""`[^`]*`|"[^"]*"|'[^']*'|(\s--[a-z])""", text)
    start = next((match.start() for match in quoted_or_option if match[1]), None)
    if start is None:
        return text, {}
    own = click.command(add_help_option=False)(together(_ESTIMATOR, *_EVERY_OWN.values(), _COMMON)(lambda: None))
    try:
        return text[:start], own.make_context("formula", shlex.split(text[start:])).params
    except (ValueError, click.UsageError) as error:
        cause = error.format_message() if isinstance(error, click.UsageError) else f"{error}."
        raise LeastwiseError(f"In the options of {text!r}: {cause}") from None


def output(help: str, **settings: Any) -> Decorator:
    return click.option("--output", "-o", metavar="FILE", shell_complete=files, help=help, **settings)


def format_choice(*formats: str) -> Decorator:
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", type=choice, metavar="FORMAT", help=f"{', '.join(formats)}. Default: {formats[0]}.")


def formats(*names: str) -> Decorator:
    return together(format_choice(*names), output("Write here and not to the screen. The suffix sets the format."))


label = click.option(
    "--label", multiple=True, metavar="NAME=TEXT", callback=pairs(), help="What to call a variable. Repeatable."
)

latent = click.option("--latent", multiple=True, metavar="NAME", help="A variable of the graph that is not measured.")
benchmark = click.option(
    "--benchmark", multiple=True, metavar="TERM", shell_complete=columns, help="A control to compare a confounder with."
)

graph = together(
    click.option(
        "--dag", metavar="GRAPH", shell_complete=files, help="A causal graph such as 'Z -> X -> Y', or its file."
    ),
    latent,
    click.option("--exposure", metavar="NAME", shell_complete=columns, help="The variable whose effect is sought."),
)

smallest = click.option(
    "--smallest",
    multiple=True,
    metavar="[NAME=]SIZE",
    callback=_smallest,
    help="The smallest effect that would matter, for all variables or for one. Repeatable.",
)

wording = together(
    label,
    click.option("--unit", multiple=True, metavar="NAME=UNIT", callback=pairs(), help="A variable's unit. Repeatable."),
    smallest,
)
