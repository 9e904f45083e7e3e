"""Fits side by side, in the formats that papers are written in."""

from leastwise.output.tables.building import table
from leastwise.output.tables.result import FORMAT_OF_SUFFIX, Table

__all__ = ["FORMAT_OF_SUFFIX", "Table", "table"]
