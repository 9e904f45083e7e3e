"""The array types that the numerical layers pass around."""

from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
RowIndex: TypeAlias = slice | Array
