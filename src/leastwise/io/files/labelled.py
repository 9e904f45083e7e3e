"""Stata, SPSS and SAS files, with their variable and value labels."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyreadstat

from leastwise.blocks.columns import label_text
from leastwise.errors import LeastwiseError
from leastwise.io.files import transport
from leastwise.io.files.converters import AsStored, Converter, trimmed
from leastwise.io.files.dtypes import blank_codes
from leastwise.io.files.layout import HEAD_ROWS
from leastwise.io.files.location import File, reading
from leastwise.io.files.parsed import FileTable, ParsedReader, RawCells
from leastwise.io.files.stored_times import stored_time
from leastwise.io.options import Options, spelled
from leastwise.io.text.evidence import Conventions

READERS = {"stata": "read_dta", "spss": "read_sav", "por": "read_por", "sas": "read_sas7bdat", "xport": "read_xport"}
# Cells arrive as Python objects. Most formats are read from their start for each chunk, so chunks are few and large.
CHUNK_CELLS = 2**22

Labels = dict[float | str, str]


class Labelled(FileTable):
    def __init__(self, file: File, format: str, options: Options) -> None:
        self.file = file
        self._format = format
        self._settings: dict[str, Any] = {"disable_datetime_conversion": True, "output_format": "polars"}
        if options.encoding and format != "por":
            self._settings["encoding"] = _for_iconv(options.encoding)
        member, is_alone = transport.chosen_member(file, options.sheet) if format == "xport" else (None, True)
        self._member = None if is_alone else member
        stored = self._read(metadataonly=True)[1]
        self.head, metadata = self._read(row_limit=HEAD_ROWS)
        self.columns = self.head.columns
        if member:
            transport.check_whole_rows(file, member, sum(metadata.variable_storage_width.values()))
        self._rows: int | None = stored.number_rows if (stored.number_rows or 0) > 0 else None
        self.variable_labels = {name: label for name, label in metadata.column_names_to_labels.items() if label}
        sets = metadata.value_labels or self._catalog()
        self.value_labels: dict[str, Labels] = {
            name: sets[labels] for name, labels in metadata.variable_to_label.items() if labels in sets
        }

    def row_estimate(self) -> int | None:
        return self._rows

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[RawCells]:
        done, step = 0, max(CHUNK_CELLS // len(columns), 1)
        if self.head.is_empty():
            yield RawCells(self.head, 1.0)
            return
        while self._rows is None or done < self._rows:
            frame, _ = self._read(usecols=columns, row_offset=done, row_limit=step)
            done += frame.height
            if frame.height:
                yield RawCells(frame, done / (self._rows or done))
            if frame.height < step:
                break
        if done < (self._rows or 0):
            raise EOFError

    def _read(self, **arguments: Any) -> tuple[pl.DataFrame, Any]:
        source = transport.alone(self.file, self._member) if self._member else self.file.whole()
        arguments |= self._settings
        with reading(self.file.name, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError):
            frame, metadata = getattr(pyreadstat, READERS[self._format])(
                source if isinstance(source, str) else io.BytesIO(source), **arguments
            )
        return pl.DataFrame([self._typed(cells, metadata) for cells in frame]), metadata

    def _typed(self, cells: pl.Series, metadata: Any) -> pl.Series:
        kind = metadata.readstat_variable_types[cells.name]
        if kind == "string":
            return trimmed(cells.cast(pl.String), [""])
        # pyreadstat knows only some of the formats, and drops the days of a duration.
        if time := stored_time(self._format, metadata.original_variable_types[cells.name]):
            return time.convert(cells)
        # It also widens Stata's floats, which hides their rounding from missing codes and the test for collinearity.
        return cells.cast(pl.Float32) if kind == "float" else cells

    def _catalog(self) -> dict[str, Labels]:
        """SAS keeps value labels in a second file."""
        for path in (self.file.path.with_suffix(".sas7bcat"), self.file.path.with_name("formats.sas7bcat")):
            if self._format == "sas" and path.is_file():
                with reading(str(path), pyreadstat.ReadstatError):
                    catalog: Any = pyreadstat.read_sas7bcat(str(path), output_format="dict")[1]
                return dict(catalog.value_labels)
        return {}


def _for_iconv(encoding: str) -> str:
    """pyreadstat hands the name to iconv, which spells some differently from Python."""
    name = codecs.lookup(encoding).name.replace("_", "-").removesuffix("-sig")
    return {"mac-roman": "macintosh"}.get(name, re.sub("^iso(?=[0-9])", "iso-", name)).upper()


@dataclass(frozen=True)
class _Categories(Converter):
    """Codes as their labels, which come in coded order."""

    labels: Labels

    def __call__(self, cells: pl.Series) -> pl.Series | None:
        dtype = pl.Enum(list(self.labels.values()))
        if not cells.count():
            return cells.cast(pl.String).cast(dtype)
        codes = cells if cells.dtype == pl.String else cells.cast(pl.Float64)
        values = codes.replace_strict(self.labels, default=None, return_dtype=pl.String).cast(dtype)
        return values if values.null_count() == codes.null_count() else None


class LabelledReader(ParsedReader):
    """A variable becomes a category only if every value that occurs has a label."""

    def __init__(self, tables: list[Labelled], options: Options) -> None:
        super().__init__(tables, options)
        self._labelled = tables
        self._keep_codes = options.labels == "codes"

    def labels(self) -> dict[str, str]:
        return {name: label for table in reversed(self._labelled) for name, label in table.variable_labels.items()}

    def conventions(self, name: str) -> Conventions:
        return Conventions(self._options)

    def value_labels(self, name: str) -> dict[float, str]:
        return {code: label for code, label in self._value_labels(name).items() if not isinstance(code, str)}

    def _converter(self, name: str, verbatim: bool, refuting: list[pl.Series]) -> Converter:
        categories = _Categories(self._value_labels(name))
        heads = (blank_codes(table.head[name], self._options.missing) for table in self._labelled)
        fits = categories.labels and not refuting and all(categories(head) is not None for head in heads)
        return categories if fits else AsStored()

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
                        "or keep the codes with " + spelled("labels", "codes") + "."
                    )
        uses = Counter(labels.values())
        return {
            code: label if label and uses[label] == 1 else f"{label} ({label_text(code)})".strip()
            for code, label in sorted(labels.items())
        }
