"""An event study that is written out in a formula: `C(since, ref=-1)`, or `treated:C(year, ref=2004)`."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import Levels
from leastwise.design.coding import CodedTerm, Part
from leastwise.design.design import labelled
from leastwise.engine.ordering import common_clock
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.estimators.event_path import EventPath
from leastwise.estimators.solution import Solution
from leastwise.formula.expressions import Call, Constant, Operation
from leastwise.formula.terms import Term, Variable
from leastwise.model.estimation import Estimation


@dataclass(frozen=True, eq=False)
class EventTerm:
    """`part` is the term's category of times, which are `relative` to adoption or else those of the calendar.

    It is `evident` where the absorbed effects leave no doubt that the term is meant as an event study.
    """

    term: CodedTerm
    part: Part
    levels: Levels
    relative: bool
    evident: bool

    @property
    def reference(self) -> int:
        """Its place among the levels."""
        return 0 if self.part.reference else len(self.levels) - 1

    @property
    def periods(self) -> Array:
        """By level. A calendar's reference is taken to be the last period before treatment."""
        values = self.levels.values
        if self.relative:
            return values.astype(np.int64)
        ticks = np.argsort(self.levels.order)
        with suppress(LeastwiseError):
            ticks = common_clock("", np.sort(values), self.levels.dated).ticks(values)
        return np.asarray(ticks - ticks[self.reference] - 1)

    @property
    def treatment(self) -> Term:
        """The term that is 1 from adoption on."""
        last = self.levels.names[self.reference] if self.levels.dated else float(self.levels.values[self.reference])
        bound = (">=", Constant(0.0)) if self.relative else (">", Constant(last))
        after = Variable.of(Call("I", Operation(bound[0], (labelled(self.part.variable), bound[1]))))
        return tuple(after if variable == self.part.variable else variable for variable in self.term.term)


def _as_event_term(solution: Solution, term: CodedTerm) -> EventTerm | None:
    categories = [part for part in term.parts if part.levels is not None]
    if len(categories) != 1 or (levels := categories[0].levels) is None or categories[0].size != term.size:
        return None
    part, values, effects = categories[0], levels.values, solution.design.formula.effects
    in_place_of_effects = part.spares_reference and term.span[-1] not in solution.columns
    if values.dtype == object or len(levels) < 3 or not (part.reference or in_place_of_effects):
        return None
    reference = values[0 if part.reference else -1]
    if not levels.dated and reference < 0 and (values == 0).any() and not (values % 1).any():
        return EventTerm(term, part, levels, True, len(effects) > 1 or (bool(effects) and part.has_chosen_reference))
    if len(term.parts) > 1 and part.has_chosen_reference and reference < values.max():
        partner = tuple(variable for variable in term.term if variable != part.variable)
        own = [other for other in solution.design.terms if other.term == partner]
        absorbed = in_place_of_effects or (bool(effects) and bool(own) and own[0].start not in solution.columns)
        return EventTerm(term, part, levels, False, absorbed)
    return None


def event_terms(solution: Solution) -> list[EventTerm]:
    """The evident ones come first."""
    found = (_as_event_term(solution, term) for term in solution.design.terms if term.role != "instrument")
    estimated = (one for one in found if one and not set(one.term.span).isdisjoint(solution.columns))
    return sorted(estimated, key=lambda one: not one.evident)


def _weights_by_column(rows: Rows) -> Array:
    return np.asarray(np.abs(rows.matrix.toarray()) @ rows.matrix.dense[0])


def written_path(fit: Estimation, found: EventTerm) -> EventPath:
    solution, periods, reference = fit.solution, found.periods, found.reference
    columns = np.arange(len(periods)) + found.term.start - found.part.reference
    order = [at for at in np.argsort(periods).tolist() if at != reference and columns[at] in solution.columns]
    places = [solution.columns.index(columns[at]) for at in order]
    sizes = fit.sample.raw().fold(_weights_by_column)[columns[order]]
    after = periods[order] >= 0
    name = f"{found.part.variable.name}[{found.levels.names[reference]}]"
    return EventPath(
        periods=periods[order],
        terms=[solution.terms[at] for at in places],
        estimates=solution.coef[places],
        sizes=sizes,
        vcov=fit.variance,
        weights=np.eye(len(solution.terms))[places],
        reference=int(periods[reference]),
        reference_term=":".join(name if part is found.part else part.variable.name for part in found.term.parts),
        first_effect=0,
        drift_periods=float(
            (periods[order] - periods[reference])[after] @ sizes[after] / max(sizes[after].sum(), 1e-300)
        ),
        dates=None if found.relative else dict(zip(periods.tolist(), found.levels.names, strict=True)),
    )
