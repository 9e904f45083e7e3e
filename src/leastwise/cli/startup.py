"""Ways to start sooner that suit a short process of our own, and so have no place in the library."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_SELDOM_USED = ("char", "f2py", "fft", "ma", "polynomial", "random", "testing")


def _forward(module: str, attribute: str) -> Any:
    return getattr(import_module(module), attribute)


def defer_numpy_extras() -> None:
    """Keep NumPy's optional parts unloaded until they are used.

    SciPy reads every name in NumPy as it loads, which would import them all: a sixth of the time of a small fit.
    Each stand-in loads its module on first use, and that import puts the real one in its place.
    """
    import numpy

    for name in _SELDOM_USED:
        if (module := f"numpy.{name}") not in sys.modules:
            stand_in = ModuleType(module)
            vars(stand_in)["__getattr__"] = partial(_forward, module)
            setattr(numpy, name, stand_in)
