"""The one exception that users can cause, and phrases that its messages share."""

import unicodedata
from collections.abc import Collection, Iterable


class LeastwiseError(ValueError):
    """Bad input. The message names the cause and the way out.

    Example:
        >>> try:
        ...     lw.ols("wage ~ educaton", lw.example("wages"))
        ... except lw.LeastwiseError as error:
        ...     print(error)
        The data has no column 'educaton'. Did you mean 'education'?
    """


class DataChanged(LeastwiseError):
    """A later pass did not find the data that was fitted."""

    def __str__(self) -> str:
        return "The data has changed since the model was fitted. Fit it again, or fit a copy."


class DataLeftBehind(LeastwiseError):
    def __str__(self) -> str:
        return "This needs the data, which a saved or pickled fit leaves behind. Fit the model again."


class LeastwiseWarning(UserWarning):
    """Something that the caller should know about a result that is still valid."""


def suggestion(name: str, known: Iterable[str], most: int = 12) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    from difflib import get_close_matches

    known = list(known)
    folded = {other[:200].casefold().replace(" ", ""): other for other in known}
    if close := get_close_matches(name[:200].casefold().replace(" ", ""), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {listing(known, most)}." if known else "There are none."


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def matching(name: str, known: Collection[str]) -> str | None:
    """The known name that is `name`, or else the only one that differs from it in letter case alone."""
    if name in known:
        return name
    alike = [other for other in known if _folded(other) == _folded(name)]
    return alike[0] if len(alike) == 1 else None


def in_prose(phrases: list[str], word: str = "and") -> str:
    """As in 'a, b and c'."""
    return f"{', '.join(phrases[:-1])} {word} {phrases[-1]}" if len(phrases) > 1 else "".join(phrases)


def listing(values: Iterable[object], most: int = 5, *, prose: bool = False) -> str:
    """The first few values and a count of the rest: quoted, or as they are for `prose`."""
    values = list(values)
    shown = [text if len(text) <= 200 else f"{text[:200]}..." for text in map(str if prose else repr, values[:most])]
    if len(values) > most:
        return in_prose([*shown, f"{len(values) - most:,} more"])
    return in_prose(shown) if prose else ", ".join(shown)


def counted(count: int, noun: str) -> str:
    """As in '1 row' and '1,200 rows'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
