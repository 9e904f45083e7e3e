"""Single steps to a better formula: a log, a square, a product or a spline. One pass scores them all."""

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
from leastwise.diagnostics.tests.reset import column_centres, numeric_terms
from leastwise.engine.first_pass import take_moments
from leastwise.engine.rows import Rows
from leastwise.errors import in_prose
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, columns_of
from leastwise.formula.terms import Formula, Term, Variable, term_name
from leastwise.model.focus import focus_columns
from leastwise.model.squares import ready_made_squares

MOST_CURVED, MOST_PARTNERS, MOST_PRODUCT_COLUMNS, MOST_PRODUCTS_KEPT = 12, 6, 8, 2
# A log suits an amount whose largest value is this many times its smallest. That spares years, and most logs.
LOG_RANGE = 3.0
# Logging the outcome changes what the model says, so it must win by this much BIC.
LOG_OUTCOME_MARGIN = 10.0
# A product or a spline comes before a log or a square only if it gains this many times as much.
PLAIN_PREFERENCE = 2.0
SPLINE_DF = 5


class Step(NamedTuple):
    """`gain` is the fall in BIC, which is negative if chance could explain it. `plain` marks a log or a square."""

    formula: Formula
    gain: float
    plain: bool

    @property
    def rank(self) -> float:
        return self.gain * (PLAIN_PREFERENCE if self.plain and self.gain > 0 else 1.0)


class _Change(NamedTuple):
    """It adds the candidate `columns` as a `term`, in place of any `removed`. `cost` counts its parameters.

    A log costs as much as a square, since its shape was chosen too.
    """

    sources: tuple[CodedTerm, ...]
    columns: tuple[int, ...]
    term: Term
    cost: int
    plain: bool
    removed: tuple[Term, ...] = ()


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
    """The range and the sum of each expression, and the sum of the log of the last."""

    range: Range
    sums: Array
    log_sum: float


def _extent(design: Design, expressions: list[Expression], rows: Rows) -> _Extent:
    values = np.array([evaluate(expression, rows.block, design.learned) for expression in expressions])
    weights = rows.copies
    return _Extent(Range(values), values @ weights, float(np.log(values[-1]) @ weights))


def _alone(term: CodedTerm, formula: Formula) -> bool:
    """Whether the term is a plain column that nothing else in the formula reads."""
    expression = term.term[0].expression
    others = [v for other in (*formula.terms, *formula.endogenous, *formula.instruments) for v in other]
    readers = sum(set(columns_of(v.expression)) >= set(columns_of(expression)) for v in (formula.outcome, *others))
    return isinstance(expression, Name) and readers == 1


def _base_of_power(term: CodedTerm) -> Expression | None:
    expression = term.term[0].expression
    expression = expression.argument if isinstance(expression, Call) and expression.function == "I" else expression
    return expression.operands[0] if isinstance(expression, Operation) and expression.operator == "^" else None


def logged_outcome(formula: Formula) -> Formula | None:
    """The formula for the log of a plain outcome, unless the outcome's own past is a term."""
    outcome = formula.outcome.expression
    if not isinstance(outcome, Name) or any(outcome.column in columns_of(v.expression) for v in formula.variables[1:]):
        return None
    return replace(formula, outcome=Variable.of(Call("log", outcome)))


class _Search:
    """With instruments it works on the reduced form, and changes only exogenous terms."""

    def __init__(self, analysis: ResidualAnalysis, curved: list[CodedTerm]) -> None:
        self._analysis, design, numeric = analysis, analysis.fit.design, numeric_terms(analysis)
        self._formula, self._width, self._nobs = design.formula, design.width, analysis.estimate.nobs
        by_expression = {term.term[0].expression: term for term in numeric}
        # From each power, written or ready-made, to the term that it is a power of.
        self._powers = {
            term: by_expression[base] for term in numeric if (base := _base_of_power(term)) in by_expression
        }
        self._powers |= ready_made_squares(analysis.fit, numeric)
        wanted = set(focus_columns(design, analysis.fit.focus))
        bases = dict.fromkeys(self._powers.get(term, term) for term in curved)
        curved = sorted((t for t in bases if not _base_of_power(t)), key=lambda t: t.start not in wanted)[:MOST_CURVED]
        self._changes: list[_Change] = []
        self._candidates = _Candidates(design, column_centres(analysis), [], [])
        expressions = [*(term.term[0].expression for term in curved), design.formula.outcome.expression]
        found = analysis.sample.fold(partial(_extent, design, expressions))
        low, high, self._log_sum = found.range.low, found.range.high, found.log_sum
        skewed = (low > 0) & (high >= LOG_RANGE * low) & (2 * found.sums / self._nobs < 1.1 * (low + high))
        for term in curved:
            self._list_curves(term)
        self._list_products()
        for term, top, suits in zip(curved, high, skewed, strict=False):
            if suits and _alone(term, design.formula) and term not in self._powers.values():
                logged = Variable.of(Call("log", term.term[0].expression))
                column = self._add_expression(logged.expression, math.log(top))
                self._changes.append(_Change((term,), (column,), (logged,), 1, True, (term.term,)))
        self._logged = logged_outcome(design.formula) if skewed[-1] and analysis.fit.estimator.linear else None
        if self._logged:
            self._add_expression(self._logged.outcome.expression, self._log_sum / self._nobs)
        self._partial_out(take_moments(analysis.extended(self._candidates)).gram, curved)

    def _add_product(self, *columns: int) -> int:
        self._candidates.products.append(columns)
        return self._width + len(self._candidates.products) - 1

    def _add_expression(self, expression: Expression, typical: float) -> int:
        shifted = self._formula.intercept or self._formula.effects
        self._candidates.expressions.append((expression, typical if shifted else 0.0))
        return self._width + len(self._candidates.products) + len(self._candidates.expressions) - 1

    def _list_curves(self, term: CodedTerm) -> None:
        """A square and a spline. Powers up to the fourth stand in for the spline, whose knots would take a pass."""
        variable, powers = term.term[0], [one.term for one, base in self._powers.items() if base == term]
        columns = tuple(self._add_product(*[term.start] * degree) for degree in (2, 3, 4))
        if not powers:
            square = Variable.of(Operation("^", (variable.expression, Constant(2.0))))
            self._changes.append(_Change((term,), columns[:1], (square,), 1, True))
        spline = Variable.of(Call("bs", variable.expression, (("df", SPLINE_DF),)))
        self._changes.append(_Change((term,), columns, (spline,), 3, False, (term.term, *powers)))

    def _list_products(self) -> None:
        solution, present = self._analysis.solution, {frozenset(term) for term in self._formula.terms}
        coordinates, coef = solution.coordinates[self._analysis.intercept :], solution.coef_by_column
        singles = [t for t in solution.design.terms if t.role == "exogenous" and len(t.term) == 1]
        singles = [
            t for t in singles if t.start in solution.columns and t not in self._powers and not _base_of_power(t)
        ]
        singles = [t for t in singles if t.size == 1 or (t.parts[0].levels and t.size <= MOST_PRODUCT_COLUMNS)]
        singles.sort(key=lambda term: -float(np.linalg.norm(coordinates[:, term.span] @ coef[term.span])))
        for first, second in combinations(sorted(singles[:MOST_PARTNERS], key=lambda term: term.start), 2):
            if (
                frozenset(crossed := first.term + second.term) not in present
                and first.size * second.size <= MOST_PRODUCT_COLUMNS
            ):
                columns = tuple(self._add_product(*pair) for pair in product(first.span, second.span))
                self._changes.append(_Change((first, second), columns, crossed, len(columns), False))

    def _partial_out(self, gram: Array, curved: list[CodedTerm]) -> None:
        """Keep the cross-products, at unit length, of what the columns that never change leave of the others."""
        self._lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        gram = gram / self._lengths / self._lengths[:, None]
        columns = self._analysis.fit.design.columns
        self._movable = {term.start for term in curved}
        fixed = [column for column in columns["exogenous"] + columns["instrument"] if column not in self._movable]
        self._gram = gram - gram[:, fixed] @ np.linalg.lstsq(gram[np.ix_(fixed, fixed)], gram[fixed], rcond=1e-13)[0]

    def _deviance(self, outcome: int, change: _Change | None = None) -> float:
        replaced = {change.sources[0].start} if change and change.plain and change.removed else set()
        used = [*(self._movable - replaced), *(change.columns if change else ())]
        across = self._gram[used, outcome]
        explained = across @ np.linalg.lstsq(self._gram[np.ix_(used, used)], across, rcond=1e-12)[0]
        # Below this floor the sum is rounding, and the simplest exact formula should win.
        left = max(self._gram[outcome, outcome] - explained, 1e-11)
        return float(self._nobs * (math.log(left) + 2 * math.log(self._lengths[outcome])))

    def _step(self, change: _Change, unchanged: float) -> Step:
        terms = list(self._formula.terms)
        terms.insert(1 + terms.index(change.sources[0].term) if len(change.sources) == 1 else len(terms), change.term)
        formula = replace(self._formula, terms=tuple(term for term in terms if term not in change.removed))
        # The best of many candidates gains something by chance (Chen and Chen's extended BIC).
        penalty = math.log(self._nobs) * change.cost + 2 * math.log(max(len(self._analysis.estimate.coef), 1))
        gain = unchanged - self._deviance(self._width - 1, change) - penalty
        return Step(formula, gain, change.plain)

    def steps(self) -> Iterator[Step]:
        """The best for each variable, the best products, and the log of the outcome if that fits better."""
        unchanged, best = self._deviance(self._width - 1), dict[tuple[CodedTerm, ...], Step]()
        for change in self._changes:
            step = self._step(change, unchanged)
            best[change.sources] = max(best.get(change.sources, step), step, key=lambda one: one.rank)
        yield from (step for sources, step in best.items() if len(sources) == 1)
        products = (step for sources, step in best.items() if len(sources) > 1)
        yield from sorted(products, key=lambda step: -step.gain)[:MOST_PRODUCTS_KEPT]
        if self._logged:
            gain = unchanged - self._deviance(len(self._gram) - 1) - 2 * self._log_sum - LOG_OUTCOME_MARGIN
            if gain > 0:
                yield Step(self._logged, gain, True)


def steps(analysis: ResidualAnalysis, curved: list[CodedTerm]) -> list[Step]:
    """The most promising first. `curved` lists numeric terms, the most curved first."""
    return sorted(_Search(analysis, curved).steps(), key=lambda step: -step.rank)


def described(old: Formula, new: Formula) -> str:
    """What some steps come to, as an instruction."""

    def columns(term: Term) -> set[str]:
        return {name for variable in term for name in columns_of(variable.expression)}

    removed, added = ([t for t in one.terms if t not in other.terms] for one, other in ((old, new), (new, old)))
    parts, plainly_added = [f"take the log of {old.outcome.name}"] if new.outcome != old.outcome else [], []
    # A ready-made square goes with the spline, although no new term reads it.
    read = set(new.columns)
    for term in added:
        if replaced := [
            one
            for one in removed
            if columns(one) == columns(term) or ("bs" in term[0].functions and not columns(one) & read)
        ]:
            removed = [one for one in removed if one not in replaced]
            reason = ", since a square is not enough" if "bs" in term[0].functions else ""
            parts.append(f"replace {in_prose(list(map(term_name, replaced)))} by {term_name(term)}{reason}")
        else:
            plainly_added.append(term_name(term))
    text = "; ".join(parts + ([f"add {in_prose(plainly_added)}"] if plainly_added else []))
    return f"{text[0].upper()}{text[1:]}."
