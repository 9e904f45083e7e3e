"""Pictures of a fit. Matplotlib is loaded when the first one is drawn."""

from leastwise.output.plots.kinds import KINDS, plot

__all__ = ["KINDS", "plot"]
