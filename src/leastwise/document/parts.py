"""The document model. A result lists its parts, and each part can show itself as text and as HTML."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Protocol, TypeAlias

from leastwise.document.formatting import paragraph, printable, text_table
from leastwise.hints import for_reader

_INDENT = "  "


class Element(Protocol):
    def text(self, indent: str) -> str: ...

    def html(self) -> str: ...


# Plain text is a paragraph.
Part: TypeAlias = str | Element


def _text(part: Part, indent: str = "") -> str:
    return paragraph(part, indent, hanging="") if isinstance(part, str) else part.text(indent)


def _html(part: Part) -> str:
    return f'<p style="margin:.3em 0">{escape(part)}</p>' if isinstance(part, str) else part.html()


def as_text(parts: Sequence[Part]) -> str:
    """For the terminal, and wrapped to it."""
    return "\n\n".join(map(_text, parts))


def as_html(parts: Sequence[Part]) -> str:
    """For a notebook. The classes keep it from reading dollar signs in names as mathematics."""
    return f'<div class="leastwise tex2jax_ignore mathjax_ignore">{"".join(map(_html, parts))}</div>'


@dataclass(frozen=True)
class Line:
    """A sentence that is never wrapped, so that a program can quote it."""

    sentence: str

    def text(self, indent: str) -> str:
        return indent + printable(for_reader(self.sentence))

    def html(self) -> str:
        return _html(self.sentence)


@dataclass(frozen=True)
class Lines:
    """Short paragraphs with no space between them."""

    lines: Sequence[str]

    def text(self, indent: str) -> str:
        return "\n".join(paragraph(line, indent) for line in self.lines)

    def html(self) -> str:
        return "".join(map(_html, self.lines))


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]

    def text(self, indent: str) -> str:
        return Lines(["- " + item for item in self.items]).text(indent)

    def html(self) -> str:
        return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in self.items)}</ul>"


@dataclass(frozen=True)
class Verbatim:
    """Code to paste, or text that is already laid out. Inside a section it is indented one step more."""

    content: str

    def text(self, indent: str) -> str:
        return "\n".join(2 * indent + printable(line) for line in self.content.split("\n"))

    def html(self) -> str:
        return f"<pre>{escape(self.content)}</pre>"


@dataclass(frozen=True)
class Grid:
    """A table whose first `left` columns are aligned left."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1

    def text(self, indent: str) -> str:
        return text_table(self.header, self.rows, self.left)

    def html(self) -> str:
        body = "".join(self._row("td", row) for row in self.rows)
        return f"<table><thead>{self._row('th', self.header)}</thead><tbody>{body}</tbody></table>"

    def _row(self, tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"left" if column < self.left else "right"}">{escape(cell)}</{tag}>'
            for column, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"


@dataclass(frozen=True)
class Details:
    """Lines that a notebook folds away, and that text leaves out unless they are `shown`."""

    title: str
    lines: Sequence[str]
    shown: bool

    def text(self, indent: str) -> str:
        return Lines(self.lines).text(indent + _INDENT) if self.shown else ""

    def html(self) -> str:
        return f"<details><summary>{escape(self.title)}</summary>{Lines(self.lines).html()}</details>"


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]

    def text(self, indent: str) -> str:
        inner = (_text(part, indent + _INDENT) for part in self.parts)
        return "\n".join([paragraph(self.title, indent), *filter(None, inner)])

    def html(self) -> str:
        return f"<h4>{escape(self.title)}</h4>{''.join(map(_html, self.parts))}"


class Displayed(ABC):
    """A result that prints in a terminal and displays in a notebook."""

    @abstractmethod
    def _parts(self) -> Sequence[Part]: ...

    def __str__(self) -> str:
        return as_text(self._parts())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self._parts())
