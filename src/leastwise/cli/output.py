"""Results on standard output or in a file, as text, JSON or CSV."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from leastwise.cli.request import Request
from leastwise.document.formatting import paragraph, printable
from leastwise.errors import LeastwiseError

if TYPE_CHECKING:
    import polars as pl

    from leastwise.output.tables import Table

PAPER_FORMATS = ("markdown", "html", "latex", "word", "excel")
FORMAT_OF_SUFFIX = {".txt": "text", ".json": "json", ".csv": "csv", ".parquet": "parquet"}


class PipeClosed(Exception):
    """The reader of standard output has gone, as `head` does."""


@dataclass(frozen=True)
class Sections:
    """A result and its named additions. In JSON they are further keys, and in text they follow under headings."""

    main: Any
    additions: Mapping[str, tuple[str, Any]] = field(default_factory=dict)

    def __str__(self) -> str:
        rest = (
            f"{paragraph(heading)}\n\n{part}" if heading else str(part) for heading, part in self.additions.values()
        )
        return "\n\n".join([str(self.main), *rest])

    def to_dict(self) -> dict[str, Any]:
        return {**record(self.main), **{key: record(part) for key, (_, part) in self.additions.items()}}


@dataclass(frozen=True)
class Worded:
    """A result whose text is made here."""

    text: str
    content: Any

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> Any:
        return record(self.content)


def record(result: Any) -> Any:
    from leastwise.document.plain import plain

    return plain(result.to_dict() if hasattr(result, "to_dict") else result)


def json_text(result: Any, indent: int | None = 2) -> str:
    import json

    return json.dumps(record(result), indent=indent, allow_nan=False, default=str)


class Destination:
    """Where a command's result goes, and in which format. Make it before the work, to refuse a bad choice early."""

    def __init__(self, request: Request, suffixes: Mapping[str, str] = FORMAT_OF_SUFFIX) -> None:
        self._request = request
        self.path: str | None = request.get("output")
        offered = _offered_formats()
        # Whatever can be CSV is a table, and so can be Parquet.
        known = {suffix: name for suffix, name in suffixes.items() if name.replace("parquet", "csv") in offered}
        implied = known.get(Path(self.path).suffix.lower()) if self.path is not None else offered[0]
        self.format: str = request.get("format", implied)
        if self.format is None:
            raise LeastwiseError(
                f"Cannot tell the format of {self.path!r}. End it in one of {', '.join(known)}, or give --format."
            )
        if self.path is not None and implied not in (None, "text", self.format):
            raise LeastwiseError(f"{self.path!r} is not a name for --format {self.format}. Change one of them.")
        if self.path is None and self.format in ("word", "excel"):
            raise LeastwiseError(f"--format {self.format} cannot be printed. Name a file with --output.")

    def show(self, result: Any, frame: "pl.DataFrame | None" = None) -> None:
        """`result` has `str` and `to_dict`. `frame` is its form as a table."""
        if self.format in ("text", "json"):
            self.write([str(result) if self.format == "text" else json_text(result), "\n"])
        else:
            assert frame is not None
            self.show_batches([frame])

    def show_table(self, table: "Table") -> None:
        if self.path is None:
            self.write([getattr(table, f"to_{self.format}")().rstrip("\n"), "\n"])
        else:
            table.save(self.path, self.format)

    def show_batches(self, batches: Iterable["pl.DataFrame"]) -> None:
        from leastwise.cli.frames import csv_pieces, json_pieces
        from leastwise.io.writing import write_batches

        if self.format == "parquet" and self.path:
            write_batches(batches, self.path, self._request.inputs)
        else:
            self.write(json_pieces(batches) if self.format == "json" else csv_pieces(batches))

    def write(self, pieces: Iterable[str]) -> None:
        if self.path is None:
            return print_pieces(pieces, for_reading=self.format == "text")
        from leastwise.io.atomic import atomic_file

        with atomic_file(self.path, self._request.inputs) as file:
            file.writelines(piece.encode(errors="replace") for piece in pieces)


def _offered_formats() -> list[str]:
    parameters = click.get_current_context().command.params
    return next(list(one.type.choices) for one in parameters if one.name == "format")  # type: ignore[attr-defined]


def print_pieces(pieces: Iterable[str], for_reading: bool = True) -> None:
    """Text for reading takes the terminal's encoding. Formats for programs are always UTF-8."""
    if sys.stdout is None:
        raise LeastwiseError("Standard output is closed. Give --output.")
    binary = None if for_reading or sys.stdout.isatty() else getattr(sys.stdout, "buffer", None)
    for piece in pieces:
        try:
            if binary:
                binary.write(piece.encode(errors="replace"))
            else:
                sys.stdout.write(_for_terminal(piece))
            sys.stdout.flush()
        except OSError as error:
            # The interpreter would otherwise fail to flush the rest at exit, and say so.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise PipeClosed from None
            raise LeastwiseError(f"Cannot write to standard output: {error.strerror}.") from None


def _for_terminal(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
