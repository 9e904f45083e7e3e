"""Tests of a fit's assumptions, and `check`, which turns them into verdicts and remedies."""

from leastwise.diagnostics.checking import check
from leastwise.diagnostics.findings import Check, Finding, Remedy
from leastwise.diagnostics.remedies.changes import Change
from leastwise.diagnostics.tests.collinearity import condition_index, vif
from leastwise.diagnostics.tests.dispersion import overdispersion
from leastwise.diagnostics.tests.hausman import hausman
from leastwise.diagnostics.tests.heteroskedasticity import breusch_pagan, white
from leastwise.diagnostics.tests.instruments import effective_f, sargan, weak_instruments, wu_hausman
from leastwise.diagnostics.tests.normality import jarque_bera, kolmogorov_smirnov, shapiro_wilk
from leastwise.diagnostics.tests.outliers import influence
from leastwise.diagnostics.tests.reset import reset
from leastwise.diagnostics.tests.serial import breusch_godfrey, durbin_watson, ljung_box
from leastwise.diagnostics.tests.unit_roots import dickey_fuller, engle_granger

__all__ = [
    "Change",
    "Check",
    "Finding",
    "Remedy",
    "breusch_godfrey",
    "breusch_pagan",
    "check",
    "condition_index",
    "dickey_fuller",
    "durbin_watson",
    "effective_f",
    "engle_granger",
    "hausman",
    "influence",
    "jarque_bera",
    "kolmogorov_smirnov",
    "ljung_box",
    "overdispersion",
    "reset",
    "sargan",
    "shapiro_wilk",
    "vif",
    "weak_instruments",
    "white",
    "wu_hausman",
]
