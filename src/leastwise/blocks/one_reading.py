"""Work that makes several passes in a row need read and verify the data only once."""

from contextvars import ContextVar
from typing import Any

held: ContextVar[dict[Any, Any] | None] = ContextVar("held", default=None)


class OneReading:
    """While this is entered, what the passes of this thread have found may be `held` for the next.

    It is let go afterwards, so that later work notices any change.
    """

    def __enter__(self) -> None:
        self._outer = held.set({}) if held.get() is None else None

    def __exit__(self, *_: object) -> None:
        if self._outer is not None:
            held.reset(self._outer)
