"""Data files and lazy frames as a `Dataset`: typed columns, in batches, as often as needed."""

from leastwise.data.files.dataset import Dataset
from leastwise.data.files.opening import open_files, scan

__all__ = ["Dataset", "open_files", "scan"]
