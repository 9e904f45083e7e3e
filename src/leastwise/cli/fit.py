"""`fit`, and its spellings for the other estimators."""

from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli import options
from leastwise.cli.helping import Command, command, together
from leastwise.cli.output import Destination, Sections, Worded
from leastwise.cli.request import Request
from leastwise.document.formatting import paragraph
from leastwise.errors import LeastwiseError
from leastwise.estimators.catalog import DEFAULT_ESTIMATOR, ESTIMATORS
from leastwise.estimators.estimator import Estimator
from leastwise.hints import flag
from leastwise.io.atomic import check_output

if TYPE_CHECKING:
    import polars as pl

    from leastwise.model.fit import Fit

_ADDITIONS = {
    "wald": click.option("--wald", multiple=True, metavar="HYPOTHESIS", help="Test 'a = b'. Repeat for a joint test."),
    "anova": click.option("--anova", is_flag=True, help="Add the analysis of variance."),
    "covariance": click.option("--covariance", is_flag=True, help="Add the covariance matrix of the coefficients."),
    "effects": click.option("--effects", is_flag=True, help="Add the estimated absorbed effects."),
    "first_stages": click.option(
        "--first-stages", is_flag=True, help="Add the first stages of a fit with instruments."
    ),
    "event_study": click.option("--event-study", is_flag=True, help="Add the effects by the time since adoption."),
    "path": click.option("--path", is_flag=True, help="Add the shrunken estimates at every penalty."),
    "importance": click.option("--importance", is_flag=True, help="Add how much each variable moves the predictions."),
}
_save = click.option("--save", metavar="FILE", help="Also write the model to this .json file, for predict.")
_formats = options.formats("text", "json", "csv")


@command(
    "fit",
    'example:wages "log(wage) ~ education + experience + experience^2 + gender"',
    'example:wages "wage ~ education + tenure" --vcov iid --anova --wald "education = tenure"',
    'example:wages "log(wage) ~ education | occupation" --effects',
    'example:wages "log(wage) ~ education" --by region --format csv',
    'example:macro "inflation ~ lag(inflation) + unemployment" --time quarter',
)
@_formats
@together(*_ADDITIONS.values(), _save)
@click.option("--by", multiple=True, metavar="COLUMN", shell_complete=options.columns, help="One fit per group.")
@options.model
def fit(**parameters: Any) -> None:
    """Fit a model and print its table.

    DATA is a file, glob or folder, - for standard input, or an example such as example:wages.

    FORMULA is 'y ~ x + log(z) + a*b'. Absorb effects with 'y ~ x | firm + year', and use instruments with
    'y ~ x | d ~ z'. Put back-ticks around a name with spaces, and then single quotes around the formula.

    CSV holds one table: the coefficients, or the one addition that you ask for.
    """
    _run(Request(parameters))


def _run(request: Request) -> None:
    destination = Destination(request)
    asked = [name for name in _ADDITIONS if request.get(name)]
    if request.get("by"):
        return _fit_groups(request, destination, [*asked, *request.given("save")])
    tabular = destination.format not in ("text", "json")
    if tabular and len(asked) > 1:
        raise LeastwiseError(f"One table cannot hold {_flags(asked)}. Ask for one, or use --format json.")
    if (saved := request.get("save")) and (not saved.lower().endswith(".json") or saved == destination.path):
        raise LeastwiseError(f"--save takes a file of its own that ends in .json, and not {saved!r}.")
    result = request.fit()
    if saved:
        check_output(saved, request.inputs)
        result.save(saved)
    additions = {name: _addition(name, result, request) for name in asked}
    frame = None if not tabular else additions[asked[0]][2] if asked else result.tidy()
    destination.show(Sections(result, {name: addition[:2] for name, addition in additions.items()}), frame)


def _flags(names: list[str]) -> str:
    return " and ".join(map(flag, names))


def _addition(name: str, fit: "Fit", request: Request) -> tuple[str, Any, "pl.DataFrame"]:
    """Its heading, the result, and the result as a table."""
    import polars as pl

    from leastwise.cli.frames import Shown

    if name == "wald":
        test = lw.wald(fit, *request.get("wald"))
        df = test.df if isinstance(test.df, tuple) else (test.df, None)
        row = {"null": test.null, "statistic": test.statistic, "df1": df[0], "df2": df[1], "p_value": test.p}
        return "", Worded(paragraph(str(test)), test), pl.DataFrame([row]).fill_nan(None)
    if name == "first_stages":
        if not fit.estimator.instrumented:
            raise LeastwiseError("Only a fit with instruments has first stages. Write them as in 'y ~ x | d ~ z'.")
        stages = fit.first_stages
        frames = [stage.tidy().select(pl.lit(term).alias("endogenous"), pl.all()) for term, stage in stages.items()]
        records = {term: stage.to_dict() for term, stage in stages.items()}
        return "First stages", Worded("\n\n".join(map(str, stages.values())), records), pl.concat(frames)
    if name == "path" and fit.path is None:
        raise LeastwiseError("Only ridge and the lasso have a path of penalties. Add --estimator ridge.")
    heading, keys, make = {
        "anova": ("Analysis of variance (classical F)", 1, fit.anova),
        "covariance": ("Covariance of the coefficients", 1, lambda: _covariance(fit)),
        "effects": ("Absorbed effects", 2, fit.effects),
        "event_study": ("Event study", 2, fit.event_study),
        "importance": ("Importance for prediction", 1, fit.importance),
        "path": (f"{fit.estimator.abbreviation} path", 0, lambda: fit.path),
    }[name]
    frame = make()
    return heading, Shown(frame, keys), frame


def _covariance(fit: "Fit") -> Any:
    if not fit.estimator.has_standard_errors:
        raise LeastwiseError(f"{fit.estimator.abbreviation} estimates have no standard errors, and so no covariance.")
    names = ["coef[term]" if term == "term" else term for term in fit.terms]
    return fit.specification.frame({"term": list(fit.terms), **dict(zip(names, fit.covariance, strict=True))})


def _fit_groups(request: Request, destination: Destination, asked: list[str]) -> None:
    from leastwise.cli.frames import Shown

    if request.family is not DEFAULT_ESTIMATOR:
        raise LeastwiseError(f"--by fits least squares, not {request.family.name}. Fit each group's file in turn.")
    if asked:
        raise LeastwiseError(f"--by gives only coefficients, so it cannot go with {_flags(asked)}. Drop one.")
    by = list(dict.fromkeys(request.get("by")))
    frame = lw.ols_by(request.get("formula"), request.data, by=by, **request.keywords())
    if destination.format != "text":
        return destination.show_batches([frame])
    noted = frame.filter(frame["note"].fill_null("") != "").select(*by, "note").unique(maintain_order=True)
    notes = tuple(f"{', '.join(map(str, keys))}: {note}" for *keys, note in noted.iter_rows())
    heading = f"Least squares by {', '.join(by)}: {request.get('formula')}"
    destination.show(Shown(frame.drop("note"), len(by) + 1, heading, notes))


def _command_of(family: type[Estimator]) -> Command:
    offered = {
        "wald": family.has_standard_errors,
        "anova": family.least_squares,
        "covariance": family.has_standard_errors,
    }
    offered |= {"effects": family.absorbs_effects and family.fits_rows, "path": family.shrinks}
    offered |= {"event_study": family.absorbs_effects, "importance": family.fits_rows}

    @_formats
    @together(*(_ADDITIONS[name] for name, applies in offered.items() if applies), _save)
    @together(options.data, click.argument("formula"), options.fitting(family))
    def run(**parameters: Any) -> None:
        _run(Request({**parameters, "estimator": family.name}))

    run.__doc__ = f"{family.summary}\n\nThe same as fit --estimator {family.name}, which the other commands take too."
    return command(family.name, *family.examples)(run)


ESTIMATOR_COMMANDS = [_command_of(family) for family in ESTIMATORS.values() if family is not DEFAULT_ESTIMATOR]
