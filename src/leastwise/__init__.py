"""Linear regression from a data file to a conclusion you can defend."""

from leastwise.errors import LeastwiseError

__all__ = ["LeastwiseError"]
