"""Search powers, logs and products for a better formula. One pass gives the cross-products of all the candidates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.coding import CodedTerm
from leastwise.design.design import Design
from leastwise.design.evaluate import evaluate
from leastwise.design.matrix import Matrix
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.reset import column_centres
from leastwise.engine.first_pass import take_moments
from leastwise.engine.rows import Rows
from leastwise.errors import listing
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, columns_of
from leastwise.formula.terms import Formula, Term, Variable, term_name

MOST_CURVED, MOST_PARTNERS, MOST_CHANGES = 5, 8, 3
# A further change must explain this share of what is left.
SMALLEST_GAIN = 0.005
# Logging the outcome changes what the model says, so it must win by this much BIC.
LOG_OUTCOME_MARGIN = 10.0
SPLINE_DF = 6


class Proposal(NamedTuple):
    """`touched` names the columns whose coefficients change their meaning."""

    formula: Formula
    description: str
    touched: frozenset[str]


class _Change(NamedTuple):
    """It adds the candidate `columns` as `terms`. `cost` counts parameters, with a little more for an odd shape."""

    sources: tuple[CodedTerm, ...]
    columns: tuple[int, ...]
    terms: tuple[Term, ...]
    replaces: bool
    cost: float

    def clashes(self, other: "_Change") -> bool:
        shared = set(self.sources) & set(other.sources)
        return self.sources == other.sources or bool(shared and (self.replaces or other.replaces))


@dataclass(frozen=True, eq=False)
class _Candidates:
    """`products` of the design's centred columns, then `expressions`, each less its typical value."""

    design: Design
    centres: Array
    products: list[tuple[int, ...]]
    expressions: list[tuple[Expression, float]]

    def __call__(self, block: Block, matrix: Matrix) -> Array:
        centred = {column: matrix.dense[column] - self.centres[column] for group in self.products for column in group}
        columns = [math.prod(centred[column] for column in group) for group in self.products]
        columns += [evaluate(shape, block, self.design.learned) - typical for shape, typical in self.expressions]
        return np.array(columns).reshape(-1, block.length)


class _Extent(NamedTuple):
    """The range of each expression, and the sum of the log of the last."""

    range: Range
    log_sum: float


def _extent(design: Design, expressions: list[Expression], rows: Rows) -> _Extent:
    values = np.array([evaluate(expression, rows.block, design.learned) for expression in expressions])
    logs = np.log(values[-1])
    return _Extent(Range(values), float(logs.sum() if rows.frequencies is None else logs @ rows.frequencies))


def _alone(term: CodedTerm, formula: Formula) -> bool:
    """Whether the term is a plain column that nothing else in the formula reads."""
    expression = term.term[0].expression
    others = [v for other in (*formula.terms, *formula.endogenous, *formula.instruments) for v in other]
    readers = sum(set(columns_of(v.expression)) >= set(columns_of(expression)) for v in (formula.outcome, *others))
    return isinstance(expression, Name) and readers == 1


def _power(variable: Variable, exponent: float) -> Term:
    return (Variable.of(Operation("^", (variable.expression, Constant(exponent)))),)


def _is_power(term: CodedTerm) -> bool:
    expression = term.term[0].expression
    return isinstance(expression, Operation) and expression.operator == "^"


def logged_outcome(formula: Formula) -> Formula | None:
    """The formula for the log of a plain outcome, unless the outcome's own past is a term."""
    outcome = formula.outcome.expression
    if not isinstance(outcome, Name) or any(outcome.column in columns_of(v.expression) for v in formula.variables[1:]):
        return None
    return replace(formula, outcome=Variable.of(Call("log", outcome)))


class _Search:
    """With instruments it works on the reduced form, and changes only exogenous terms."""

    def __init__(
        self, analysis: ResidualAnalysis, curved: list[CodedTerm], squares: dict[CodedTerm, CodedTerm]
    ) -> None:
        self._squares = squares
        self._subject, design = analysis, analysis.fit.design
        self._formula, self._width = design.formula, design.width
        self._changes: list[_Change] = []
        self._candidates = _Candidates(design, column_centres(analysis), [], [])
        self._shifted = bool(design.formula.intercept or design.formula.effects)
        expressions = [*(term.term[0].expression for term in curved), design.formula.outcome.expression]
        found = analysis.sample.fold(partial(_extent, design, expressions))
        extent, self._log_sum = found.range, found.log_sum
        self._list_products(curved)
        for term, low, high in zip(curved, extent.low, extent.high, strict=False):
            if low >= 0 and _alone(term, design.formula) and term not in squares.values():
                self._list_shapes(term, low, high)
        self.logged = logged_outcome(design.formula) if extent.low[-1] > 0 else None
        if self.logged:
            self._add_expression(self.logged.outcome.expression, self._log_sum / analysis.estimate.nobs)
        self._partial_out(take_moments(analysis.extended(self._candidates)).gram, curved)

    def _add_product(self, *terms: CodedTerm) -> int:
        self._candidates.products.append(tuple(term.start for term in terms))
        return self._width + len(self._candidates.products) - 1

    def _add_expression(self, expression: Expression, typical: float) -> int:
        self._candidates.expressions.append((expression, typical * self._shifted))
        return self._width + len(self._candidates.products) + len(self._candidates.expressions) - 1

    def _list_products(self, curved: list[CodedTerm]) -> None:
        fit, present = self._subject.fit, {frozenset(term) for term in self._formula.terms}
        present |= {frozenset(_power(base.term[0], 2)) for base in self._squares.values()}
        for term in curved:
            powers = [(_power(term.term[0], n), self._add_product(*[term] * n)) for n in (2, 3)]
            for degree in (1, 2):
                new = tuple(power for power, _ in powers[:degree] if frozenset(power) not in present)
                if new:
                    self._changes.append(_Change((term,), tuple(c for _, c in powers[:degree]), new, False, len(new)))
        coordinates = self._subject.solution.coordinates[self._subject.intercept :]
        coef = dict(zip(self._subject.solution.columns, self._subject.estimate.coef, strict=True))
        singles = [t for t in fit.design.terms if t.role == "exogenous" and t.size == len(t.term) == 1]
        singles = [term for term in singles if term.start in coef and not (_is_power(term) or term in self._squares)]
        singles.sort(key=lambda term: -abs(coef[term.start]) * np.linalg.norm(coordinates[:, term.start]))
        for pair in combinations(sorted(singles[:MOST_PARTNERS], key=lambda term: term.start), 2):
            if frozenset(crossed := pair[0].term + pair[1].term) not in present:
                self._changes.append(_Change(pair, (self._add_product(*pair),), (crossed,), False, 1.2))

    def _list_shapes(self, term: CodedTerm, low: float, high: float) -> None:
        plain = term.term[0].expression
        shapes: list[tuple[Expression, float, float]] = [(Call("sqrt", plain), math.sqrt(high), 0.5)]
        if low > 0:
            inverse = Call("I", Operation("/", (Constant(1.0), plain)))
            shapes += [(Call("log", plain), math.log(high), 0.0), (inverse, 1 / high, 0.5)]
        for shape, typical, cost in shapes:
            variable = Variable.of(shape)
            column = self._add_expression(variable.expression, typical)
            self._changes.append(_Change((term,), (column,), ((variable,),), True, cost))

    def _partial_out(self, gram: Array, curved: list[CodedTerm]) -> None:
        """Keep the cross-products, at unit length, of what the columns that never change leave of the others."""
        self._lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        gram = gram / self._lengths / self._lengths[:, None]
        columns = self._subject.fit.design.columns
        self._movable = {term.start for term in curved}
        fixed = [column for column in columns["exogenous"] + columns["instrument"] if column not in self._movable]
        self._gram = gram - gram[:, fixed] @ np.linalg.lstsq(gram[np.ix_(fixed, fixed)], gram[fixed], rcond=1e-13)[0]

    def _deviance(self, outcome: int, changes: list[_Change]) -> float:
        removed = {change.sources[0].start for change in changes if change.replaces}
        used = [*(self._movable - removed), *(column for change in changes for column in change.columns)]
        across = self._gram[used, outcome]
        explained = across @ np.linalg.lstsq(self._gram[np.ix_(used, used)], across, rcond=1e-12)[0]
        # Below this floor the sum is rounding, and the simplest exact formula should win.
        left = max(self._gram[outcome, outcome] - explained, 1e-11)
        return float(self._subject.estimate.nobs * (math.log(left) + 2 * math.log(self._lengths[outcome])))

    @property
    def unchanged(self) -> float:
        """The BIC of the model as it stands."""
        return self._deviance(self._width - 1, [])

    def best(self, *, logged: bool, replacing: bool) -> tuple[float, list[_Change]]:
        """The BIC, on the outcome's own scale, of the changes that a forward search takes."""
        nobs, outcome = self._subject.estimate.nobs, len(self._gram) - 1 if logged else self._width - 1

        # The best of many candidates gains something by chance (Chen and Chen's extended BIC).
        luck = 2 * math.log(max(len(self._subject.estimate.coef), 1))

        def bic(changes: list[_Change]) -> float:
            return self._deviance(outcome, changes) + sum(math.log(nobs) * change.cost + luck for change in changes)

        allowed = [change for change in self._changes if replacing or not change.replaces]
        chosen: list[_Change] = []
        for _ in range(MOST_CHANGES):
            options = [[*chosen, new] for new in allowed if not any(map(new.clashes, chosen))]
            better = min(options, key=bic, default=chosen)
            if bic(better) > bic(chosen) - max(2.0, nobs * SMALLEST_GAIN):
                break
            chosen = better
        return bic(chosen) + (2 * self._log_sum + LOG_OUTCOME_MARGIN if logged else 0.0), chosen


def _proposal(formula: Formula, changes: list[_Change], steps: list[str]) -> Proposal:
    terms = list(formula.terms)
    for change in changes:
        at = terms.index(change.sources[0].term) if len(change.sources) == 1 else len(terms) - 1
        terms[at + (not change.replaces) : at + 1] = change.terms
    steps = steps + [f"replace {c.sources[0].name} by {term_name(c.terms[0])}" for c in changes if c.replaces]
    added = [term_name(term) for change in changes if not change.replaces for term in change.terms]
    text = "; ".join(steps + ([f"add {listing(added, 6, prose=True)}"] if added else []))
    touched = frozenset(
        column for change in changes for term in change.sources for column in columns_of(term.term[0].expression)
    )
    return Proposal(replace(formula, terms=tuple(terms)), f"{text[0].upper()}{text[1:]}.", touched)


def proposals(
    analysis: ResidualAnalysis, curved: list[CodedTerm], squares: dict[CodedTerm, CodedTerm]
) -> Iterator[Proposal]:
    """Formulas to try, the most promising first. `curved` lists numeric terms, the most curved first.

    `squares` are the ready-made ones, which stand for the terms that they square.
    """
    curved = list(dict.fromkeys(squares.get(term, term) for term in curved if not _is_power(term)))[:MOST_CURVED]
    search, formula = _Search(analysis, curved, squares), analysis.fit.design.formula
    found: dict[Proposal, float] = {}
    # Replacing a variable rules out adding its powers later, so each search runs with and without that move.
    for logged, replacing in product([False, True] if search.logged else [False], [True, False]):
        score, changes = search.best(logged=logged, replacing=replacing)
        if search.logged and logged and score < search.unchanged:
            found[_proposal(search.logged, changes, [f"take the log of {formula.outcome.name}"])] = score
        elif changes and not logged:
            found[_proposal(formula, changes, [])] = score
    yield from sorted(found, key=found.__getitem__)
    if curved:
        yield from (one for one in _last_resorts(formula, curved[0], curved[0] in squares.values()) if one not in found)


def _last_resorts(formula: Formula, term: CodedTerm, squared: bool) -> Iterator[Proposal]:
    """The next power, which may pass the test although BIC finds it too slight; then a spline."""
    variable = term.term[0]
    power = _power(variable, 3 if squared or _power(variable, 2) in formula.terms else 2)
    if power not in formula.terms:
        yield _proposal(formula, [_Change((term,), (), (power,), False, 1)], [])
    if _alone(term, formula) and not squared:
        spline = Variable.of(Call("bs", variable.expression, (("df", SPLINE_DF),)))
        yield _proposal(formula, [_Change((term,), (), ((spline,),), True, SPLINE_DF)], [])
