"""What the estimates mean, and how far they can be trusted."""

from leastwise.effects.explanation import explain
from leastwise.effects.marginal import slopes
from leastwise.effects.records import Effect, Explanation

__all__ = ["Effect", "Explanation", "explain", "slopes"]
