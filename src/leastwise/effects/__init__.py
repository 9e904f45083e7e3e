"""What the estimates mean, and how far they can be trusted."""

from leastwise.effects.confounding import Sensitivity, sensitivity
from leastwise.effects.description import Description, describe
from leastwise.effects.explanation import explain
from leastwise.effects.marginal import slopes
from leastwise.effects.omitted import OmittedVariableBias, omitted_variable_bias
from leastwise.effects.records import Effect, Explanation
from leastwise.effects.surface import Lever
from leastwise.effects.survey import Extent, Survey

__all__ = [
    "Description",
    "Effect",
    "Explanation",
    "Extent",
    "Lever",
    "OmittedVariableBias",
    "Sensitivity",
    "Survey",
    "describe",
    "explain",
    "omitted_variable_bias",
    "sensitivity",
    "slopes",
]
