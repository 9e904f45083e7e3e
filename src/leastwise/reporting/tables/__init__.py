"""Fits side by side, in the formats that papers are written in."""

from leastwise.reporting.tables.building import table
from leastwise.reporting.tables.result import FORMAT_OF_SUFFIX, Table

__all__ = ["FORMAT_OF_SUFFIX", "Table", "table"]
