"""Numbers and truth values, as programs and people write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from leastwise.io.text.cells import Reading

CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|(?:USD|EUR|GBP|CHF|JPY|CNY)\b)"

# Longer runs of digits are identifiers, which no integer type holds.
_WHOLE = re.compile(r"[-+]?[0-9]{1,38}")
_PLAIN = re.compile(r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf(?:inity)?)", re.IGNORECASE)
_UNMISTAKABLE = re.compile(r"[0-9]++\.[0-9]++e[-+]?[0-9]++|inf(?:inity)?", re.IGNORECASE)
_AMOUNT = re.compile(
    rf"(?P<sign>[-+(]?)(?:(?P<before>{CURRENCY}) ?(?P<inner>[-(]?))?"
    r"(?P<digits>(?:[0-9.,']| (?=[0-9]))++(?:[eE][-+]?[0-9]++)?|(?i:inf(?:inity)?))(?P<closed>\))?"
    rf"(?: ?(?P<after>{CURRENCY}|%)| (?P<measure>[^\d\s.,()][^\s)]{{0,11}}))?(?P<end>[-)]?)"
)
_PLAINER = str.maketrans(
    {chr(ord(mark) + 0xFEE0): mark for mark in "0123456789.,+-"}
    | {"\u2212": "-", "\u2013": "-", "\u2019": "'", "\u2009": " "}
)
_SHAPE = str.maketrans("12345678", "9" * 8)


def _digits(point: str, other: str) -> re.Pattern[str]:
    # The last alternative is the Indian grouping, 12,34,567.
    groups = rf"[1-9]\d{{0,2}}(?:(?:[{other}]\d{{3}})+|(?:[ ']\d{{3}})+)|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return re.compile(rf"(?=[{point}]?\d)(?:\d*+|{groups})(?:[{point}]\d*+)?(?:[eE][-+]?\d+)?")


_DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}
_BARE = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


@dataclass(frozen=True)
class Truth(Reading):
    kind = "truth values"

    def value(self, cell: str) -> bool | None:
        return {"true": True, "false": False}.get(cell.lower())


@dataclass(frozen=True)
class Plain(Reading):
    """Numbers as programs write them: whole ones only, unless a point is known to be the decimal mark."""

    kind = "numbers"
    decimals: bool = True

    def value(self, cell: str) -> float | None:
        if _WHOLE.fullmatch(cell):
            return int(cell)
        return float(cell) if self.decimals and _PLAIN.fullmatch(cell) else None


@dataclass(frozen=True)
class Formatted(Reading):
    """Numbers as people write them: with thousands marks, a currency, percent sign or unit, or an accountant's minus.

    With a `unit`, cells carry that one or none. With None, any.
    """

    kind = "numbers"
    decimal: str
    unit: str | None = None

    def value(self, cell: str) -> float | None:
        if not (amount := _amount(cell)):
            return None
        sign, before, inner, digits, closed, after, measure, end = amount.groups("")
        marks, unit = sign + inner + closed + end, before + after + measure
        if marks not in ("", "+", "-", "()") or (before and unit != before):
            return None
        if _DIGITS[self.decimal].fullmatch(digits):
            digits = digits.translate(_BARE[self.decimal])
        elif not _UNMISTAKABLE.fullmatch(digits):
            return None
        number = int(digits) if len(digits) < 39 and digits.isdecimal() else float(digits)
        # Beside 12%, a bare 0.12 could be on either scale.
        if self.unit not in (None, unit) and (unit or (self.unit == "%" and number)):
            return None
        return -number if marks in ("-", "()") else number


def _amount(cell: str) -> re.Match[str] | None:
    return _AMOUNT.fullmatch(cell if cell.isascii() else cell.translate(_PLAINER))


def unit_of(cell: str) -> str:
    amount = _amount(cell)
    return (amount["before"] or amount["after"] or amount["measure"] or "") if amount else ""


def is_symbol(unit: str) -> bool:
    return unit == "%" or bool(re.fullmatch(CURRENCY, unit))


def one_of_each_shape(cells: list[str]) -> list[str]:
    """How a number is written does not depend on its digits, bar leading zeros, so a few cells can stand for all."""
    text = "\x1f".join(cells).translate(_SHAPE)
    for _ in range(3):
        text = text.replace("90", "99")
    shapes = text.split("\x1f")
    return list(dict(zip(shapes, cells, strict=True)).values()) if len(shapes) == len(cells) else cells


def could_be_choices(cells: Iterable[str]) -> bool:
    """Whether each cell could answer 'select all that apply', as 1,3 could."""
    for cell in cells:
        if not re.fullmatch(r"(?:[1-9]|1[0-9])(?:,(?:[1-9]|1[0-9]))*", cell):
            return False
        if any(int(a) >= int(b) for a, b in pairwise(cell.split(","))):
            return False
    return True


def proven_marks(columns: Iterable[Iterable[str]]) -> frozenset[str]:
    """The marks that some cell of these columns can have only as a decimal mark."""
    text = "\n".join("\n".join(cells) for cells in columns if not could_be_choices(filter(None, cells)))
    proven = set()
    for mark, other in (".,", ",."):
        whole = rf"0|\d{{4,}}|\d{{1,3}}([{other} \u00a0]\d{{3}})+"
        proof = rf"(?m)^[-($€£]*(\d+[{mark}](\d\d?|\d{{4,}})|({whole})[{mark}]\d+) ?[)%€]?$"
        if mark in text and re.search(proof, text):
            proven.add(mark)
    return frozenset(proven)
