"""Stata, SPSS and SAS files, with their variable and value labels."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyreadstat

from leastwise.data.files.layout import HEAD_ROWS
from leastwise.data.files.location import File, reading
from leastwise.data.files.options import Options, spelled
from leastwise.data.files.parsed import Choice, Chunks, ParsedSource, Table
from leastwise.data.files.readings import Reading, trimmed
from leastwise.errors import LeastwiseError, listing

READERS = {"stata": "read_dta", "spss": "read_sav", "por": "read_por", "sas": "read_sas7bdat", "xport": "read_xport"}
# Cells arrive as Python objects. Most formats are read from their start for each chunk, so chunks are few and large.
CHUNK_CELLS = 2**22

Labels = dict[float | str, str]


class Labelled(Table):
    def __init__(self, file: File, format: str, options: Options) -> None:
        self.file = file
        self._format = format
        self._settings: dict[str, Any] = {"encoding": options.encoding} if options.encoding and format != "por" else {}
        stored = self._read(metadataonly=True)[1]
        if format == "stata":
            self._settings |= _stata_dates(stored.original_variable_types.values())
        self.head, metadata = self._read(row_limit=HEAD_ROWS)
        self.columns = self.head.columns
        if format == "xport":
            _check_whole_records(file, sum(metadata.variable_storage_width.values()))
        self._rows: int | None = stored.number_rows if (stored.number_rows or 0) > 0 else None
        self.variable_labels = {name: label for name, label in metadata.column_names_to_labels.items() if label}
        sets = metadata.value_labels or self._catalog()
        self.value_labels: dict[str, Labels] = {
            name: sets[labels] for name, labels in metadata.variable_to_label.items() if labels in sets
        }

    def row_estimate(self) -> int | None:
        return self._rows

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, float]]:
        done, step = 0, max(CHUNK_CELLS // len(columns), 1)
        if self.head.is_empty():
            yield self.head, 1.0
            return
        while self._rows is None or done < self._rows:
            frame, _ = self._read(usecols=columns, row_offset=done, row_limit=step)
            done += frame.height
            if frame.height:
                yield frame, done / (self._rows or done)
            if frame.height < step:
                break
        if done < (self._rows or 0):
            raise EOFError

    def _read(self, **arguments: Any) -> tuple[pl.DataFrame, Any]:
        source = self.file.whole()
        arguments |= self._settings
        with reading(self.file.name, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError):
            frame, metadata = getattr(pyreadstat, READERS[self._format])(
                source if isinstance(source, str) else io.BytesIO(source), output_format="polars", **arguments
            )
        # pyreadstat widens Stata's floats, which hides their rounding from missing codes and the test for collinearity.
        kinds = metadata.readstat_variable_types
        narrow = (c.cast(pl.Float32) if c.dtype == pl.Float64 and kinds[c.name] == "float" else c for c in frame)
        return pl.DataFrame(list(narrow)), metadata

    def _catalog(self) -> dict[str, Labels]:
        """SAS keeps value labels in a second file."""
        for path in (self.file.path.with_suffix(".sas7bcat"), self.file.path.with_name("formats.sas7bcat")):
            if self._format == "sas" and path.is_file():
                with reading(str(path), pyreadstat.ReadstatError):
                    catalog: Any = pyreadstat.read_sas7bcat(str(path), output_format="dict")[1]
                return dict(catalog.value_labels)
        return {}


def _stata_dates(formats: Collection[str | None]) -> dict[str, list[str]]:
    """pyreadstat knows a few display formats by heart, but any that starts with %td is a date."""
    patterns = {"extra_date_formats": "%-?t?d", "extra_datetime_formats": "%-?t[cC]"}
    return {key: [f for f in formats if f and re.match(pattern, f)] for key, pattern in patterns.items()}


def _check_whole_records(file: File, record_bytes: int) -> None:
    """A transport file does not count its rows, but pads them with blanks to whole cards of 80 bytes."""
    with file.open() as (stream, _):
        while (card := stream.read(80)) and not card.startswith(b"HEADER RECORD*******OBS"):
            pass
        start = stream.tell()
        size = stream.seek(0, io.SEEK_END)
        stream.seek(size - (size - start) % record_bytes)
        if size % 80 or stream.read().strip(b" \0"):
            raise EOFError


@dataclass(frozen=True)
class _AsStored(Reading):
    def convert(self, cells: pl.Series) -> pl.Series:
        return trimmed(cells, ("",)) if cells.dtype == pl.String else cells


@dataclass(frozen=True)
class _Categories(Reading):
    """Codes as their labels, which come in coded order."""

    labels: Labels

    def convert(self, cells: pl.Series) -> pl.Series | None:
        dtype = pl.Enum(list(self.labels.values()))
        codes = _AsStored().convert(cells)
        if not codes.count():
            return codes.cast(pl.String).cast(dtype)
        codes = codes if codes.dtype == pl.String else codes.cast(pl.Float64)
        values = codes.replace_strict(self.labels, default=None, return_dtype=pl.String).cast(dtype)
        return values if values.null_count() == codes.null_count() else None


class LabelledSource(ParsedSource):
    """A variable becomes a category only if every value that occurs has a label."""

    def __init__(self, tables: list[Labelled], options: Options) -> None:
        super().__init__(tables, options)
        self._labelled = tables
        self._keep_codes = options.labels == "codes"

    def labels(self) -> dict[str, str]:
        return {name: label for table in reversed(self._labelled) for name, label in table.variable_labels.items()}

    def _heads(self, name: str) -> list[pl.Series]:
        return [table.head[name] for table in self._labelled]

    def _choose(self, name: str, chunks: Chunks) -> Choice:
        labels = self._value_labels(name)
        if not labels:
            return Choice(_AsStored())
        categories = _Categories(labels)
        if all(categories.convert(chunk) is not None for chunk in chunks()):
            return Choice(categories, settled=any(chunk.count() for chunk in chunks()))
        return Choice(_AsStored(), settled=False, warning=_codes_warning(name, labels, chunks))

    def _value_labels(self, name: str) -> Labels:
        dtype = self._labelled[0].head[name].dtype
        if self._keep_codes or dtype.is_temporal():
            return {}
        labels: Labels = {}
        for table in self._labelled:
            for code, label in table.value_labels.get(name, {}).items():
                # Stata's labels for .a to .z have letters as codes.
                if isinstance(code, str) != (dtype == pl.String) or code != code:
                    continue
                if labels.setdefault(code if isinstance(code, str) else float(code), label) != label:
                    raise LeastwiseError(
                        f"The files label the value {code!r} of {name!r} differently. Make the labels agree, "
                        f"or keep the codes with {spelled('labels', 'codes')}."
                    )
        uses = Counter(labels.values())
        return {
            code: label if label and uses[label] == 1 else f"{label} ({_spelling(code)})".strip()
            for code, label in sorted(labels.items())
        }


def _spelling(code: float | str) -> str:
    return str(code).removesuffix(".0")


def _codes_warning(name: str, labels: Labels, chunks: Chunks) -> str | None:
    """A labelled 99 among plain ages is usually a refusal, but only the user can know."""
    seen = set()
    for chunk in chunks():
        if chunk.dtype.is_numeric():
            seen |= set(chunk.filter(chunk.cast(pl.Float64).is_in(list(labels))).unique())
    if not (codes := sorted(seen)):
        return None
    found = listing(f"{_spelling(code)} = {labels[code]}" for code in codes)
    return (
        f"Only some values of {name!r} have labels ({found}), so it is read as numbers, these included. "
        f"If one means missing, say so, as in {spelled('missing', _spelling(codes[-1]))}."
    )
