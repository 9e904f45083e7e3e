"""Single cells: their padding, the marks of a missing value, and the ways to read one."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

ALWAYS_MISSING = frozenset(
    ("", ".", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
) | {"#NA", "#NV", "<NA>", "NaN", "NaT", "\\N"}
# Among words these may be missing or a category: North America, a null allele, not applicable.
MAYBE_MISSING = frozenset(("NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "nan", "NAN", "NULL", "null", "Null", ".."))
MISSING_AMONG_VALUES = ALWAYS_MISSING | MAYBE_MISSING | {"None", *(f".{chr(letter)}" for letter in range(97, 123))}
BLANKS = " \t\r\n\0\u00a0\u202f\u200b\ufeff"

_NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")
_PADDING = re.compile("[ \t\r\n\0]\x1f|\x1f[ \t\r\n\0]")


def tidy(cells: list[str]) -> list[str]:
    """Without padding, and with one spelling of each accent and space. The same list, if nothing changes.

    macOS stores an accent apart from its letter, and a no-break space prints like any other.
    """
    text = "\x1f".join(cells)
    if text.isascii() and not (any(blank in text for blank in BLANKS[:5]) and _PADDING.search(f"\x1f{text}\x1f")):
        return cells
    tidied = [unicodedata.normalize("NFC", cell.strip(BLANKS).translate(_NO_BREAK_SPACES)) for cell in cells]
    return cells if tidied == cells else tidied


class Reading(ABC):
    """One convention for the cells of a column. `kind` says in words what they hold."""

    kind: ClassVar[str]

    @abstractmethod
    def value(self, cell: str) -> Any:
        """The value of a tidy cell, or None if it does not follow the convention."""

    def values(self, cells: Iterable[str]) -> Iterator[Any]:
        return map(self.value, cells)
