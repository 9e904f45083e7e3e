"""What a kind of plot makes, and the colours and marks that all kinds share."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from leastwise.document.formatting import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Okabe and Ito's colours. Series also differ in marker or dash, so none relies on colour alone.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY, PALE = "#1f2933", "#66727f", "#c5ccd3"
COLOURS = (BLUE, RED, GREEN, PURPLE, ORANGE, INK, SKY, GREY)
MARKERS = "osD^vPX*"
DASHES: tuple[Any, ...] = ("-", (0, (5, 2)), (0, (1, 1.3)), (0, (6, 1.5, 1, 1.5)))
SMALL = 8.5
WIDTH, HEIGHT = 4.8, 3.4
# The characters in one line of a row's name.
NAME_WIDTH = 22


@dataclass(frozen=True)
class Panel:
    """One pair of axes, with its numbers already computed.

    Sizes are in inches; `margin` is the part of the width that labels take. `solid` asks for three dimensions.
    """

    draw: Callable[["Axes"], None]
    title: str
    x: str = ""
    y: str = ""
    note: str = ""
    width: float = WIDTH
    height: float = HEIGHT
    solid: bool = False
    margin: float = 0.8


def fitted_text(text: str, width: int, lines: int = 2) -> str:
    """Wrapped, and cut in the middle if need be, since long names tend to differ at their ends."""
    text, room = printable(text), width * lines
    if len(text) > room:
        text = f"{text[: room // 2 - 1]}…{text[-(room // 2) :]}"
    return "\n".join(textwrap.wrap(text, width, break_on_hyphens=False))


def reference_line(ax: "Axes", level: float = 0.0, *, upright: bool = False) -> None:
    (ax.axvline if upright else ax.axhline)(level, color=GREY, linewidth=0.8, zorder=2.5)


def name_ticks(axis: Any, names: Sequence[str], width: int, lines: int = 2) -> None:
    axis.set_ticks(range(len(names)), [fitted_text(name, width, lines) for name in names])
    axis.grid(False)


def name_rows_of_chart(ax: "Axes", names: Sequence[str]) -> None:
    """One row per name, from the top down."""
    name_ticks(ax.yaxis, names, NAME_WIDTH)
    ax.tick_params(axis="y", length=0, labelcolor=INK)
    ax.set_ylim(len(names) - 0.4, -0.6)


def legend(ax: "Axes", entries: Sequence[tuple[Any, str]], title: str | None = None, **placement: Any) -> None:
    """Names are set afterwards, because Matplotlib hides one that starts with an underscore."""
    box = ax.legend(
        [handle for handle, _ in entries],
        ["name"] * len(entries),
        title=title and fitted_text(title, 24),
        fontsize=SMALL,
        title_fontsize=SMALL,
        edgecolor="none",
        framealpha=0.85,
        alignment="left",
        labelspacing=0.3,
        **placement,
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set_text(fitted_text(name, 28))
