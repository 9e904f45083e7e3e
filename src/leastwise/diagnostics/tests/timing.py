"""Find a treatment that units adopt and keep, and compare the fit's estimate of it with that of `did`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.design.coding import CodedTerm
from leastwise.design.design import Design, labelled
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.estimators.did.adoption import NotAdopted
from leastwise.estimators.did.estimator import Rollout, comparison_of
from leastwise.formula.expressions import Name
from leastwise.formula.terms import Formula, Term
from leastwise.model.event_study import EventStudy
from leastwise.model.fit import Fit
from leastwise.model.focus import focus_columns
from leastwise.model.results import evident_event_study
from leastwise.model.units import time_columns
from leastwise.vcov.clustered import score_sums
from leastwise.vcov.distributions import t_p_value
from leastwise.vcov.records import Test

DIFFERENCE = "Gap from imputation"
MOST_TREATMENTS, MOST_LAYOUTS, MOST_PERIODS = 4, 3, 1000
# A term that switches off in fewer of its units than this is still taken for a treatment.
FEW_REVERSALS = 0.5


class NegativeWeights(NamedTuple):
    """The treated `rows`, and how many of them get a negative weight in the estimate, which adds up to `total`."""

    rows: int
    negative: int
    total: float


def _negative_weights(column: int, weights: Array, design: Design, rows: Rows) -> NegativeWeights:
    treated = design.build(rows.block)[0].toarray()[column] == 1
    own = (rows.matrix.combine(weights) * rows.matrix.dense[0])[treated]
    copies, negative = rows.copies[treated], own < -1e-9 * np.abs(own).max(initial=0.0)
    return NegativeWeights(int(copies.sum()), int(copies[negative].sum()), float(own[negative].sum()))


@dataclass(frozen=True, eq=False)
class Timing:
    """A treatment in `fit`, which is its `term` or else its event `study`.

    `robust` is the same model by `did`, unless that met an `obstacle`. A `two_way` fit has effects for both the unit
    and the period.
    """

    fit: Fit
    term: CodedTerm | None
    study: EventStudy | None
    robust: Fit | None = None
    obstacle: str = ""
    two_way: bool = True

    @property
    def rollout(self) -> Rollout | None:
        return extras if self.robust and isinstance(extras := self.robust.solution.extras, Rollout) else None

    @property
    def staggered(self) -> bool:
        """Whether the fit compares treated rows with rows that were treated earlier."""
        own = self.rollout
        return own is not None and self.robust is not self.fit and (len(own.dates) > 1 or own.always_treated > 0)

    @property
    def leads(self) -> EventStudy | None:
        """Those of `did`, where adoption at different times could distort the fit's own."""
        robust = self.robust.statistics.event_studies[0] if self.robust else None
        return robust if self.staggered or self.study is None else self.study

    @cached_property
    def weights(self) -> Array:
        """Of the fit's coefficients in its estimate of the average effect."""
        if self.term:
            return np.asarray(np.array(self.fit.solution.columns) == self.term.start, float)
        assert self.study is not None
        return self.study.average_weights

    def negative_weights(self) -> NegativeWeights | None:
        """de Chaisemartin and D'Haultfœuille (2020). Each row's weight is its treatment's residual, rescaled."""
        if self.term is None or not self.fit.estimator.ordinary:
            return None
        estimate = self.fit.solution.estimate
        weights = self.weights @ estimate.bread_factor @ estimate.basis
        return self.fit.sample.fold(partial(_negative_weights, self.term.start, weights, self.fit.design))

    def difference(self) -> Test:
        """That both estimate the same thing, from the difference of each cluster's scores (Hausman 1978)."""
        assert self.robust is not None
        estimate, parts = self.fit.solution.estimate, comparison_of(self.robust.solution).overall.parts
        null, df = "the effect is the same for all treated rows", self.robust.statistics.inference.df[0]
        if parts is None or np.isnan(df):
            return Test(
                DIFFERENCE, null, np.nan, None, np.nan, note="It needs several clusters of whole units on each side."
            )
        (sums,) = score_sums(self.fit.sample, estimate, self.robust.variance.kind.clusters)
        gaps, count = self.weights @ estimate.bread_factor @ sums.scores - parts.scores[0], len(sums.present)
        t = (self.weights @ estimate.coef - self.robust.solution.coef[0]) / np.sqrt(gaps @ gaps * count / (count - 1))
        return Test(DIFFERENCE, null, float(t), float(df), float(t_p_value(t, df)), "t")


def _categories(fit: Fit) -> dict[tuple[str, ...], CodedTerm]:
    """The terms that are effects written out, such as C(state), by their columns."""
    events = [study.written.term for study in fit.statistics.event_studies if study.written and study.evident]
    whole = (
        term for term in fit.design.terms if term.size > 1 and term not in events and all(p.levels for p in term.parts)
    )
    named = ((term, [labelled(variable) for variable in term.term]) for term in whole)
    return {
        tuple(one.column for one in own if isinstance(one, Name)): term
        for term, own in named
        if all(isinstance(one, Name) for one in own)
    }


class _Layout(NamedTuple):
    """`effects` start with the unit. The `time` is `evident` if the call or its values say so."""

    effects: tuple[tuple[str, ...], ...]
    time: str
    evident: bool
    two_way: bool


def _layouts(fit: Fit) -> Iterator[_Layout]:
    """The ways to read the fit's groups as units over periods, likeliest first."""
    call, keys = fit.specification, {effect: fit.sample.keys[effect] for effect in fit.design.formula.effects}
    keys |= {
        names: GroupIndex(names, tuple(p.levels for p in term.parts if p.levels))
        for names, term in _categories(fit).items()
    }
    given = call.options.get("time")
    dated = [
        name
        for key in keys.values()
        for name, is_time in zip(key.columns, time_columns(key, None), strict=True)
        if is_time
    ]
    counted = [
        key.name
        for key in sorted(keys.values(), key=lambda key: key.size)
        if len(key.columns) == 1 and key.size <= MOST_PERIODS and key.levels[0].values.dtype != object
    ]
    for time in [given] if given else dict.fromkeys(dated or counted):
        units = sorted((names for names in keys if time not in names), key=lambda names: -keys[names].size)
        periods = [names for names in keys if time in names]
        for unit in units or filter(None, [call.panel, *call.clusters[:1]] if given else []):
            effects = (unit, *(other for other in units if other != unit), *(periods or [(time,)]))
            yield _Layout(effects, time, bool(given or dated), bool(units and periods))


def _not_binary(columns: list[int], rows: Rows) -> Array:
    values = rows.matrix.combine(np.eye(rows.matrix.width)[columns]) / rows.matrix.dense[0]
    return np.asarray(((values != 0) & (values != 1)).any(axis=1), int)


def _indicators(fit: Fit) -> list[CodedTerm]:
    """The terms of one 0/1 column that the focus enters, or else all of them."""
    counted = set(focus_columns(fit.design, fit.focus) or fit.solution.columns) & set(fit.solution.columns)
    terms = [term for term in fit.design.terms if term.size == 1 and term.start in counted]
    others = fit.sample.raw().fold(partial(_not_binary, [term.start for term in terms])) if terms else ()
    binary = [term for term, count in zip(terms, others, strict=True) if not count]
    # In treated*after, only the product is the treatment.
    return [term for term in binary if not any(set(term.term) < set(other.term) for other in binary)]


def _did_formula(fit: Fit, treatment: Term, replaced: Term, layout: _Layout) -> Formula:
    """The treatment first, and as controls all the terms that neither it nor the effects cover."""
    written, kept = [term.term for term in _categories(fit).values()], set(fit.solution.columns)
    controls = (
        term.term
        for term in fit.design.terms
        if term.term not in written
        and not kept.isdisjoint(term.span)
        and not set(term.term) <= set(replaced)
        and not set(replaced) <= set(term.term)
    )
    return replace(fit.design.formula, terms=(treatment, *controls), effects=layout.effects, intercept=False)


def _by_did(fit: Fit, formula: Formula, time: str) -> Fit:
    """With the fit's clusters if they hold whole units, and else by unit."""
    refit = partial(
        fit.refit, str(formula), estimator="did", time=time, vcov=None, lags=None, draws=None, seed=None, focus=None
    )
    try:
        return refit()
    except LeastwiseError as error:
        if isinstance(error, NotAdopted) or not fit.specification.options.keys() & {"cluster", "panel"}:
            raise
    return refit(cluster=None, panel=None)


def _timing(fit: Fit, term: CodedTerm | None, study: EventStudy | None, layouts: list[_Layout]) -> Timing | None:
    written = study.written if study else None
    replaced = written.term.term if written else term.term if term else ()
    found = Timing(fit, None, study) if study else None
    # Only a product, as in treated:after, marks a model without both effects as a difference in differences.
    for layout in (one for one in layouts if one.two_way or len(replaced) > 1):
        formula = _did_formula(fit, written.treatment if written else replaced, replaced, layout)
        try:
            return Timing(fit, term, study, _by_did(fit, formula, layout.time), two_way=layout.two_way)
        except LeastwiseError as error:
            plain = not isinstance(error, NotAdopted) or error.share < FEW_REVERSALS
            if found is None and plain and layout.evident and layout.two_way:
                found = Timing(fit, term, study, obstacle=error.args[0])
    return found


def timing_of(fit: Fit) -> Timing | None:
    """None unless the fit is a difference in differences. Of several treatments, the one that `did` moves most."""
    study = evident_event_study(fit, fit.focus)
    if not fit.estimator.fits_rows:
        return Timing(fit, None, study, fit)
    if not (fit.estimator.ordinary or fit.estimator.likelihood) or fit.specification.data is None:
        return None
    layouts = list(islice(_layouts(fit), MOST_LAYOUTS))
    if study:
        return _timing(fit, None, study, layouts)
    if not any(one.two_way for one in layouts) and not (
        layouts and any(len(term) > 1 for term in fit.design.formula.terms)
    ):
        return None
    found = filter(None, (_timing(fit, term, None, layouts) for term in _indicators(fit)[:MOST_TREATMENTS]))
    return max(found, key=_move, default=None)


def _move(timing: Timing) -> float:
    if timing.robust is None:
        return -1.0
    gap = timing.weights @ timing.fit.solution.coef - timing.robust.solution.coef[0]
    return float(np.nan_to_num(abs(gap) / timing.robust.variance.se[0]))
