"""The report: one HTML file with the conclusion, the estimates, the checks and their plots."""

from leastwise.output.page.writing import report

__all__ = ["report"]
