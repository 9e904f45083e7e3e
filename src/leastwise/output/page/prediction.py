"""How a report for prediction opens: the held-out error, the coverage of the intervals and the main drivers."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from leastwise.document.formatting import number, percent
from leastwise.errors import LeastwiseError, in_prose
from leastwise.model.fit import Fit
from leastwise.model.validation import Validation, validate
from leastwise.output.plots.panel import BLUE, Panel, name_rows_of_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NAMED, MAX_DRAWN = 3, 12


def validation_for(fit: Fit, purpose: str | None, given: Validation | None) -> Validation | None:
    """None unless the report is for prediction, which is what shrunken estimates are for."""
    if purpose not in (None, "explanation", "prediction"):
        raise LeastwiseError(f"purpose must be 'explanation' or 'prediction', not {purpose!r:.60}.")
    if given is not None and not (isinstance(given, Validation) and any(one is fit for one in given.fits)):
        raise LeastwiseError("validated takes a result of lw.validate that has this fit. Leave it out to compute it.")
    if purpose is not None:
        return given or validate(fit, level=fit.level) if purpose == "prediction" else None
    # A fit too small to validate still has a report.
    with suppress(LeastwiseError):
        return given or (validate(fit, level=fit.level) if fit.estimator.shrinks else None)
    return None


def prediction_summary(fit: Fit, validated: Validation, label: Callable[[str], str]) -> list[str]:
    score, sizes = validated.results[validated.fits.index(fit)], fit.statistics.importance
    gain = f"account for {score.r2:.0%} of its variance" if score.r2 > 0 else "do no better than its mean"
    ahead = ", one step ahead" if fit.design.formula.has_lags else ""
    verdict = " That is too few, so do not rely on them." if validated.covers_too_little(score) else ""
    sentences = [
        f"On rows that the fit had not seen{ahead}, predictions of {label(validated.outcome)} miss by "
        f"{number(score.mae)} on average (RMSE {number(score.rmse)}), and {gain}. "
        f"This is from {validated.rows:,} rows, with {validated.folds}.",
        f"Its {percent(validated.level)} prediction intervals, {number(score.width)} wide on average, held "
        f"{score.coverage:.1%} of those outcomes.{verdict}",
    ]
    if total := sum(size**2 for size in sizes.values()):
        drivers = [f"{label(name)} ({size**2 / total:.0%})" for name, size in sizes.items() if size][:MAX_NAMED]
        sentences.append(
            f"The predictions move most with {in_prose(drivers)}, by share of their variation. "
            "That does not show what causes what."
        )
    return sentences


def importance_panel(fit: Fit, label: Callable[[str], str]) -> Panel | None:
    sizes = {label(name): size for name, size in fit.statistics.importance.items() if size}
    names, values = list(sizes)[:MAX_DRAWN], list(sizes.values())[:MAX_DRAWN]

    def draw(ax: "Axes") -> None:
        ax.barh(range(len(names)), values, 0.6, color=BLUE, zorder=3)
        name_rows_of_chart(ax, names)

    note = f"The largest {len(names)} of {len(sizes):,}." if len(sizes) > len(names) else ""
    scale = "the linear predictor" if fit.estimator.likelihood else label(fit.design.names[-1])
    axis, height = f"Standard deviation of its part in {scale}", 1.3 + 0.27 * len(names)
    return Panel(draw, "Main drivers", axis, note=note, height=height, margin=1.7) if len(names) > 1 else None
