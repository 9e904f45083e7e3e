"""The numbers in the body of a table: each fit's coefficients, or its average slopes."""

from collections.abc import Sequence
from typing import NamedTuple

from leastwise.margins.slopes import average_slopes
from leastwise.model.fit import Fit
from leastwise.model.results import TIDY_COLUMNS
from leastwise.output.naming import SharedTerm, shared, shared_terms, shown_slope


class Numbers(NamedTuple):
    """`values` has, for each fit and by its own names of the `terms`, the columns of `tidy()`."""

    terms: list[SharedTerm]
    values: list[dict[str, Sequence[float]]]
    are_slopes: bool

    @classmethod
    def of_coefficients(cls, fits: Sequence[Fit]) -> "Numbers":
        columns = ((fit.coef, fit.se, fit.t, fit.p, fit.ci_low, fit.ci_high) for fit in fits)
        return cls(
            shared_terms(fits), [{term: [one[term] for one in own] for term in own[0]} for own in columns], False
        )

    @classmethod
    def of_slopes(cls, fits: Sequence[Fit]) -> "Numbers":
        columns = list(map(average_slopes, fits))
        values: list[dict[str, Sequence[float]]] = [
            {slope.name: (one.estimate, one.se, one.t, one.p, one.low, one.high) for slope, one in own.items()}
            for own in columns
        ]
        return cls(shared(map(shown_slope, own) for own in columns), values, True)

    def of(self, term: SharedTerm, column: int) -> dict[str, float] | None:
        if column not in term.own:
            return None
        return dict(zip(TIDY_COLUMNS, self.values[column][term.own[column]], strict=True))
