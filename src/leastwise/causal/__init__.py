"""Causal graphs, and what they say about which variables belong in a regression."""

from leastwise.causal.dag import Dag
from leastwise.causal.instruments import InstrumentJudgement
from leastwise.causal.judgement import Judgement
from leastwise.causal.review import ControlReview, review_controls
from leastwise.causal.roles import Role

__all__ = ["ControlReview", "Dag", "InstrumentJudgement", "Judgement", "Role", "review_controls"]
