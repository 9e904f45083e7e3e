"""A read-only mapping from term to number."""

from collections.abc import Iterator, Mapping, Sequence

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.hypotheses import loose


class UnknownTerm(LeastwiseError, KeyError):
    __str__ = ValueError.__str__


def term_position(name: str, terms: Sequence[str]) -> int:
    """Spelling does not matter: `I(x ** 2)` finds `x^2`."""
    if name in terms:
        return terms.index(name)
    wanted = loose(str(name))
    for position, term in enumerate(terms):
        if loose(term) == wanted:
            return position
    raise UnknownTerm(f"The fit has no term {name!r}. {suggestion(str(name), terms)}")


class ByTerm(Mapping[str, float]):
    __slots__ = ("_values",)

    def __init__(self, terms: Sequence[str], values: Array) -> None:
        self._values: dict[str, float] = dict(zip(terms, values.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            terms = list(self._values)
            name = terms[term_position(name, terms)]
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
