"""`describe`: a first look at the data, in one pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from leastwise.blocks import sources
from leastwise.blocks.accumulators import RunningVariance
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import Levels, seen_levels
from leastwise.blocks.sources import Source
from leastwise.document.formatting import number, p_value
from leastwise.document.parts import Grid, Part
from leastwise.document.plain import plain, records
from leastwise.errors import LeastwiseError, counted
from leastwise.hints import Message, keyword
from leastwise.io.frames import Data, build_frame
from leastwise.io.inputs import Input
from leastwise.io.interpretation import Meanings
from leastwise.io.origin import Origin
from leastwise.margins.records import Record
from leastwise.margins.tallies import MAX_LEVELS, LabelCounts, Pairs, by_group, mean_error_and_sd
from leastwise.margins.wording import as_names, figure
from leastwise.model.specification import names_in
from leastwise.vcov.distributions import t_critical, t_p_value

MAX_NUMERIC_COLUMNS = 1000
MAX_PRINTED_CORRELATIONS = 20
_BLOCK_CELLS = 1_000_000
_SHOWN_LEVELS = 4

Columns: TypeAlias = dict[str, Any]


def _frame(name: str, doc: str) -> Any:
    def frame(self: "Description") -> Any:
        return build_frame(self.library, self.tables[name]) if name in self.tables else None

    return property(frame, doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class Description(Record):
    """Each table is a frame of the data's kind, or None if it does not apply. `tables` holds them as plain columns.

    `labels` are those of the files that were read. `notes` name the cells that a fit would ask about.
    """

    rows: int
    by: str | None
    library: str
    tables: Mapping[str, Columns]
    labels: Mapping[str, str]
    origin: Origin
    notes: tuple[str, ...]

    summary = _frame("summary", "Of each numeric column: count, missing, mean, std_error, sd, min and max.")
    dates = _frame("dates", "Of each date column: count, missing, first and last.")
    categories = _frame("categories", "Of each text column: count, missing and the number of levels.")
    levels = _frame("levels", "The count and share of each level of the text columns, commonest first.")
    covariance = _frame("covariance", "Each entry uses the rows that have both variables.")
    correlation = _frame("correlation", "Each entry uses the rows that have both variables.")
    groups = _frame("groups", "Of each numeric column in each group: count, mean, std_error and sd.")
    differences = _frame("differences", "Each group's mean less the first group's, with Welch's 95% interval.")

    def to_dict(self) -> dict[str, Any]:
        tables = {name: records(table) for name, table in self.tables.items()}
        return {"rows": self.rows, "by": self.by, **tables, "notes": plain(self.notes)}

    def _parts(self) -> list[Part]:
        tables = self.tables
        parts: list[Part] = [counted(self.rows, "row")]
        parts += [_table(tables[name]) for name in ("summary", "dates") if name in tables]
        if "categories" in tables:
            parts.append(self._category_table())
        if (count := len(tables.get("correlation", ())) - 1) > MAX_PRINTED_CORRELATIONS:
            parts.append(f"The {count:,} × {count:,} covariances and correlations are too many to print.")
        elif count > 1:
            parts += ["Covariances, each on the rows that have both variables:", _matrix(tables["covariance"], number)]
            parts += ["Correlations:", _matrix(tables["correlation"], lambda r: "." if np.isnan(r) else f"{r:.3f}")]
        if "groups" in tables:
            parts += [f"Means by {self.by}:", _table(tables["groups"], left=2)]
        if "differences" in tables:
            shown = {name: cells for name, cells in tables["differences"].items() if name not in ("reference", "df")}
            reference = tables["differences"]["reference"][0]
            parts += [f"Differences from {self.by} = {reference}, with Welch's 95% intervals:", _table(shown, left=2)]
        return [*parts, *self.notes]

    def _category_table(self) -> Grid:
        commonest: dict[str, list[str]] = {}
        for name, level, _, share in zip(*self.tables.get("levels", {}).values(), strict=True):
            commonest.setdefault(name, []).append(f"{level[:20]} {share:.0%}")
        rows = []
        for name, count, missing, levels in zip(*self.tables["categories"].values(), strict=True):
            shown = ", ".join(commonest.get(name, [])[:_SHOWN_LEVELS])
            rows.append(
                [name, shown, f"{count:,}", f"{missing:,}", f"{levels or 0:,}" if shown or not count else "many"]
            )
        return Grid(["Variable", "Commonest", "Count", "Missing", "Levels"], rows, left=2)


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if column in ("count", "missing"):
        return f"{value:,}"
    return p_value(value) if column == "p_value" else figure(value, 6) if column in ("min", "max") else number(value)


def _table(columns: Columns, left: int = 1) -> Grid:
    titles = {"std_error": "Std. error", "sd": "SD", "p_value": "p", "conf_low": "Low", "conf_high": "High"}
    cells = ([_cell(name, value) for value in values] for name, values in columns.items())
    return Grid([titles.get(name, name.capitalize()) for name in columns], list(zip(*cells, strict=True)), left)


def _matrix(columns: Columns, show: Callable[[float], str]) -> Grid:
    names, *values = columns.values()
    return Grid(["", *names], [[name, *map(show, row)] for name, row in zip(names, values, strict=True)])


def describe(data: Data, columns: str | Sequence[str] | None = None, *, by: str | None = None) -> Description:
    """Means with standard errors, spreads, missing counts, covariances and correlations.

    Differences between groups have Welch's (1947) interval, from the standard error √(s₁²/n₁ + s₂²/n₂).

    Args:
        data: Anything that `ols` takes. Files are streamed.
        columns: All of them, if not given.
        by: A column whose groups are compared, each with the first.

    Returns:
        A `Description`, whose tables are frames.

    Example:
        >>> round(lw.describe(lw.example("wages"), "wage").summary["mean"][0], 2)
        5.9
    """
    given = Input.of(data)
    if by is not None and not isinstance(by, str):
        raise LeastwiseError(f"by takes the name of one column, not {type(by).__name__}.")
    names = given.columns if columns is None else list(names_in(columns, "columns"))
    if not names:
        raise LeastwiseError("There are no columns to describe. Name at least one.")
    keys = [] if by is None else [by]
    source, meanings = given.open(list(dict.fromkeys([*names, *keys])), keys)
    grouping = None if by is None else (by, _groups(source, by))
    texts = [name for name in names if name in source.text_columns]
    numeric = [name for name in names if name not in source.text_columns and name != by]
    if len(numeric) > MAX_NUMERIC_COLUMNS:
        raise LeastwiseError(
            f"describe takes up to {MAX_NUMERIC_COLUMNS:,} numeric columns. Name some with "
            + Message("columns=", "arguments after DATA")
            + "."
        )
    block_rows = min(sources.BLOCK_ROWS, _BLOCK_CELLS // max(len(numeric), 1))
    found = source.fold(partial(_observe, numeric, texts, grouping), block_rows)
    if found is None:
        raise LeastwiseError("The data has no rows.")
    rows, dated = found.rows, found.dated or {}
    tables = (_number_tables(numeric, dated, found.pairs, rows) if found.pairs else {}) | _label_tables(
        found.labels, rows
    )
    if grouping and found.grouped:
        tables |= _group_tables(numeric, dated, grouping[1].names, found.grouped)
    filled = {name: table for name, table in tables.items() if len(next(iter(table.values())))}
    return Description(
        rows, by, given.library, filled, as_names(given.labels), given.origin, tuple(_notes(meanings, by))
    )


def _notes(meanings: Meanings, by: str | None) -> Iterator[str]:
    """What a fit would ask about these columns."""
    for name, text in meanings.texts.items():
        if name != by and text.choice.reading is None and not text.categorical and text.advice.nearly:
            yield text.advice.message
        else:
            yield from (doubt.message for doubt in text.doubts() if doubt.serious)


def _groups(source: Source, by: str) -> Levels:
    levels = seen_levels(source, [by])[by]
    if not 0 < len(levels) <= MAX_LEVELS:
        raise LeastwiseError(
            f"{by!r} has {len(levels):,} different values, and "
            + keyword("by")
            + f" takes from 1 to {MAX_LEVELS:,}. Choose a column that names groups."
        )
    return levels


class _Tallies(NamedTuple):
    rows: int
    labels: dict[str, LabelCounts]
    pairs: Pairs | None = None
    grouped: RunningVariance | None = None
    dated: dict[str, int] | None = None


def _observe(numeric: list[str], texts: list[str], grouping: tuple[str, Levels] | None, block: Block) -> _Tallies:
    labels = {name: LabelCounts(block.chunk.coded(name).take(block.rows)) for name in texts}
    if not numeric:
        return _Tallies(block.length, labels)
    values, grouped = np.array([block.floats(name) for name in numeric]), None
    if grouping:
        by, levels = grouping
        grouped = by_group(values, levels.codes(block.chunk, by)[block.rows], len(levels))
    dated = {name: 1 for name in numeric if block.chunk.numbers(name).dated}
    return _Tallies(block.length, labels, Pairs(values), grouped, dated)


def _number_tables(numeric: list[str], dated: Mapping[str, int], pairs: Pairs, rows: int) -> dict[str, Columns]:
    count = pairs.own.count.diagonal().astype(np.int64)
    mean, error, sd = (values.diagonal() for values in mean_error_and_sd(pairs.own))
    every = {"variable": np.array(numeric, dtype=object), "count": count, "missing": rows - count}
    is_date = np.array([name in dated for name in numeric])
    numbers = every | {"mean": mean, "std_error": error, "sd": sd, "min": pairs.low, "max": pairs.high}
    ends = {
        name: [label_text(day, dated=True) if np.isfinite(day) else "" for day in days[is_date]]
        for name, days in (("first", pairs.low), ("last", pairs.high))
    }
    tables = {
        "summary": {name: values[~is_date] for name, values in numbers.items()},
        "dates": {name: values[is_date] for name, values in every.items()} | ends,
    }
    names, heading = every["variable"][~is_date].tolist(), "variable"
    while heading in names:
        heading += "_"
    for title, matrix in zip(("covariance", "correlation"), pairs.matrices(), strict=True):
        tables[title] = {heading: names, **dict(zip(names, matrix[np.ix_(~is_date, ~is_date)], strict=True))}
    return tables


def _label_tables(labels: Mapping[str, LabelCounts], rows: int) -> dict[str, Columns]:
    categories = [
        (name, found.present, rows - found.present, None if found.counts is None else len(found.counts))
        for name, found in labels.items()
    ]
    levels = [
        (name, level, count, count / found.present)
        for name, found in labels.items()
        for level, count in sorted((found.counts or {}).items(), key=lambda item: (-item[1], item[0]))
    ]
    return {
        "categories": _transposed(("variable", "count", "missing", "levels"), categories),
        "levels": _transposed(("variable", "level", "count", "share"), levels),
    }


def _transposed(names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}


def _group_tables(
    numeric: list[str], dated: Mapping[str, int], groups: list[str], cells: RunningVariance
) -> dict[str, Columns]:
    kept = [at for at, name in enumerate(numeric) if name not in dated]
    count, (mean, error, sd) = cells.count[kept], (values[kept] for values in mean_error_and_sd(cells))

    def table(labels: list[str], values: Columns) -> Columns:
        keys = {"variable": [numeric[at] for at in kept for _ in labels], "group": labels * len(kept)}
        return keys | {name: np.broadcast_to(v, (len(kept), len(labels))).flatten() for name, v in values.items()}

    with np.errstate(all="ignore"):
        difference, joint_error = mean[:, 1:] - mean[:, :1], np.hypot(error[:, 1:], error[:, :1])
        df = 1 / (
            (error[:, 1:] / joint_error) ** 4 / (count[:, 1:] - 1)
            + (error[:, :1] / joint_error) ** 4 / (count[:, :1] - 1)
        )
        margin, p = t_critical(0.95, df) * joint_error, t_p_value(difference / joint_error, df)
    welch = {
        "reference": np.array(groups[0], dtype=object),
        "difference": difference,
        "std_error": joint_error,
        "df": df,
    }
    welch |= {"p_value": p, "conf_low": difference - margin, "conf_high": difference + margin}
    return {
        "groups": table(groups, {"count": count.astype(np.int64), "mean": mean, "std_error": error, "sd": sd}),
        "differences": table(groups[1:], welch),
    }
