"""Put panels on a figure and save it, without pyplot or any lasting change to Matplotlib's settings."""

import io
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, Formatter, MaxNLocator

from leastwise.blocks.arrays import Array
from leastwise.output.plots.panel import GREY, INK, PALE, SMALL, Panel, fitted_text

DPI = 200
LETTERS_ACROSS = 64
# Dates and random names would make two runs differ, and journals refuse Type 3 fonts.
_SAVING: Any = {"svg.hashsalt": "leastwise", "pdf.fonttype": 42, "savefig.bbox": None, "savefig.facecolor": "auto"}
_METADATA: dict[str, Any] = {
    "png": {},
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}
_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")


_turns: dict[int, Any] = {}


@contextmanager
def settings(changes: Any) -> Iterator[None]:
    """Matplotlib's settings are global, so threads take turns, or each would put back the changes of another."""
    # A forked child gets a lock of its own, as the thread that held its parent's is gone.
    turn = _turns.setdefault(os.getpid(), threading.RLock())
    with turn, matplotlib.rc_context(changes) if changes else nullcontext():
        yield


class Picture(Figure):
    """A figure that a notebook shows even though pyplot has never seen it."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return render(self, "png"), {"width": round(100 * self.get_figwidth())}


class PlainNumbers(Formatter):
    """Whole values with separators, and never an offset or a factor in the corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{x:,.10g}")

    def format_ticks(self, values: Any) -> list[str]:
        """Along the bottom, long labels are thinned so that they do not run together."""
        labels = self._labels(np.asarray(values, dtype=float))
        crowding = sum(len(label) + 2 for label in labels) if getattr(self.axis, "axis_name", "") == "x" else 0
        every = max(1, math.ceil(crowding / LETTERS_ACROSS))
        return [label if (at - 1) % every == 0 else "" for at, label in enumerate(labels)]

    def _labels(self, values: Array) -> list[str]:
        step, largest = np.abs(np.diff(values)).min(initial=np.inf), np.abs(values).max(initial=0)
        if not 0 < step < np.inf:
            return [self(value) for value in values]
        decimals = -math.floor(math.log10(step) + 1e-6)
        decimals += abs(step * 10.0**decimals - round(step * 10.0**decimals)) > 0.01
        rounded = [round(float(value), decimals) + 0.0 for value in values]
        if 1e-4 <= largest < 1e7:
            return [self.fix_minus(f"{value:,.{max(decimals, 0)}f}") for value in rounded]
        digits = max(math.floor(math.log10(largest)) + decimals, 0)
        return [self.fix_minus(f"{value:.{digits}e}".replace("e+0", "e+")) if value else "0" for value in rounded]


@cache
def _fonts() -> list[str]:
    """The user's sans-serif font, then any installed one that has Chinese, Japanese or Korean letters."""
    return ["sans-serif", *sorted({font.name for font in fontManager.ttflist} & set(_WIDE_FONTS))]


def _style(ax: Axes) -> None:
    ax.tick_params(labelsize=SMALL, color=PALE, labelcolor=GREY, length=3)
    for axis in (getattr(ax, name) for name in ("xaxis", "yaxis", "zaxis") if hasattr(ax, name)):
        axis.set_major_formatter(PlainNumbers())
        axis.set_major_locator(MaxNLocator(5 if ax.name == "3d" else 7, steps=[1, 2, 5, 10]))
        axis.label.set(fontsize=9.5, color=INK)
    if ax.name != "3d":
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(PALE)
        ax.set_axisbelow(True)
        ax.yaxis.grid(True, color="#edf0f2", linewidth=0.7)


def draw(panel: Panel, ax: Axes, *, titled: bool = True) -> None:
    """Every piece of text is kept as typed: dollar signs start no mathematics, and nothing goes to TeX."""
    earlier = set(ax.texts)
    panel.draw(ax)
    note = fitted_text(" ".join(filter(None, panel.note.split(" "))), int((panel.width - panel.margin) * 16), 6)
    if note:
        place: Any = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
        ax.annotate(note, (0, 1), (0, 5), fontsize=SMALL - 0.5, color=GREY, **place)
    texts: list[Text] = [text for text in ax.texts if text not in earlier]
    if titled:
        pad = 8 + 10.5 * len(note.splitlines())
        title = fitted_text(panel.title, int(panel.width * 9))
        texts.append(
            ax.set_title(
                title, loc="left", fontsize=10.5, color=ax.xaxis.label.get_color(), fontweight="bold", pad=pad, y=1
            )
        )
    texts.append(ax.set_xlabel(fitted_text(panel.x, 26 if ax.name == "3d" else 50)))
    texts.append(ax.set_ylabel(fitted_text(panel.y, 26 if ax.name == "3d" else 36)))
    if box := ax.get_legend():
        texts += [*box.get_texts(), box.get_title()]
    if ax.name == "3d":
        texts.append(ax.zaxis.label)  # type: ignore[attr-defined]
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_locator(), FixedLocator):
            texts += axis.get_majorticklabels()
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)
        if any(char > "\u2e7f" for char in text.get_text()):
            text.set_fontfamily(_fonts())


def figure_of(panels: Sequence[Panel], remark: str = "", scale: float = 1.15) -> Picture:
    """One panel, or a grid of them under the first one's title."""
    first, count = panels[0], len(panels)
    across = count if count < 4 else 2 if count == 4 else 3
    down, scale = -(-count // across), scale if count == 1 else 0.9
    size = (first.width * scale * across, first.height * scale * down + 0.3 * (count > 1))
    figure = Picture(size, layout=ConstrainedLayoutEngine(h_pad=0.09, w_pad=0.1), facecolor="white")
    for at, panel in enumerate(panels):
        if at and panel.note == panels[at - 1].note:
            panel = replace(panel, note="")
        ax = figure.add_subplot(down, across, at + 1, projection="3d" if panel.solid else None, facecolor="white")
        _style(ax)
        draw(panel, ax, titled=count == 1)
    if count > 1:
        title = first.title + remark
        figure.suptitle(title, x=0.01, ha="left", fontsize=11.5, fontweight="bold", color=INK, usetex=False)
    return figure


def render(figure: Figure, kind: str, dpi: int = DPI, *, text_as_text: bool = False) -> bytes:
    buffer = io.BytesIO()
    with settings(_SAVING | ({"svg.fonttype": "none"} if text_as_text else {})):
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=_METADATA[kind])
    return buffer.getvalue()
