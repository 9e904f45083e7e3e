"""What a look at text cells in Python can tell, which for a clean column is all there is to know."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import date
from functools import cached_property
from typing import Literal

ALWAYS_MISSING = frozenset(
    ("", ".", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
)
# Among words the others can be categories: North America, or no religion.
MISSING_AMONG_VALUES = ALWAYS_MISSING | {
    *("NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "<NA>", "#NA", "#NV", "NaN", "nan", "NAN", "NaT"),
    *("NULL", "null", "Null", "None", "\\N", ".."),
    *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"),
}
BLANKS = " \t\r\n\0\u00a0\u202f\u200b\ufeff"
NO_BREAK_SPACES = "\u00a0\u202f"
CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|(?:USD|EUR|GBP|CHF|JPY|CNY)\b)"

Kind = Literal["integers", "decimals", "dates", "truth", "words"]

# Up to 15 digits are exact as floats too, and a leading zero can mark an identifier.
_WHOLE = r"-?+(?:0|[1-9][0-9]{0,14}+)"
_PATTERNS: dict[Kind, str] = {
    "integers": _WHOLE,
    "decimals": rf"{_WHOLE}(?:\.[0-9]++)?+(?:[eE][-+]?+[0-9]++)?+",
    "dates": r"[0-9]{4}-[0-9][0-9]-[0-9][0-9]",
    "truth": "true|false|True|False|TRUE|FALSE",
}
_DAY_OR_MONTH = "mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Every number, amount and date starts in one of these ways.
_MAYBE_VALUE = rf"[\W\d_].*\d|\d|{CURRENCY}|(?i:(?:{_DAY_OR_MONTH}).*\d|[-+]?(?:true|false|inf|infinity|nan)$)"


def evident_kind(cells: Sequence[str]) -> Kind | None:
    """What the cells are, if they are written as programs write them, with a point for the decimal mark."""
    values = [cell for cell in cells if cell not in MISSING_AMONG_VALUES]
    text = "\n".join(values) + "\n"
    if text.count("\n") != len(values):
        return None
    for kind, pattern in _PATTERNS.items():
        if re.fullmatch(f"(?:(?:{pattern})\n)++", text):
            return kind if kind != "dates" or _are_dates(values) else None
    words = set(values)
    return "words" if are_tidy_words(words) and not any(map(re.compile(_MAYBE_VALUE).match, words)) else None


def _are_dates(cells: Sequence[str]) -> bool:
    try:
        return all(map(date.fromisoformat, cells))
    except ValueError:
        return False


def are_tidy_words(words: Collection[str]) -> bool:
    """Whether they have no padding, and no second spelling of an accent or a space."""
    text = "\n".join(words)
    is_normal = unicodedata.is_normalized("NFC", text) and not any(space in text for space in NO_BREAK_SPACES)
    return is_normal and all(word == word.strip(BLANKS) for word in words)


class DecimalMarks:
    """What a file shows about its decimal mark. `head` gives the first cells of all its columns."""

    def __init__(self, chosen: str | None, separator: str | None, head: Callable[[], Iterable[str]]) -> None:
        self._chosen = chosen
        self._separator = separator
        self._head = head

    @cached_property
    def proven(self) -> set[str]:
        """The marks that some cell can have only as a decimal mark."""
        return {mark for mark in ".," if self._is_proven(mark)}

    @cached_property
    def plain_point(self) -> bool:
        """Whether 1.234 is beyond doubt a little over one."""
        if self._chosen:
            return self._chosen == "."
        if self._separator == ";":
            return self.proven == {"."}
        return not self._is_proven(",") or self._is_proven(".")

    @cached_property
    def _text(self) -> str:
        return "\n".join(self._head())

    def _is_proven(self, mark: str) -> bool:
        whole = rf"0|\d{{4,}}|\d{{1,3}}([{'.,'.replace(mark, '')} \u00a0]\d{{3}})+"
        proof = rf"(?m)^[-($€£]*(\d+[{mark}](\d\d?|\d{{4,}})|({whole})[{mark}]\d+) ?[)%€]?$"
        return mark in self._text and bool(re.search(proof, self._text))
