"""Fill the template and write the file."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from leastwise.document.formatting import printable
from leastwise.errors import LeastwiseError
from leastwise.io.atomic import atomic_file, check_output
from leastwise.margins.records import Explanation

if TYPE_CHECKING:
    from jinja2 import Template

    from leastwise.causal import Dag
    from leastwise.diagnostics import Check
    from leastwise.model.fit import Fit
    from leastwise.model.validation import Validation


def _spelled_out(value: Any) -> Any:
    """Control and direction characters in users' text are shown, since escaping HTML leaves them active."""
    return (
        "\n".join(map(printable, value.split("\n")))
        if isinstance(value, str) and not hasattr(value, "__html__")
        else value
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_spelled_out, trim_blocks=True, lstrip_blocks=True
    )
    page, style = ((files(__package__) / name).read_text("utf-8") for name in ("report.html", "report.css"))
    return environment.from_string(page, {"style": style})


def report(
    fit: "Fit",
    path: str | os.PathLike[str],
    *,
    focus: str | Sequence[str] | None = None,
    purpose: Literal["explanation", "prediction"] | None = None,
    title: str | None = None,
    dag: "Dag | str | None" = None,
    exposure: str | None = None,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    smallest: float | Mapping[str, float] | None = None,
    checked: "Check | None" = None,
    explained: "Explanation | None" = None,
    validated: "Validation | None" = None,
) -> Path:
    """Write the fit, its explanation and its checks, with plots, to one HTML file that needs no network.

    Args:
        fit, path: The fit, and a file name that ends in .html.
        focus: The variables or terms of interest; the fit's own if not given. The report opens with their answer.
        purpose: With "prediction" it opens with the held-out error, the coverage and the main drivers. That is the
            default for `ridge` and `lasso`, and when `validated` is given.
        title: The heading; by default it names the outcome and the regressors.
        dag, exposure: As for `check` and `explain`.
        labels, units, smallest: As for `explain` and `check`. Plots and tables use the labels too.
        checked, explained, validated: The results of `check`, `explain` and `validate` for this fit, if at hand.

    Returns:
        The path written.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> lw.report(fit, "wages.html").name
        'wages.html'
    """
    from leastwise.model.fit import require_fit

    inputs = [require_fit(fit, "report").specification.input.origin]
    if not isinstance(path, str | os.PathLike):
        raise LeastwiseError(f"report takes the path to write, such as 'report.html'; not {type(path).__name__}.")
    check_output(path, inputs)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise LeastwiseError(f"The report is HTML, so {os.fspath(path)!r} must end in .html. For a PDF, print it.")

    from leastwise.output.page.contents import contents
    from leastwise.output.page.prediction import validation_for

    given = {"focus": focus, "dag": dag, "exposure": exposure, "labels": labels, "units": units, "smallest": smallest}
    validated = validation_for(fit, purpose, validated)
    page = _template().render(
        contents(fit, title, {k: v for k, v in given.items() if v is not None}, checked, explained, validated)
    )
    with atomic_file(path, inputs) as file:
        file.write(page.encode())
    return Path(path).expanduser()
