"""Panels as SVG images inside the page. Their words stay text, which the browser sets in its own fonts."""

import base64
import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
from matplotlib.layout_engine import TightLayoutEngine

from leastwise.output.plots.canvas import figure_of, render, settings
from leastwise.output.plots.panel import Panel

# A report has at most 15 pictures with many dots, which keeps it under 2 MB once they are encoded.
MAX_BYTES = 85_000
# A smaller drawing has larger words once it fills a phone's width.
SHRINK = 0.9
_DEFAULT_STYLE: Any = {name: value for name, value in matplotlib.rcParamsDefault.items() if name != "backend"}
_DOT = r'\s*<use xlink:href="#(\w+)" x="(-?\d+(?:\.\d)?)\d*" y="(-?\d+(?:\.\d)?)\d*"'
_LIKE_DOTS = re.compile(r'(?:<use [^>]*?( style="[^"]*")/>)(?:\s*<use [^>]*?\1/>)+')


@dataclass(frozen=True)
class Image:
    """`width` and `height` are in CSS pixels."""

    source: str
    description: str
    width: int
    height: int


def _with_style_once(run: re.Match[str]) -> str:
    dots = "".join(f'<use href="#{mark}" x="{x}" y="{y}"/>' for mark, x, y in re.findall(_DOT, run[0]))
    return f"<g{run[1]}>{dots}</g>"


def _svg(panel: Panel) -> bytes:
    figure = figure_of([replace(panel, width=SHRINK * panel.width, height=SHRINK * panel.height)], scale=1.0)
    # Laying out once, here, spares the two trial drawings that an attached layout engine makes.
    figure.set_layout_engine(None)
    TightLayoutEngine(pad=0.6).execute(figure)
    for dpi in (200, 140, 100, 70):
        svg = _LIKE_DOTS.sub(_with_style_once, render(figure, "svg", dpi, text_as_text=True).decode()).encode()
        if len(svg) <= MAX_BYTES or b"<image" not in svg:
            break
    return svg


def image_of(panel: Panel) -> Image:
    # A report looks the same whatever style its author has set for other plots.
    with settings(_DEFAULT_STYLE), warnings.catch_warnings():
        # The browser supplies any letter that Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        svg = _svg(panel)
    axes = f"{panel.y} against {panel.x}." if panel.x and panel.y else ""
    description = " ".join(f"{panel.title}. {axes} {panel.note}".split())
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return Image(source, description, round(104 * panel.width), round(104 * panel.height))
