"""Cut a formula into tokens, and point at the one that is wrong."""

import re
from typing import NamedTuple

from leastwise.errors import LeastwiseError

MAX_LENGTH = 200_000

# Letters of any script, with their combining marks, but no punctuation that people paste by mistake.
_LETTER = r"(?:\w|[^\x00-\xbf\s×÷\u2000-\u2bff\uff00-\uff65])"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!{_LETTER}))
      | (?P<name>{_LETTER}(?:{_LETTER}|\.)*)
      | `(?P<quoted>[^`]+)`
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<symbol>\*\*|[<>=!]=|[-+*/^:~|&()\[\],=<>.!])
    )""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    at: int


def pointing(source: str, at: int, problem: str) -> LeastwiseError:
    """An error that shows the text around a position, with a caret under it."""
    start = max(0, at - 50)
    shown = "".join(char if char.isprintable() else " " for char in source[start : at + 30])
    return LeastwiseError(f"{problem}\n    {shown}\n    {' ' * (at - start)}^")


class Tokens:
    """A cursor over the tokens of one formula."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise LeastwiseError(f"The formula is longer than {MAX_LENGTH:,} characters. Use '.' for all columns.")
        self.source = source
        self._tokens: list[Token] = []
        self._index = 0
        at, end = 0, len(source.rstrip())
        while at < end:
            match = _TOKEN.match(source, at)
            if match is None:
                at = len(source) - len(source[at:].lstrip())
                hint = "This quote is never closed." if source[at] in "`'\"" else f"Unexpected {source[at]!r}."
                raise pointing(source, at, f"{hint} Put a column name with spaces or symbols in `back-ticks`.")
            kind = str(match.lastgroup)
            self._tokens.append(Token(kind, match[kind], match.start(kind)))
            at = match.end()
        self._tokens.append(Token("end", "", end))

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)]

    def next(self) -> Token:
        token = self.peek()
        self._index += 1
        return token

    def sees(self, *symbols: str, ahead: int = 0) -> bool:
        token = self.peek(ahead)
        return token.kind == "symbol" and token.text in symbols

    def accept(self, *symbols: str) -> str | None:
        return self.next().text if self.sees(*symbols) else None

    def expect(self, symbol: str, hint: str = "") -> None:
        if not self.accept(symbol):
            raise self.error(f"Expected {symbol!r} here in the formula. {hint}".strip())

    def part_has(self, symbol: str) -> bool:
        """Whether the symbol comes before the next '|'."""
        symbols = (token.text for token in self._tokens[self._index :] if token.kind == "symbol")
        return next((text for text in symbols if text in (symbol, "|")), None) == symbol

    def error(self, problem: str, token: Token | None = None) -> LeastwiseError:
        return pointing(self.source, (token or self.peek()).at, problem)
