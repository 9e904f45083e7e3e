"""The table that users hold, and its ways out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leastwise.document.formatting import terminal_width
from leastwise.document.parts import Displayed, Part
from leastwise.document.plain import plain
from leastwise.errors import LeastwiseError, suggestion
from leastwise.io.atomic import atomic_file
from leastwise.io.origin import Origin
from leastwise.output.tables import latex, markup, plain_text, spreadsheets
from leastwise.output.tables.content import Content, Figure

FORMAT_OF_SUFFIX = {
    ".txt": "text",
    ".md": "markdown",
    ".html": "html",
    ".htm": "html",
    ".tex": "latex",
    ".docx": "word",
    ".xlsx": "excel",
    ".csv": "csv",
    ".json": "json",
}


@dataclass(frozen=True)
class _OnScreen:
    content: Content

    def text(self, indent: str) -> str:
        return plain_text.render(self.content, terminal_width())

    def html(self) -> str:
        return markup.html_table(self.content)


class Table(Displayed):
    """Fits side by side. It prints as text and displays as HTML in a notebook."""

    def __init__(self, content: Content, inputs: Sequence[Origin]) -> None:
        self._content = content
        self._inputs = inputs

    def to_text(self) -> str:
        """At full width, whatever the terminal's."""
        return plain_text.render(self._content)

    def to_markdown(self) -> str:
        return markup.markdown(self._content)

    def to_html(self) -> str:
        """A `<table>` element that carries its own styles."""
        return markup.html_table(self._content)

    def to_latex(self, label: str | None = None) -> str:
        r"""A `table` environment that needs only `\usepackage{booktabs}`. `label` is the key for `\ref`."""
        return latex.render(self._content, label)

    def to_csv(self) -> str:
        """One number per cell, at full precision."""
        return spreadsheets.csv_text(self._content)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold. Each `values` has one entry per fit."""
        content = self._content
        terms = [{"term": one.term, "label": one.label, "values": one.values} for one in content.estimates]
        statistics = [
            {
                "name": row.name,
                "label": row.label,
                "values": [cell.value if isinstance(cell, Figure) else cell or None for cell in row.cells],
            }
            for row in content.summary
        ]
        columns = {"title": content.title or None, "names": content.names, "formulas": content.formulas}
        return dict(plain(columns | {"terms": terms, "statistics": statistics, "notes": content.note}))

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> Path:
        """Write the table in the format that the suffix names: .txt, .md, .html, .tex, .docx, .xlsx, .csv or .json.

        The file appears whole or not at all, and never replaces the data of a fit.
        """
        if not isinstance(path, str | os.PathLike):
            raise LeastwiseError(f"save takes the path of a file, not {type(path).__name__}.")
        format = format or FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())
        if format is None:
            raise LeastwiseError(f"Cannot tell the format of {str(path)!r}. End it in {', '.join(FORMAT_OF_SUFFIX)}.")
        content = self._file_content(format)
        with atomic_file(path, self._inputs) as file:
            file.write(content)
        return Path(path).expanduser()

    def _file_content(self, format: str) -> bytes:
        if format == "word":
            from leastwise.output.tables.word import document

            return document(self._content)
        if format == "excel":
            return spreadsheets.workbook(self._content)
        if format == "json":
            import json

            return (json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n").encode()
        if format == "html":
            return markup.html_page(self._content).encode()
        if format == "csv":
            # Without the byte-order mark, Excel reads R² as RÂ².
            return self.to_csv().encode("utf-8-sig")
        writers = {"text": self.to_text, "markdown": self.to_markdown, "latex": self.to_latex}
        if format not in writers:
            known = dict.fromkeys(FORMAT_OF_SUFFIX.values())
            raise LeastwiseError(f"There is no table format {format!r}. {suggestion(str(format), known)}")
        return (writers[format]() + "\n").encode()

    def _parts(self) -> list[Part]:
        return [_OnScreen(self._content)]
