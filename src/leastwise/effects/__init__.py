"""What the estimates mean, and how far they can be trusted."""

from leastwise.effects.confounding import Sensitivity, sensitivity
from leastwise.effects.description import Description, describe
from leastwise.effects.explanation import explain
from leastwise.effects.marginal import slopes
from leastwise.effects.omitted import OmittedVariableBias, omitted_variable_bias
from leastwise.effects.records import Effect, Explanation

__all__ = [
    "Description",
    "Effect",
    "Explanation",
    "OmittedVariableBias",
    "Sensitivity",
    "describe",
    "explain",
    "omitted_variable_bias",
    "sensitivity",
    "slopes",
]
