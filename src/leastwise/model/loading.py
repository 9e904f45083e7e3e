"""`load`."""

from os import PathLike

from leastwise.errors import LeastwiseError
from leastwise.model.fit import Fit
from leastwise.model.stored.file import read_model


def load(path: str | PathLike[str]) -> Fit:
    """A fit that was saved. It prints, tests, goes into tables and predicts, and nothing in the file is run.

    Args:
        path: A file that `fit.save` wrote, in this release or an earlier one.

    Returns:
        A `Fit` without its data.

    Example:
        >>> path = lw.ols("wage ~ education", lw.example("wages")).save("model.json")
        >>> round(lw.load(path).predict({"education": 12})["fit"][0], 2)
        5.59
    """
    if not isinstance(path, str | PathLike):
        raise LeastwiseError(f"load takes the path of a saved model, not {type(path).__name__}.")
    return Fit(**read_model(path), _sample=None)
