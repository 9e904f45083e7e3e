"""`ols` and its kin."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict, Unpack

import numpy as np

from leastwise.blocks.memory import within_memory
from leastwise.blocks.one_reading import OneReading
from leastwise.engine.factor import factorise
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, suggestion
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.solution import Solution
from leastwise.formula.hypotheses import loose
from leastwise.formula.terms import Formula
from leastwise.model.defaults import choose_plan
from leastwise.model.fit import Fit
from leastwise.model.sampling import open_sample
from leastwise.model.specification import Call
from leastwise.vcov.covariance import covariance
from leastwise.vcov.records import Covariance, Plan


class Options(TypedDict, total=False):
    """The options that all estimators share; see `ols`."""

    vcov: str | None
    cluster: str | Sequence[str] | None
    weights: str | None
    freq: str | None
    time: str | None
    panel: str | None
    lags: int | None
    level: float | None
    draws: int | None
    seed: int | None
    exclude: Sequence[int] | None
    where: str | None


def ols(formula: str, data: Any, **options: Unpack[Options]) -> Fit:
    """Least squares: ordinary, weighted, two-stage, or with absorbed effects.

    Args:
        formula: Such as `"log(wage) ~ education + experience^2"`, `"y ~ x | firm + year"` or `"y ~ x | d ~ z"`.
        data: A pandas, polars, Arrow or Dask frame, a lazy frame, a dict of arrays, or a path or glob.
        vcov: `iid`, `HC0` to `HC3`, `CR1` to `CR3`, `NW`, `DK` or `bootstrap`. The default is robust, and
            follows from `cluster`, `panel`, `time` and the absorbed effects.
        cluster: A column, or two, whose groups of rows may have related errors.
        weights: A column of precisions (inverse variances, up to a scale), or arithmetic such as `"1 / income"`.
        freq: A column that counts how many times each row occurs.
        time: The column that orders rows in time.
        panel: The column that names the unit observed over time.
        lags: The window of `NW` or `DK`, in time steps.
        level: Of the intervals; 0.95 if not given.
        draws, seed: Of the bootstrap; 9,999 and 0 if not given.
        exclude: Rows to leave out, counted from 0.
        where: A condition such as `"age >= 18 & region != 'west'"`. The fit is that of the rows that meet it.
    """
    return run(Call.of("ols", formula, data, options))


def gls(formula: str, data: Any, *, errors: Any = None, **options: Unpack[Options]) -> Fit:
    """Generalised least squares. The other options are those of `ols`.

    Args:
        errors: `"ar1"` for iterated Prais-Winsten (needs `time`); `"hetero"` for weights from a regression of
            log squared residuals; or the errors' covariance up to a scale, as a matrix with one row per row of
            the data or a vector of variances.
    """
    return run(Call.of("gls", formula, data, {"errors": errors, **options}))


def ridge(formula: str, data: Any, *, penalty: float | None = None, **options: Unpack[Options]) -> Fit:
    """Ridge regression, minimising SSR + penalty·Σ(βⱼ·sdⱼ)², in the original units.

    Without a `penalty`, generalised cross-validation chooses it. Shrunken estimates have no standard errors.
    """
    return run(Call.of("ridge", formula, data, {"penalty": penalty, **options}))


def lad(formula: str, data: Any, *, quantile: float = 0.5, **options: Unpack[Options]) -> Fit:
    """Least absolute deviations, or regression at another `quantile`. The other options are those of `ols`."""
    return run(
        Call.of("lad", formula, data, {"quantile": None if _between(quantile, 0.5, 0.5) else quantile, **options})
    )


def eiv(formula: str, data: Any, *, reliability: Mapping[str, float] | None = None, **options: Unpack[Options]) -> Fit:
    """Regression corrected for measurement error. The other options are those of `ols`.

    Args:
        reliability: For each mismeasured term, the share of its variance that is not noise.
    """
    return run(Call.of("eiv", formula, data, {"reliability": reliability, **options}))


def run(call: Call) -> Fit:
    formula = call.parsed()
    if call.estimator != "ols":
        _check_remedy(call, formula)
    with within_memory(), OneReading():
        sample, keys = open_sample(call, formula)
        plan, notes = choose_plan(call, sample, keys)
        solution = _solve(call, sample, plan)
        fit = Fit.assemble(call, solution, keys, plan, solution_covariance(solution, plan), notes)
    if call.options.get("exclude") and (last := max(call.options["exclude"])) >= fit.input_rows:
        raise LeastwiseError(f"exclude names row {last:,}, but the data's rows are 0 to {fit.input_rows - 1:,}.")
    return fit


def solution_covariance(solution: Solution, plan: Plan) -> Covariance:
    estimate = solution.estimate
    if solution.method == "ridge":
        undefined = np.full(estimate.to_terms.shape, np.nan)
        return Covariance("none", "none, as shrunken estimates are biased", estimate.to_terms, undefined, np.nan)
    return covariance(solution.sample, estimate, plan)


def _solve(call: Call, sample: Sample, plan: Plan) -> Solution:
    """Each estimator is imported on use, to keep start-up short."""
    options, (sample, factor) = call.options, factorise(sample)
    if sample.design.formula.endogenous:
        from leastwise.estimators.instruments import two_stage

        return two_stage(sample, factor)
    if call.estimator == "ols":
        return least_squares(sample, factor)
    if call.estimator == "ridge":
        from leastwise.estimators.ridge import ridge as solve_ridge

        return solve_ridge(sample, factor, float(options["penalty"]) if "penalty" in options else None)
    if call.estimator == "lad":
        from leastwise.estimators.quantile import quantile_regression

        return quantile_regression(sample, factor, float(options.get("quantile", 0.5)))
    if call.estimator == "eiv":
        from leastwise.estimators.measurement_error import errors_in_variables

        return errors_in_variables(sample, factor, _reliability_by_column(sample, options["reliability"]))
    from leastwise.estimators import gls as generalised

    if isinstance(errors := options["errors"], str):
        return (generalised.prais_winsten if errors == "ar1" else generalised.feasible_weights)(sample, factor)
    return generalised.known_covariance(sample, factor, errors, robust=plan.kind != "iid")


def _between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high


def _check_remedy(call: Call, formula: Formula) -> None:
    name, options = call.estimator, call.options
    if formula.endogenous:
        raise LeastwiseError(f"{name} does not take instruments. Use ols for two-stage least squares.")
    if formula.effects:
        raise LeastwiseError(f"{name} does not absorb effects. Add them as a category, as in 'y ~ x + C(firm)'.")
    if name == "gls":
        errors = options.get("errors", "")
        if isinstance(errors, str) and errors not in ("ar1", "hetero"):
            raise LeastwiseError("gls needs errors='ar1', errors='hetero', or the errors' covariance matrix.")
        if not isinstance(errors, str) and ("weights" in options or "freq" in options):
            raise LeastwiseError("A known error covariance already weighs the rows. Leave out weights and freq.")
        if isinstance(errors, str) and errors == "ar1" and ("time" not in options or "freq" in options):
            raise LeastwiseError("errors='ar1' needs time=, with one row per time (so no freq).")
    if not _between(options.get("penalty", 0), 0, 1e300):
        raise LeastwiseError(f"penalty must be a number that is not negative, not {options['penalty']!r}.")
    if not _between(options.get("quantile", 0.5), 1e-6, 1 - 1e-6):
        raise LeastwiseError(f"quantile must be between 0 and 1, not {options['quantile']!r}.")
    if name == "eiv":
        reliability = options.get("reliability")
        if not (
            isinstance(reliability, Mapping)
            and reliability
            and all(_between(r, 1e-12, 1) for r in reliability.values())
        ):
            raise LeastwiseError("eiv needs reliabilities above 0 and at most 1, such as reliability={'x': 0.8}.")
        if not formula.intercept:
            raise LeastwiseError("eiv needs an intercept, since a reliability is a share of the variance.")


def _reliability_by_column(sample: Sample, reliability: Mapping[str, float]) -> dict[int, float]:
    from leastwise.formula.expressions import columns_of

    design, found = sample.design, {}
    names = design.names[1:-1]
    reads = {term: {name for v in term.term for name in columns_of(v.expression)} for term in design.terms}
    for name, share in reliability.items():
        column = next((j for j, known in enumerate(names, 1) if loose(known) == loose(str(name))), None)
        if column is None:
            raise LeastwiseError(f"reliability names {name!r}, which is not a term. {suggestion(str(name), names)}")
        own = next(term for term in design.terms if column in term.span)
        for other in (term for term in design.terms if term is not own and reads[term] & reads[own] and share < 1):
            raise LeastwiseError(
                f"The error in {name!r} also enters {other.name}, and a reliability cannot correct that. "
                "Use the mismeasured variable in one term only, or find an instrument."
            )
        found[column] = float(share)
    return found
