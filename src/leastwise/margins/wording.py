"""How the outcome and each focal variable are named, and the scale on which their changes are read."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leastwise.blocks.columns import label_text
from leastwise.design.design import labelled
from leastwise.document.formatting import number, percent
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, render
from leastwise.margins.focal import LOGS, is_condition
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile
from leastwise.model.fit import Fit

# Spelled out, since the calendar module follows the locale and the sentences do not.
SEASONS = {
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "month": [
        "January",
        "February",
        "March",
        "April",
        "May",
        "June",
        "July",
        "August",
        "September",
        "October",
        "November",
        "December",
    ],
    "quarter": [f"the {rank} quarter" for rank in ("first", "second", "third", "fourth")],
}


def figure(value: float, digits: int = 3) -> str:
    """Without trailing zeros, for a value of a variable."""
    text = number(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text[1:] and "e" not in text else text


def capital(text: str) -> str:
    return text[0].upper() + text[1:]


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + (
        "infinity" if value == math.inf else "-infinity" if value == -math.inf else number(value, 3)
    )


def as_names(labels: Mapping[str, str]) -> dict[str, str]:
    """A file's labels, without those such as "=1 if female", which define a column and are no use as its name."""
    return {name: text for name, text in labels.items() if not re.match(r"\s*(=\s*1\b|1\s*=|1\s+if\b)", text)}


def _singular(units: str) -> str:
    return re.sub(r"^([a-z]{2,}(?:ch|sh|x))es\b|^([a-z]{2,}[a-hj-rtv-z])s\b", lambda word: word[1] or word[2], units)


def _log_of_base(expression: Expression, functions: tuple[str, ...] = LOGS) -> float | None:
    """For a logarithm, the factor that makes it a natural one."""
    if not isinstance(expression, Call) or expression.function not in functions:
        return None
    return math.log(expression.option("base") or {"log2": 2, "log10": 10}.get(expression.function, math.e))


def is_shifted_log(expression: Expression) -> bool:
    """Such as log1p(y), log(y + 1) or asinh(y), whose slopes change with the units of y (Chen and Roth 2024)."""
    if not isinstance(expression, Call):
        return False
    inner = expression.argument
    shifted = (
        isinstance(inner, Operation)
        and inner.operator == "+"
        and any(isinstance(one, Constant) for one in inner.operands)
    )
    return expression.function in ("log1p", "asinh") or (expression.function in LOGS and shifted)


def _without_log(expression: Expression) -> tuple[Expression, float | None]:
    """A log commutes with a lag, so `lag(log(x))` is the log of `lag(x)`."""
    if isinstance(expression, Call) and expression.function == "lag":
        inner, factor = _without_log(expression.argument)
        return Call("lag", inner, expression.options), factor
    factor = _log_of_base(expression)
    return (expression.argument, factor) if isinstance(expression, Call) and factor else (expression, None)


def _growth(expression: Expression) -> float | None:
    """For the difference of a logarithm, lagged or not, the factor that makes it a natural one."""
    if not isinstance(expression, Call) or expression.function not in ("lag", "diff"):
        return None
    return _growth(expression.argument) if expression.function == "lag" else _log_of_base(expression.argument)


@dataclass(frozen=True)
class Vocabulary:
    """Labels and units, by column."""

    labels: Mapping[str, str]
    units: Mapping[str, str]

    def name(self, expression: Expression) -> str:
        text = render(expression)
        if text in self.labels:
            return self.labels[text]
        if not isinstance(expression, Call) or expression.function not in ("lag", "diff", "C", "I", "center"):
            return text
        steps, inner = expression.option("steps", 1), expression.argument
        periods = "one period" if abs(steps) == 1 else f"{abs(steps)} periods"
        if expression.function == "lag":
            return f"{self.name(inner)} {periods} {'earlier' if steps > 0 else 'later'}"
        if expression.function == "diff":
            logged, factor = _without_log(inner)
            span = f" over {periods}" if steps != 1 else ""
            return f"{'growth' if factor else 'change'} in {self.name(logged)}{span}"
        return self.name(inner)

    def noun(self, expression: Expression) -> str:
        """The name, with arithmetic in brackets so that it reads as one thing."""
        name = self.name(expression)
        return f"({name})" if isinstance(expression, Operation) and name == render(expression) else name

    def unit(self, expression: Expression) -> str:
        while isinstance(expression, Call) and expression.function in ("lag", "diff", "I", "center"):
            expression = expression.argument
        return self.units.get(render(expression), "")


@dataclass(frozen=True)
class Outcome:
    """A change of 1 in the formula's left-hand side is `factor` on the natural scale: logs, shares or units."""

    name: str
    mode: Literal["level", "log", "growth", "probability"]
    units: str
    factor: float = 1.0
    quantile: float | None = None

    @classmethod
    def of(cls, fit: Fit, binary: bool, words: Vocabulary, *, on_response: bool) -> "Outcome":
        expression, quantile = fit.design.formula.outcome.expression, fit.estimator.quantile
        condition = expression.argument if isinstance(expression, Call) and expression.function == "I" else expression
        event = words.name(expression) + ("" if is_condition(condition) else " = 1")
        if (likelihood := fit.estimator.likelihood) and not likelihood.binary:
            return cls(words.noun(expression), "level" if on_response else "log", words.unit(expression))
        if likelihood and not on_response:
            return cls(f"odds that {event}" if binary else f"odds of {words.noun(expression)}", "log", "")
        if likelihood and not binary:
            return cls(words.noun(expression), "probability", "percentage points")
        if is_shifted_log(expression):
            return cls(render(expression), "level", "", 1.0, quantile)
        inner, factor = _without_log(expression)
        if factor:
            return cls(words.noun(inner), "log", words.unit(inner), factor, quantile)
        if factor := _growth(expression):
            return cls(words.name(expression), "growth", "percentage points", factor, quantile)
        if isinstance(expression, Call) and expression.function == "scale":
            return cls(words.name(expression.argument), "level", "standard deviations", 1.0, quantile)
        if binary and quantile is None:
            return cls(f"probability that {event}", "probability", "percentage points")
        return cls(words.noun(expression), "level", words.unit(expression), 1.0, quantile)

    @property
    def scale(self) -> str:
        """What an effect's numbers count."""
        return "percent" if self.mode == "log" else self.units or "units"

    @property
    def statistic(self) -> str:
        """The outcome, or the quantile of it that the fit describes."""
        if self.quantile is None:
            return self.name
        if self.quantile == 0.5:
            return f"median {self.name}"
        rank = f"{100 * self.quantile:.10g}"
        ending = "th" if "." in rank or rank[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}.get(rank[-1], "th")
        return f"{rank}{ending} percentile of {self.name}"

    def convert(self, change: float) -> float:
        if self.mode != "log":
            return float(change * (1.0 if self.mode == "level" else 100 * self.factor))
        with np.errstate(over="ignore"):
            return float(100 * np.expm1(change * self.factor))

    def amount(self, value: float) -> str:
        return number(abs(value), 3) + ("%" if self.mode == "log" else f" {self.scale}")

    def brief(self, value: float) -> str:
        return signed(value) + {"log": "%", "level": ""}.get(self.mode, " points") * math.isfinite(value)

    def interval(self, low: float, high: float, level: float) -> str:
        return "" if math.isnan(low) else f" ({percent(level)} interval {self.span(low, high)})"

    def span(self, low: float, high: float) -> str:
        return f"{self.brief(low).removesuffix(' points')} to {self.brief(high)}"


@dataclass(frozen=True)
class Phrasing:
    """A variable in words. `change` is the rise that an effect is quoted for, which is `step` in its own scale.

    `log` is the factor that turns the variable into a natural log, and `growth` the same for a difference of logs.
    """

    key: str
    name: str
    focal: FocalVariable
    change: str = ""
    step: float = 1.0
    units: str = ""
    log: float | None = None
    growth: float | None = None
    dated: bool = False
    standardised: bool = False

    @classmethod
    def of(cls, profile: SampleProfile, focal: FocalVariable, words: Vocabulary) -> "Phrasing":
        if focal.category:
            return cls(focal.name, words.name(focal.expression), focal)
        inner, log = _without_log(focal.expression)
        key, name, units = render(inner), words.name(inner), words.unit(inner)
        if log:
            return cls(key, name, focal, f"a 1% rise in {name}", math.log(1.01) / log, units, log=log)
        if growth := _growth(inner):
            return cls(key, name, focal, f"one percentage point more {name}", 0.01 / growth, growth=growth)
        dated = profile.extents[focal.slot].dated
        units = "days" if dated else units
        step, standardised = _own_step(profile, focal)
        size = f"{figure(step)} {units if step != 1 else _singular(units)}".strip()
        if standardised:
            change = f"a rise of one standard deviation ({size}) in {name}"
        elif dated:
            change = f"a value of {name} that is {size} later"
        else:
            article = "the " if name.startswith("change in") else ""
            change = (
                f"a rise of {size} in {article}{name}" if units or step != 1 else f"a one-unit rise in {article}{name}"
            )
        return cls(key, name, focal, change, step, units, dated=dated, standardised=standardised)

    def natural(self, setting: float) -> float:
        """A setting in the variable's own units."""
        return math.exp(setting * self.log) if self.log else setting

    @property
    def _seasons(self) -> list[str]:
        """The names of its levels, if they are parts of the week or the year."""
        inner = labelled(self.focal.category) if self.focal.category else None
        return SEASONS.get(inner.function, []) if isinstance(inner, Call) else []

    def value(self, setting: float, digits: int = 4) -> str:
        if self.focal.levels is not None:
            level = self.focal.levels.names[int(setting)]
            return self._seasons[int(level) - 1] if self._seasons else level
        if self.dated:
            return label_text(round(setting), dated=True)
        if self.growth:
            return f"{figure(100 * setting * self.growth, 3)}%"
        return figure(self.natural(setting), 3 if self.log else digits)

    def at(self, setting: float) -> str:
        category = self.focal.category
        if is_condition(labelled(category) if category else self.focal.expression):
            return self.name if self.value(setting) == "1" else f"{self.name} is false"
        if self._seasons and isinstance(inner := labelled(category) if category else None, Call):
            return f"{render(inner.argument)} {'on a' if inner.function == 'weekday' else 'in'} {self.value(setting)}"
        return f"{self.name} = {self.value(setting)}"


def _own_step(profile: SampleProfile, focal: FocalVariable) -> tuple[float, bool]:
    """A variable that the formula only rescales, as in `I(x / 1000)` or `scale(x)`, is quoted in that scale."""
    jacobian = profile.jacobian
    parts = {part.variable: part for term in focal.terms for part in term.parts}
    own = [part for variable, part in parts.items() if focal.slot in jacobian.reads[variable]]
    if focal.curved or len(own) != 1 or len(jacobian.reads[own[0].variable]) != 1:
        return 1.0, False
    formula = jacobian.formulas[own[0].variable]
    if isinstance(formula, Name):
        return 1.0, False
    slope = abs(float(jacobian.factor(own[0], {focal.slot: np.zeros(1)}, focal)[0, 0]))
    standardised = isinstance(formula, Call) and formula.function == "scale"
    return (1 / slope, standardised) if 0 < slope < math.inf else (1.0, False)
