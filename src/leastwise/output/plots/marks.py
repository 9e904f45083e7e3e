"""Draw a cloud: its rows or their density, its smoother, and the numbers of rows that stand out."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leastwise.blocks.arrays import Array
from leastwise.output.plots.cloud import Cloud
from leastwise.output.plots.panel import BLUE, INK, RED, SMALL, fitted_text
from leastwise.output.plots.smoother import slice_quantiles, smooth

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A cell with at most this many rows is drawn as a dot where they are, so that no outlier fades into the shading.
LONE_ROWS = 2
# More dots than this are embedded as an image in SVG and PDF, which would otherwise be large and slow.
VECTOR_DOTS = 1200


def dots(ax: "Axes", x: Array, y: Array, **style: Any) -> None:
    size, alpha = (np.interp(len(x), [30, 500, 4000], values) for values in ([5.0, 3.6, 2.4], [0.8, 0.42, 0.28]))
    usual: Any = {"markersize": size, "alpha": alpha, "color": BLUE, "rasterized": len(x) > VECTOR_DOTS}
    ax.plot(x, y, "o", markeredgewidth=0, gid="rows", **usual | style)


def draw_cloud(ax: "Axes", cloud: Cloud) -> None:
    if cloud.cells is None:
        dots(ax, *cloud.sample[:2])
        return
    from matplotlib.colors import LinearSegmentedColormap, to_rgb

    counts, x, y = cloud.cells
    own = np.array(to_rgb(BLUE))
    shades = LinearSegmentedColormap.from_list("density", [1 - 0.3 * (1 - own), 1 - 0.65 * (1 - own), own, 0.6 * own])
    # Shading alone would lose a small, tight group far from the rest, so an isolated cell is a dot however full.
    filled = np.pad(counts > 0, 3)
    isolated = (counts > 0) & (sliding_window_view(filled, (7, 7)).sum(axis=(2, 3)) <= 3)
    lone = (counts > 0) & (counts <= LONE_ROWS) & ~isolated
    depth = np.log(np.where(counts > LONE_ROWS, counts, np.nan))
    extent = (cloud.low[0], cloud.high[0], cloud.low[1], cloud.high[1])
    limits: Any = {"vmin": np.log(LONE_ROWS), "vmax": np.log(max(counts.max(), 30.0))}
    image = ax.imshow(depth, shades, aspect="auto", origin="lower", extent=extent, interpolation="none", **limits)
    image.set_zorder(2.1)
    image.sticky_edges.x.clear()
    image.sticky_edges.y.clear()
    dots(ax, x[isolated], y[isolated], markersize=3.8, alpha=0.9)
    dots(ax, x[lone], y[lone], markersize=2.6, alpha=0.45)
    ax.set_autoscale_on(True)
    ax.autoscale_view()


def density_note(cloud: Cloud) -> str:
    return "" if cloud.cells is None else "Darker means more rows; dots are rows that stand alone."


def draw_smoother(ax: "Axes", cloud: Cloud, quantile: float | None = None) -> None:
    x, y = smooth(cloud, quantile)
    if cloud.cells is not None:
        ax.plot(x, y, color="white", linewidth=3.2, zorder=3)
    ax.plot(x, y, color=RED, linewidth=1.8, marker="D" if len(x) < 5 else "", zorder=3, gid="smoother")


def draw_level_means(ax: "Axes", cloud: Cloud, quantile: float | None = None) -> None:
    """For a category, whose slices are its levels."""
    at = np.round(cloud.slices[0])
    middle = cloud.slices[1] if quantile is None else slice_quantiles(cloud, quantile)
    ax.hlines(middle, at - 0.36, at + 0.36, color=RED, linewidth=2, zorder=3, gid="smoother")


def name_rows(ax: "Axes", named: Array, labels: list[str] | None = None) -> None:
    """Ring each row, and write its label or number on the first side that is free."""
    ax.plot(named[0], named[1], "o", markersize=6.5, markerfacecolor="none", color=INK, markeredgewidth=0.8, zorder=4)
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    places = (named[:2].T - limits[:, 0]) / (limits[:, 1] - limits[:, 0]) * (270, 170)
    taken = [(*place, 4.0) for place in places]
    texts = [fitted_text(label, 16) for label in labels] if labels else [f"{row:.0f}" for row in named[2]]
    for (x, y, _), place, text in zip(named.T, places, texts, strict=True):
        half = 2.7 * len(text)
        sides = [(side * (half + 6), rise) for rise in (0, 10, -10, 20, -20, 30, -30) for side in (1, -1)]
        free = (
            (across, up)
            for across, up in sides
            if half < place[0] + across < 275 - half
            and place[1] + up < 175
            and all(abs(place[0] + across - a) > half + own or abs(place[1] + up - b) > 8 for a, b, own in taken)
        )
        offset = next(free, sides[0])
        taken.append((*(place + offset), half))
        leader = {"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3} if abs(offset[1]) > 10 else None
        style: Any = {"ha": "center", "va": "center", "fontsize": SMALL - 0.5, "color": INK, "arrowprops": leader}
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.4}
        ax.annotate(text, (x, y), offset, textcoords="offset points", zorder=5, bbox=box, **style)
