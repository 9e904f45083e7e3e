"""Rows, named as the user knows them."""

from collections.abc import Sequence

from leastwise.errors import listing
from leastwise.model.results import Results


def index_labels(fit: Results, positions: Sequence[int]) -> list[str] | None:
    """From the frame's own index, unless that only counts from 0 or fails to tell these rows apart from others."""
    index = fit.specification.input.index
    if index is None or not index.is_unique or (labels := index.take(positions).tolist()) == list(positions):
        return None
    parts = (label if isinstance(label, tuple) else (label,) for label in labels)
    return ["/".join(str(part).removesuffix(" 00:00:00") for part in label) for label in parts]


def rows_text(fit: Results, positions: Sequence[int]) -> str:
    labels = index_labels(fit, positions := sorted(positions))
    noun, names = "rows" if len(positions) > 1 else "row", listing(labels or positions, 12, prose=True)
    return f"{noun} {names} ({'by the index' if labels else 'counted from 0'})"
