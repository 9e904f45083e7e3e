"""The notes under a table: all that a reader needs to know and the cells do not show."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from leastwise.design.selection import CONSTANT_GROUP, SEPARATED, Cause
from leastwise.document.formatting import percent
from leastwise.errors import counted, in_prose, listing
from leastwise.estimators.glm import LikelihoodResults
from leastwise.estimators.measurement_error import MeasurementError
from leastwise.model.display import errors_label
from leastwise.model.fit import Fit
from leastwise.output.naming import Namer, SharedTerm
from leastwise.output.tables.numbers import Numbers

_BELOW = {"se": "Standard errors in parentheses", "t": "t statistics in parentheses", "p": "p-values in parentheses"}


def _some(names: Iterable[str], most: int = 6) -> str:
    return listing(dict.fromkeys(names), most, prose=True)


@dataclass(frozen=True)
class Notes:
    fits: Sequence[Fit]
    names: Sequence[str]
    namer: Namer
    statistics: Sequence[str]
    numbers: Numbers

    def _each(self, lead: str, describe: Callable[[int, Fit], str]) -> Iterator[str]:
        """One sentence that says what holds in which columns, or nothing if no fit has anything to say."""
        columns: dict[str, list[str]] = {}
        for position, (name, fit) in enumerate(zip(self.names, self.fits, strict=True)):
            if text := describe(position, fit):
                columns.setdefault(text, []).append(name)
        everywhere = len(self.fits)
        if clauses := [
            text + (f" in {in_prose(own)}" if len(own) < everywhere else "") for text, own in columns.items()
        ]:
            yield f"{lead}{'; '.join(clauses)}."

    def method(self, outcome: str | None) -> Iterator[str]:
        """`outcome` is given if the header does not show it."""
        if outcome:
            yield f"Dependent variable: {outcome}."
        if len(titles := {fit.estimator.title for fit in self.fits}) == 1:
            yield f"{titles.pop()}."
        if self.numbers.are_slopes:
            yield "Average marginal effects."
        else:
            yield from self._each("Coefficients are in ", lambda _, fit: _scale(fit))
        yield from self._each("Bias from short groups is removed by ", lambda _, fit: _correction(fit))
        yield from self._each("Left out as perfectly predicted: ", lambda _, fit: _predicted(fit))
        for option, lead in (("offset", "Offset: "), ("weights", "Weighted by "), ("freq", "Rows repeated by ")):
            yield from self._each(lead, partial(self._option, option))
        yield from self._each("Rows where ", lambda _, fit: fit.specification.options.get("where", ""))
        yield from self._each("Left out by choice: ", lambda _, fit: _excluded(fit))
        yield from self._each("Instruments: ", lambda _, fit: self._instruments(fit))
        yield from self._each("Instruments are weak, ", lambda _, fit: _weakness(fit))
        yield from self._each("Assumed reliability: ", lambda _, fit: self._reliability(fit))

    def _option(self, name: str, _: int, fit: Fit) -> str:
        return self.namer.column(fit.specification.options.get(name, ""))

    def _instruments(self, fit: Fit) -> str:
        formula = fit.design.formula
        endogenous, instruments = (
            list(map(self.namer.crossed, terms)) for terms in (formula.endogenous, formula.instruments)
        )
        return f"{_some(instruments)} for {in_prose(endogenous)}" if endogenous else ""

    def _reliability(self, fit: Fit) -> str:
        shares = extras.reliability if isinstance(extras := fit.solution.extras, MeasurementError) else {}
        return ", ".join(f"{self.namer.column(name)} {share:g}" for name, share in shares.items())

    def errors(self, below: str | None, stars: Sequence[float]) -> Iterator[str]:
        if below == "se":
            yield from self._each(f"{_BELOW[below]}: ", self._errors)
        elif below or stars:
            if below == "ci":
                yield from self._each("In brackets: ", lambda _, fit: _level(fit))
            elif below:
                yield f"{_BELOW[below]}."
            yield from self._each("Standard errors: ", self._errors)
        yield from self._each(
            "", lambda _, fit: "Shrunken estimates have no standard errors" if fit.estimator.shrinks else ""
        )

    def _errors(self, _: int, fit: Fit) -> str:
        in_a_row = "clusters" in self.statistics and len(fit.variance.groups) == 1
        return errors_label(fit, counts=not in_a_row) if fit.estimator.has_standard_errors else ""

    def terms(self, shown: Sequence[SharedTerm]) -> Iterator[str]:
        if references := self.namer.references(shown):
            yield f"Reference {'category' if len(references) == 1 else 'categories'}: {', '.join(references)}."
        visible, begun = set(shown), {term.group for term in shown}
        hidden = {
            term: self.namer.term(term) if term.group in begun else self.namer.group(term)
            for term in self.numbers.terms
            if term not in visible and term.factors
        }
        yield from self._each(
            "Included but not shown: ",
            lambda at, _: _some((label for term, label in hidden.items() if at in term.own), 12),
        )
        yield from self._each("Reference: ", lambda _, fit: _some(map(self.namer.column, fit.solution.references)))
        yield from self._each("Controls: ", lambda _, fit: self._controls(fit))
        absorbing = any(fit.design.formula.effects and fit.dropped_terms for fit in self.fits)
        causes = "absorbed by the fixed effects, or collinear" if absorbing else "collinear or constant"
        yield from self._each(f"Dropped as {causes}: ", lambda _, fit: _some(map(self.namer.column, fit.dropped_terms)))
        yield from self._each("No standard error can be estimated for ", lambda at, fit: self._bare(shown, at, fit))

    def _controls(self, fit: Fit) -> str:
        """Those that have no coefficients."""
        terms = (term for term in fit.design.terms if not set(term.span).isdisjoint(fit.solution.controls))
        return _some((self.namer.crossed(term.term) for term in terms), 12)

    def _bare(self, shown: Sequence[SharedTerm], at: int, fit: Fit) -> str:
        own = [term for term in shown if at in term.own and fit.estimator.has_standard_errors]
        return _some(
            self.namer.term(term) for term in own if math.isnan((self.numbers.of(term, at) or {})["std_error"])
        )

    def measures(self) -> Iterator[str]:
        def lacks_constant(fit: Fit) -> bool:
            return not (fit.design.formula.intercept or fit.design.formula.effects or math.isnan(fit.r2))

        if {"r2", "adj_r2"} & set(self.statistics):
            yield from self._each("", lambda _, fit: "R² is uncentred" if lacks_constant(fit) else "")
        if "overid_p" in self.statistics:
            yield from self._each("Over-identification test: ", lambda _, fit: _overidentification(fit))


def _level(fit: Fit) -> str:
    return f"{percent(fit.level)} confidence intervals" if fit.estimator.has_standard_errors else ""


def _scale(fit: Fit) -> str:
    return fit.estimator.likelihood.scale if fit.estimator.likelihood else ""


def _correction(fit: Fit) -> str:
    return extras.correction if isinstance(extras := fit.solution.extras, LikelihoodResults) else ""


def _predicted(fit: Fit) -> str:
    count = sum(fit.solution.dropped_rows.get(cause, 0) for cause in (CONSTANT_GROUP, SEPARATED))
    return counted(count, "row") if count else ""


def _excluded(fit: Fit) -> str:
    count = fit.solution.dropped_rows.get(Cause("excluded"), 0)
    return counted(count, "row") if count else ""


def _overidentification(fit: Fit) -> str:
    test = fit.statistics.instruments.sargan if fit.statistics.instruments else None
    return test.family if test and test.df else ""


def _weakness(fit: Fit) -> str:
    summary = fit.statistics.instruments
    if not summary or not summary.weak:
        return ""
    if not summary.robust_set:
        return "so the tests are unreliable"
    return f"with a {percent(fit.level)} {summary.robust_set.test} interval of {summary.robust_set}"
