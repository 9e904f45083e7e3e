"""Categories that pandas saved, whose labels may be numbers, dates or intervals."""

import json

import polars as pl

from leastwise.blocks.columns import Coded, label_text
from leastwise.io.frames import to_column


def pandas_categories(metadata: str | bytes | None) -> set[str]:
    """The columns that pandas' own note in a file calls categorical."""
    try:
        return {
            one["field_name"] for one in json.loads(metadata or "")["columns"] if one["pandas_type"] == "categorical"
        }
    except (ValueError, KeyError, TypeError):
        return set()


def as_labels(values: pl.Series) -> pl.Series:
    """Each value as the text that names its level."""
    column = to_column(values.name, values)
    coded = column if isinstance(column, Coded) else column.coded()
    labels = [label_text(label, coded.dated) for label in coded.labels.tolist()]
    return pl.Series(values.name, [*labels, None], pl.String).gather(coded.codes)


def likely_order(values: pl.Series) -> list[str]:
    """Parquet keeps the declared order only for text. Rows that run through the levels, in blocks or in turn, show
    it; otherwise it is taken to be the sorted one, which pandas declares by default."""
    values = values.drop_nulls()
    labels = as_labels(values)
    met = labels.unique(maintain_order=True).to_list()
    in_blocks, in_turn = len(labels.rle()) == len(met), (labels == labels.shift(len(met))).all()
    if len(met) < len(values) and (in_blocks or in_turn):
        return list(met)
    stored = values.ext.storage() if isinstance(values.dtype, pl.Extension) else values
    return list(labels.gather(stored.arg_sort()).unique(maintain_order=True).to_list())
