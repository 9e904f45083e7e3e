"""A progress bar for long work, shown only to a person at a terminal or in a notebook."""

import os
import sys
import threading
import time
from typing import Any, ClassVar

DELAY_SECONDS = 1.5
# Passes that follow each other this closely count as one piece of work, and the later ones show their bar this soon.
PAUSE_SECONDS = 0.3


class _TerminalBar:
    def __init__(self, description: str) -> None:
        from rich.console import Console
        from rich.progress import Progress as Bar

        self._bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
        self._task = self._bar.add_task(description, total=None)

    def show(self, fraction: float | None) -> None:
        self._bar.update(self._task, total=None if fraction is None else 1.0, completed=fraction)
        self._bar.start()

    def close(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """A plain HTML element, since Rich's bar needs ipywidgets in a notebook."""

    def __init__(self, description: str) -> None:
        self._description, self._due = description, 0.0
        self._handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, fraction: float | None) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            value = "" if fraction is None else f' value="{fraction:.3f}"'
            self._handle.update({"text/html": f"{self._description} <progress{value}></progress>"}, raw=True)

    def close(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


def _bar_kind() -> type[_TerminalBar | _NotebookBar] | None:
    if "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _NotebookBar
    return _TerminalBar if sys.stderr is not None and sys.stderr.isatty() else None


class Progress:
    """Appears once the work has run for a while, and leaves no trace. Of nested or parallel bars, one shows."""

    _screen: ClassVar[threading.Lock] = threading.Lock()
    _busy_since: ClassVar[float] = 0.0
    _last_end: ClassVar[float] = float("-inf")

    def __init__(self, description: str) -> None:
        self._description = description
        now = time.monotonic()
        if now - Progress._last_end > PAUSE_SECONDS:
            Progress._busy_since = now
        self._due = max(Progress._busy_since + DELAY_SECONDS, now + min(PAUSE_SECONDS, DELAY_SECONDS))
        self._bar: Any = None
        self._held: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        Progress._last_end = time.monotonic()
        try:
            if self._bar is not None:
                self._bar.close()
        finally:
            if self._held is not None:
                self._held.release()

    def update(self, fraction: float | None) -> None:
        if self._bar is None:
            if time.monotonic() < self._due or not (kind := _bar_kind()) or not self._screen.acquire(blocking=False):
                return
            self._held = self._screen
            self._bar = kind(self._description)
        self._bar.show(None if fraction is None else min(fraction, 1.0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Progress, "_screen", threading.Lock()))
