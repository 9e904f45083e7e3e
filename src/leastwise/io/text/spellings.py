"""Labels that would become levels by accident: a mark of missing, or a second spelling of a word."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from leastwise.errors import listing
from leastwise.io.options import spelled
from leastwise.io.text.cells import MAYBE_MISSING

FEW_LABELS = 12
# Beyond this many, labels are identifiers.
MOST_WORDS = 100

_UNSEEN = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\u2060\ufeff]")
_JOINER = re.compile(r"(?<=[^\W\d_])[-_\u2010-\u2014](?=[^\W\d_])")


class Doubt(NamedTuple):
    """A `serious` doubt stops a fit, and another becomes a note."""

    message: str
    serious: bool


def _word(label: str) -> str:
    if not label.isascii():
        # UTF-8 that was once read as Windows-1252 gives ZÃ¼rich beside Zürich.
        with suppress(UnicodeError):
            label = label.encode("cp1252").decode()
        # Full-width letters become plain ones, and accents and invisible marks go.
        label = _UNSEEN.sub("", unicodedata.normalize("NFKD", label)).replace("\u2019", "'")
    word = label.casefold().strip("'\"").rstrip(".,;:")
    return word if word.isalnum() else " ".join(_JOINER.sub(" ", word).split())


def twins(labels: Iterable[str], literal: Collection[str]) -> list[list[str]]:
    """The groups of labels that differ only in letter case, accents, spacing, hyphens or a last full stop."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        if label not in literal:
            groups.setdefault(_word(label), []).append(label)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def doubts(name: str, labels: Collection[str], literal: Collection[str], named: Collection[str]) -> Iterator[Doubt]:
    """`literal` labels are meant as they stand. `named` ones stand in the call, so the user knows of them."""
    for mark in sorted({*MAYBE_MISSING, "None"}.intersection(labels).difference(literal, named)):
        is_code = mark == "NA" and all(re.fullmatch("[A-Z][A-Z0-9]", label) for label in labels)
        if mark == "None" or is_code:
            yield Doubt(
                f"{mark!r} in {name} is taken as a label. If it means missing, use " + spelled("missing", mark) + ".",
                False,
            )
        else:
            yield Doubt(
                f"Column {name!r} holds {mark!r} among its labels. If it means missing, use "
                + spelled("missing", mark)
                + "; if it is a label, use "
                + spelled("literal", mark)
                + ".",
                True,
            )
    few = len(labels) <= FEW_LABELS
    if groups := [group for group in twins(labels, literal) if _are_words(group, few)]:
        others = f", and {len(groups) - 1:,} more like them" if len(groups) > 1 else ""
        yield Doubt(
            f"Column {name!r} holds {listing(groups[0])}{others}. If those are one label, use "
            + spelled("spellings", "merge")
            + "; if not, use "
            + spelled("literal", *groups[0][1:])
            + ".",
            len(labels) <= MOST_WORDS,
        )


def _are_words(spellings: list[str], few: bool) -> bool:
    """Identifiers mix letters with digits, or among many labels are short or have capitals anywhere."""
    parts = [part for label in spellings for part in re.findall(r"[^\W_]+", label)]
    if not all(re.fullmatch(r"\D+|\d+|\D{4,}\d+", part) for part in parts):
        return False
    plain = all(part.isupper() or part[1:] == part[1:].lower() for part in parts)
    return few or (plain and max(map(len, parts), default=0) >= 3)
