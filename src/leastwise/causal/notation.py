"""Reading and writing a graph as text: plain arrows, or dagitty's notation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from leastwise.errors import LeastwiseError, suggestion

MAX_CHARACTERS = 500_000
MAX_VARIABLES = 500
MAX_ARROWS = 5_000
MAX_NESTING = 20

_BARE_NAME = r"[\w.]+"
_CONTROL = r"\x00-\x1f\x7f-\x9f\ud800-\udfff"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*)
    |(?P<arrow><->|->|<-)
    |(?P<name>{_BARE_NAME})
    |(?P<quoted>"(?:[^"\\\n]|\\.)*+"|'[^'\n]*'|`[^`\n]*`)
    |(?P<symbol>[{{}}\[\];,=-])
    |(?P<stray>.)""",
    re.VERBOSE,
)
_MARKS = {
    **dict.fromkeys(["exposure", "source", "e"], "exposure"),
    **dict.fromkeys(["outcome", "target", "o"], "outcome"),
    **dict.fromkeys(["latent", "unobserved", "l", "u"], "latent"),
    **dict.fromkeys(["adjusted", "a"], "adjusted"),
}


@dataclass
class Statements:
    """What a text declares. `variables` maps each name, in order of appearance, to its marks."""

    variables: dict[str, set[str]] = field(default_factory=dict)
    arrows: set[tuple[str, str]] = field(default_factory=set)
    two_way: set[tuple[str, str]] = field(default_factory=set)


def parse(text: str) -> Statements:
    if not isinstance(text, str):
        raise LeastwiseError(f'A graph is text such as "Z -> X; X -> Y", not {type(text).__name__}.')
    if len(text) > MAX_CHARACTERS:
        raise LeastwiseError(f"The graph's text is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    return _GraphParser(text).graph()


def spell(name: str) -> str:
    """A name as the parser reads it back."""
    return name if re.fullmatch(_BARE_NAME, name) else '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'


class _Token(NamedTuple):
    kind: str  # "name", "arrow", "stray", "end", or the symbol itself
    text: str
    start: int
    starts_line: bool


def _tokens(text: str) -> Iterator[_Token]:
    starts_line = False
    for match in _TOKEN.finditer(text):
        kind, word = str(match.lastgroup), match.group()
        if kind == "space":
            starts_line |= "\n" in word or "\r" in word
            continue
        if kind == "quoted":
            kind, word = "name", re.sub(r'\\(["\\])', r"\1", word[1:-1]) if word[0] == '"' else word[1:-1]
        yield _Token(word if kind == "symbol" else kind, word, match.start(), starts_line)
        if kind == "stray":
            break  # Parsing ends here, and reading on would rescan the line for each unclosed quote.
        starts_line = False
    yield _Token("end", "", len(text.rstrip()), True)


class _GraphParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_tokens(text))
        self.position = 0
        self.found = Statements()
        self.arrows_written = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self, kind: str) -> _Token | None:
        if self.next.kind != kind:
            return None
        self.position += 1
        return self.tokens[self.position - 1]

    def expect(self, kind: str, wanted: str) -> _Token:
        if token := self.take(kind):
            return token
        if self.next.kind == "stray" and self.next.text in "\"'`":
            raise self.error("This quote is never closed. Close it on the same line.", self.next)
        raise self.error(f"Expected {wanted}.", self.next)

    def error(self, problem: str, token: _Token) -> LeastwiseError:
        before = self.text[: token.start].rpartition("\n")[2][-60:]
        after = self.text[token.start : token.start + 40].partition("\n")[0]
        excerpt = "".join(letter if letter.isprintable() else " " for letter in before + after)
        line = self.text.count("\n", 0, token.start) + 1
        return LeastwiseError(f"Cannot read line {line} of the graph. {problem}\n  {excerpt}\n  {' ' * len(before)}^")

    def graph(self) -> Statements:
        if self.header():
            self.group(depth=0)
            self.take(";")
            self.expect("end", "nothing after the graph's closing brace")
        else:
            self.plain_statements()
        if not self.found.variables:
            raise LeastwiseError('The graph is empty. Write its arrows as in "Z -> X; X -> Y".')
        return self.found

    def header(self) -> bool:
        """Consume `dag {` or `dag title {`, if the text starts so."""
        kinds, first = [token.kind for token in self.tokens[:3]], self.next
        if kinds[:2] != ["name", "{"] and kinds != ["name", "name", "{"]:
            return False
        if first.text.lower() in ("pdag", "mag", "pag", "graph"):
            raise self.error("Only a dag can be used: give every edge a direction and write dag { ... }.", first)
        if first.text.lower() not in ("dag", "digraph"):
            return False
        self.position = kinds.index("{") + 1
        return True

    def plain_statements(self) -> None:
        while self.next.kind != "end":
            if self.take(";"):
                continue
            self.statement(depth=0)
            # dagitty would read `net sales -> y` as two statements, which nobody means outside braces.
            if not self.next.starts_line:
                self.expect(";", 'an arrow (->, <- or <->), ";" or a new line. Quote a name that has spaces or signs')

    def group(self, depth: int) -> set[str]:
        """The variables named up to the closing brace."""
        opening = self.tokens[self.position - 1]
        if depth > MAX_NESTING:
            raise self.error(f"Braces nest more than {MAX_NESTING} deep. Write the arrows out.", opening)
        names: set[str] = set()
        while not self.take("}"):
            if self.next.kind == "end":
                raise self.error("This brace is never closed. Add a }.", opening)
            if not (self.take(";") or self.take(",")):
                names |= self.statement(depth)
        return names

    def statement(self, depth: int) -> set[str]:
        if self.next.kind == "name" and self.tokens[self.position + 1].kind == "=":
            self.drawing_option()
            return set()
        left = self.operand(depth)
        if self.next.kind != "arrow":
            marks = self.attributes()
            for name in left:
                self.found.variables[name] |= marks
            return left
        names = set(left)
        while arrow := self.take("arrow"):
            right = self.operand(depth)
            self.connect(left, arrow, right)
            names |= right
            left = right
        bracket = self.next
        if self.attributes():
            raise self.error("This would mark the arrow. Mark a variable by itself, as in U [latent].", bracket)
        return names

    def drawing_option(self) -> None:
        key = self.expect("name", "a name")
        if key.text not in ("bb", "rankdir", "layout", "label"):
            raise self.error("Join variables with an arrow (->, <- or <->), not with =.", self.next)
        self.take("=")
        self.expect("name", "a value in quotes")

    def operand(self, depth: int) -> set[str]:
        if self.take("{"):
            return self.group(depth + 1)
        token = self.expect("name", "a variable's name, or a group such as {A B}. Arrows are ->, <- and <->")
        if not token.text.strip() or re.search(f"[{_CONTROL}]|<->", token.text):
            raise self.error("A name cannot be blank or hold <-> or control characters. Rename it.", token)
        self.found.variables.setdefault(token.text, set())
        if len(self.found.variables) > MAX_VARIABLES:
            raise self.error(f"The limit is {MAX_VARIABLES} variables. Merge those that play the same part.", token)
        return {token.text}

    def connect(self, left: set[str], arrow: _Token, right: set[str]) -> None:
        self.arrows_written += len(left) * len(right)
        if self.arrows_written > MAX_ARROWS:
            raise self.error(f"The limit is {MAX_ARROWS:,} arrows. Merge variables that play the same part.", arrow)
        if not left or not right:
            raise self.error("One end of this arrow is an empty group. Name a variable in it.", arrow)
        if arrow.text != "<->":
            self.found.arrows.update(product(left, right) if arrow.text == "->" else product(right, left))
        elif left & right:
            raise self.error("<-> joins a variable to itself. Put different variables at its ends.", arrow)
        else:
            self.found.two_way.update((min(pair), max(pair)) for pair in product(left, right))

    def attributes(self) -> set[str]:
        """The marks in square brackets. Settings with a value, such as pos, only affect a drawing."""
        marks: set[str] = set()
        if not self.take("["):
            return marks
        while not self.take("]"):
            key = self.expect("name", "an attribute such as latent, or ]")
            if key.text in ("selected", "s"):
                raise self.error("Selection is not supported. Remove the mark and list it as a control.", key)
            if self.take("="):
                if key.text in _MARKS:
                    raise self.error(f"Write [{key.text}] without a value.", key)
                self.take("-")
                self.expect("name", "the attribute's value")
            elif key.text in _MARKS:
                marks.add(_MARKS[key.text])
            else:
                # Ignoring a misspelt [latent] would recommend a control that cannot be measured.
                raise self.error(f"Unknown mark. {suggestion(key.text, sorted(set(_MARKS.values())))}", key)
            if not self.take(","):
                self.take(";")
        return marks
