"""`compare`, for nested models."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.design import Design
from leastwise.design.matrix import Matrix
from leastwise.document import formatting
from leastwise.document.parts import Displayed, Grid, Lines, Part
from leastwise.document.plain import plain
from leastwise.engine.factor import factorise
from leastwise.errors import DataChanged, LeastwiseError, listing
from leastwise.hints import Message
from leastwise.model.fit import Fit
from leastwise.model.hypothesis_tests import require_errors
from leastwise.vcov.records import Test
from leastwise.vcov.wald import joint_test


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """Nested fits, smallest first. `tests[i]` tests the step from `fits[i]` to `fits[i + 1]`."""

    fits: tuple[Fit, ...]
    tests: tuple[Test, ...]

    @property
    def r2(self) -> tuple[float, ...]:
        """For a model with a likelihood, the pseudo-R²."""
        return tuple(fit.pseudo_r2 if fit.estimator.likelihood else fit.r2 for fit in self.fits)

    @property
    def r2_change(self) -> tuple[float, ...]:
        return tuple(after - before for before, after in pairwise(self.r2))

    def to_dict(self) -> dict[str, Any]:
        values = {
            "formulas": [fit.formula for fit in self.fits],
            "r2": self.r2,
            "r2_change": self.r2_change,
            "tests": self.tests,
        }
        return dict(plain(values))

    def _parts(self) -> list[Part]:
        def fixed(value: float) -> str:
            return "." if math.isnan(value) else f"{value:.4f}"

        rows = [["1", str(len(self.fits[0].terms)), fixed(self.r2[0]), "", "", "", ""]]
        steps = zip(self.fits[1:], self.r2[1:], self.r2_change, self.tests, strict=True)
        for at, (fit, r2, change, test) in enumerate(steps, 2):
            df = ", ".join(f"{round(part, 1):,.10g}".replace("inf", "∞") for part in np.atleast_1d(np.asarray(test.df)))
            result = [formatting.number(test.statistic), df, formatting.p_value(test.p)]
            rows.append([str(at), str(len(fit.terms)), fixed(r2), fixed(change), *result])
        last = self.fits[-1]
        above = [f"{at}: {fit.formula}" for at, fit in enumerate(self.fits, 1)]
        below = [
            f"Each F tests what that model adds. {last.nobs:,} observations; standard errors {last.variance.label}."
        ]
        below += dict.fromkeys(test.note for test in self.tests if test.note)
        r2_name = "Pseudo-R²" if last.estimator.likelihood else "R²"
        return [Lines(above), Grid(["Model", "Terms", r2_name, "Change in R²", "F", "df", "p"], rows), Lines(below)]


def compare(*fits: Fit) -> Comparison:
    """Test each fit against the one before it, by `wald` on what the larger one adds, with its covariance.

    With classical errors that is F = ((SSR₀ - SSR₁)/q) / (SSR₁/(n - k)).

    Args:
        fits: Nested fits to the same rows, the smallest first.

    Returns:
        A `Comparison`, with `tests`, `r2` and `r2_change`.

    Example:
        >>> small = lw.ols("wage ~ education", lw.example("wages"))
        >>> lw.compare(small, small.refit("wage ~ education + tenure")).tests[0].p < 0.001
        True
    """
    fits = tuple(fits[0]) if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits
    if len(fits) < 2:
        raise LeastwiseError("compare needs at least two fits, the smallest first.")
    for fit in fits:
        require_errors(fit, "compare")
    return Comparison(fits, tuple(_step(smaller, larger) for smaller, larger in pairwise(fits)))


def _raw_checksums(fit: Fit) -> dict[str, float]:
    """Fingerprints of the rows used ("Intercept") and of each column, or set of indicators."""
    design, checksum = fit.design, fit.solution.factor.moments.checksum
    names = [design.names[column] for column in design.dense_columns]
    sums = dict(zip([*names, *(term for term in design.terms if term.sparse)], checksum.tolist(), strict=False))
    return {name: total for key, total in sums.items() for name in ([key] if isinstance(key, str) else key.names)}


def require_same_rows(first: Fit, second: Fit) -> None:
    """And the same outcome and weights."""
    a, b = _raw_checksums(first), _raw_checksums(second)
    if first.nobs != second.nobs or not math.isclose(a["Intercept"], b["Intercept"], rel_tol=1e-12):
        counts = f" ({first.nobs:,} and {second.nobs:,})" if first.nobs != second.nobs else ""
        raise LeastwiseError(
            f"The models were fitted to different rows{counts}. Drop the rows that either lacks, and fit both again."
        )
    if not math.isclose(a[first.design.names[-1]], b[second.design.names[-1]]):
        raise LeastwiseError("The models have different outcomes, or were fitted to different rows of data.")
    if any(
        first.specification.options.get(name) != second.specification.options.get(name) for name in ("weights", "freq")
    ):
        raise LeastwiseError("The models have different weights. Fit both with the same.")


def _step(smaller: Fit, larger: Fit) -> Test:
    require_same_rows(smaller, larger)
    if type(smaller.estimator) is not type(larger.estimator) or smaller.estimator.quantile != larger.estimator.quantile:
        raise LeastwiseError("The models come from different estimators, so one is not nested in the other.")
    if smaller.specification.options.get("offset") != larger.specification.options.get("offset"):
        raise LeastwiseError("The models have different offsets, so one is not nested in the other.")
    first, second = smaller.design.formula, larger.design.formula
    if {*first.effects, *first.slopes} != {*second.effects, *second.slopes}:
        raise LeastwiseError("The models absorb different effects. To test an effect, add it as C(...) instead.")
    if (smaller.vcov, smaller.variance.groups) != (larger.vcov, larger.variance.groups):
        raise LeastwiseError(
            f"The models have different standard errors ({smaller.variance.label}; {larger.variance.label}). "
            + "Give them the same with "
            + Message("with_vcov", "--vcov or --cluster")
            + "."
        )
    if len(smaller.terms) >= len(larger.terms):
        raise LeastwiseError(f"{smaller.formula!r} is not nested in {larger.formula!r}, which must have more terms.")
    a, b = _raw_checksums(smaller), _raw_checksums(larger)
    if all(term in larger.terms and math.isclose(a.get(term, 0.0), b.get(term, 0.0)) for term in smaller.terms):
        added = [term for term in larger.terms if term not in smaller.terms]
        weights = np.eye(len(larger.terms))[[larger.terms.index(term) for term in added]]
        null = f"the coefficients of {listing(added)} are zero"
    else:
        weights, null = _restrictions(smaller, larger), "the smaller model is enough"
    return joint_test(larger.variance, weights, weights @ larger.solution.coef, "Nested F", null)


def _columns_of(design: Design, columns: list[int], block: Block, _: Matrix) -> Array:
    return np.nan_to_num(design.build(block, regressors_only=True)[0].toarray()[columns])


def _restrictions(smaller: Fit, larger: Fit) -> Array:
    """Nesting that the names do not show, such as x within poly(x, 2), found from the columns themselves."""
    refusal = LeastwiseError(
        f"{smaller.formula!r} is not nested in {larger.formula!r}: it has a term that the other cannot make."
    )
    if not set(smaller.design.formula.columns) <= set(larger.design.formula.columns):
        raise refusal
    try:
        # The smaller model's columns are rebuilt from the larger one's data, so they must come out the same.
        replace(smaller.sample, source=larger.sample.source).fold(lambda rows: rows.count)
    except (DataChanged, KeyError):
        raise LeastwiseError(
            "The models are not nested: a column of the same name differs between their data."
        ) from None
    factor = factorise(larger.sample.extended(partial(_columns_of, smaller.design, smaller.solution.columns)))[1]
    inner = factor.coordinates[:, larger.design.width :]
    axes, triangle = np.linalg.qr(factor.coordinates[:, larger.solution.columns])
    varying = np.linalg.norm(inner[int(larger.design.formula.intercept) :], axis=0) + 1e-5 * np.linalg.norm(
        inner, axis=0
    )
    if (np.linalg.norm(inner - axes @ (axes.T @ inner), axis=0) > 1e-8 * varying).any():
        raise refusal
    return np.asarray(np.linalg.qr(axes.T @ inner, mode="complete")[0][:, inner.shape[1] :].T @ triangle)
