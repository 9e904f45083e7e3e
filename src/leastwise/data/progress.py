"""A progress bar for long work, shown only to a person at a terminal or in a notebook."""

import sys
import time
from typing import Any

DELAY_SECONDS = 1.5


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Appears once the work has run for a while, and leaves no trace."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._due = time.monotonic() + DELAY_SECONDS
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, fraction: float | None) -> None:
        if self._bar is None:
            if time.monotonic() < self._due or not _watched():
                return
            from rich.console import Console
            from rich.progress import Progress as Bar

            self._bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
            self._task = self._bar.add_task(self._description, total=None if fraction is None else 1.0)
            self._bar.start()
        self._bar.update(self._task, completed=min(fraction or 0.0, 1.0))
