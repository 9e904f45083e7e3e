"""`balance`: whether the arms of an experiment were alike before it, and whether they lost people alike."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.blocks.accumulators import RunningVariance
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import Levels, seen_levels
from leastwise.design.design import Design
from leastwise.document.formatting import number, p_value
from leastwise.document.parts import Grid, Lines, Part
from leastwise.document.plain import plain, records
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError, counted, suggestion
from leastwise.estimators.least_squares import LeastSquares
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, render
from leastwise.formula.terms import Formula, Variable
from leastwise.hints import keyword
from leastwise.io.frames import Data, build_frame
from leastwise.io.inputs import Input
from leastwise.io.origin import Origin
from leastwise.margins.records import Record
from leastwise.margins.wording import as_names
from leastwise.model.fit import Fit, run
from leastwise.model.sampling import open_sample
from leastwise.model.specification import Specification, names_in
from leastwise.vcov.records import BONFERRONI, Test, TestName

MAX_ARMS, MAX_LEVELS = 20, 50
JOINT, ALIKE = "Joint test of balance", "the variables do not predict the arm"


@dataclass(frozen=True)
class Comparison:
    """One variable in one arm. The last four compare it with the control arm, and are NaN for that arm itself."""

    variable: str
    arm: str
    count: int
    mean: float
    sd: float
    difference: float = math.nan
    std_error: float = math.nan
    std_difference: float = math.nan
    p_value: float = math.nan


@dataclass(frozen=True, eq=False, repr=False)
class Balance(Record):
    """`arms` are the labels of `by`, with the control first. `joint` tests all the variables at once.

    `comparisons` and `losses` have a row of entries for each variable, one for each arm. `method` says in words how
    the differences were tested. `labels` are those of the files that were read.
    """

    by: str
    arms: tuple[str, ...]
    comparisons: tuple[tuple[Comparison, ...], ...]
    losses: tuple[tuple[Comparison, ...], ...]
    joint: Test
    method: str
    library: str
    labels: Mapping[str, str]
    origin: Origin

    @property
    def variables(self) -> Any:
        """A frame of `variable`, `arm`, `count`, `mean` and `sd`, and against the control arm the `difference`, its
        `std_error`, `std_difference` and `p_value`."""
        return build_frame(self.library, _columns(self.comparisons))

    @property
    def attrition(self) -> Any:
        """The same frame for the share of each arm that lacks a value."""
        return build_frame(self.library, _columns(self.losses))

    @property
    def sizes(self) -> list[int]:
        """The rows in each arm."""
        return [one.count for one in self.losses[0]]

    @property
    def shown(self) -> list[tuple[Comparison, ...]]:
        """The variables, and any attrition that there is."""
        return [*self.comparisons, *(row for row in self.losses if any(one.mean for one in row))]

    def headings(self, difference: str) -> list[str]:
        """An arm that is only a number is named with its column."""
        arms = [f"{self.by} = {arm}" if arm.lstrip("-").isdigit() else arm for arm in self.arms]
        against = [f"{arm}: " if len(arms) > 2 else "" for arm in arms[1:]]
        return [*arms, *(own + name for own in against for name in (difference, "p"))]

    def to_dict(self) -> dict[str, Any]:
        tables = {"variables": records(_columns(self.comparisons)), "attrition": records(_columns(self.losses))}
        return dict(plain({"by": self.by, "arms": self.arms, **tables, "joint": self.joint, "method": self.method}))

    def _parts(self) -> list[Part]:
        control, *others = self.arms
        header = ["Variable", *self.headings("Std. diff.")]
        rows = [
            [
                row[0].variable,
                *(number(one.mean) for one in row),
                *(cell for one in row[1:] for cell in (_two_decimals(one.std_difference), p_value(one.p_value))),
            ]
            for row in self.shown
        ]
        rows.append(["Rows", *(f"{size:,}" for size in self.sizes), *[""] * (2 * len(others))])
        heading = f"Means by {self.by}, and differences from {self.by} = {control}"
        return [heading, Grid(header, rows), Lines([self.joint.sentence(), self.method])]


def _two_decimals(value: float) -> str:
    return "." if math.isnan(value) else f"{value:z.2f}"


def _columns(table: Sequence[Sequence[Comparison]]) -> dict[str, Any]:
    columns = {own.name: [getattr(one, own.name) for row in table for one in row] for own in fields(Comparison)}
    return {name: values if name in ("variable", "arm") else np.array(values) for name, values in columns.items()}


def _by_arm(design: Design, arms: Variable, rows: Rows) -> dict[int, tuple[int, RunningVariance]]:
    codes, values, found = design.codes(arms, rows.block), design.outcome(rows.block), {}
    for arm in np.unique(codes).tolist():
        weights = None if rows.sqrt_weights is None else rows.sqrt_weights[codes == arm] ** 2
        found[arm] = int(np.count_nonzero(codes == arm)), RunningVariance.of(values[codes == arm], weights)
    return found


@dataclass(frozen=True, eq=False)
class _Experiment:
    """`arms` are the levels of `by`, with the control first. `options` are those of each regression."""

    data: Input
    by: str
    arms: Levels
    blocks: tuple[str, ...]
    options: Mapping[str, Any]

    def _call(self, formula: Formula, **options: Any) -> Specification:
        return Specification.of(LeastSquares, str(formula), self.data, {**self.options, **options})

    def _fit(self, formula: Formula, **options: Any) -> Fit | None:
        """Within the blocks. Rows were assigned one by one unless in clusters, so blocks imply no clustering."""
        within = replace(formula, effects=(self.blocks,), intercept=False) if self.blocks else formula
        try:
            return run(self._call(within, vcov=None if self.options["cluster"] else "HC2-BM", **options))
        except LeastwiseError:
            return None

    def compare(self, name: str, values: Expression) -> tuple[tuple[Comparison, ...], Fit | None]:
        arms = Variable.of(Call("C", Name(self.by)))
        call = self._call(formula := Formula(Variable.of(values), ((arms,),)))
        sample = open_sample(call, call.parsed()).raw()
        names = sample.design.levels[arms].names
        found = {names[code]: own for code, own in sample.fold(partial(_by_arm, sample.design, arms)).items()}
        indicators = [_is(self.by, self.arms, at) for at in range(1, len(self.arms))]
        fit = self._fit(replace(formula, terms=tuple((Variable.of(one),) for one in indicators)))
        means = [_summary(name, arm, found.get(arm)) for arm in self.arms.names]
        tested = (_tested(one, means[0], fit, render(term)) for one, term in zip(means[1:], indicators, strict=True))
        return (means[0], *tested), fit

    def joint(self, variables: Sequence[str]) -> Test:
        """Each arm beside the control arm: its indicator on all the variables."""
        tests, terms = [], tuple((Variable.of(Name(name)),) for name in variables)
        for at in range(1, len(self.arms)):
            pair = Operation("|", (_is(self.by, self.arms, 0).argument, _is(self.by, self.arms, at).argument))
            fit = self._fit(Formula(Variable.of(_is(self.by, self.arms, at)), terms), where=render(pair, runnable=True))
            tests.append(
                fit.f if fit else Test(JOINT, ALIKE, math.nan, None, math.nan, note="Too few rows are complete.")
            )
        first = min(tests, key=lambda test: test.p if test.p >= 0 else 2.0)
        if len(tests) == 1:
            return replace(first, name=JOINT, null=ALIKE)
        return replace(
            first, name=TestName(JOINT, BONFERRONI), null=ALIKE, p=float(np.minimum(first.p * len(tests), 1.0))
        )


def _is(column: str, levels: Levels, at: int) -> Call:
    label = levels.labels[at]
    value = label_text(label, levels.dated) if isinstance(label, str) or levels.dated else float(label)
    return Call("I", Operation("==", (Name(column), Constant(value))))


def _summary(name: str, arm: str, found: tuple[int, RunningVariance] | None) -> Comparison:
    if found is None:
        return Comparison(name, arm, 0, math.nan, math.nan)
    count, own = found
    sd = math.sqrt(own.squares / own.count * count / (count - 1)) if count > 1 else math.nan
    return Comparison(name, arm, count, float(own.mean), sd)


def _tested(one: Comparison, control: Comparison, fit: Fit | None, term: str) -> Comparison:
    """The difference is standardised by the root mean of the two variances (Imbens and Rubin 2015)."""
    if fit is None or term not in fit.coef or not control.count:
        return one
    spread = math.sqrt((one.sd**2 + control.sd**2) / 2)
    standardised = fit.coef[term] / spread if spread > 0 else math.nan
    return replace(
        one, difference=fit.coef[term], std_error=fit.se[term], std_difference=standardised, p_value=fit.p[term]
    )


def _arms(levels: Levels, by: str, control: Any) -> Levels:
    if not 2 <= len(levels) <= MAX_ARMS:
        raise LeastwiseError(f"{by!r} has {counted(len(levels), 'value')}, but an experiment has 2 to {MAX_ARMS} arms.")
    if (first := 0 if control is None else levels.position(control)) is None:
        raise LeastwiseError(f"{by!r} has no arm {control!r}. {suggestion(str(control), levels.names)}")
    return levels.take([first, *range(first), *range(first + 1, len(levels))])


def _measures(names: Sequence[str], categories: Mapping[str, Levels]) -> Iterator[tuple[str, Expression]]:
    """A category is compared by the share of each level, or of the second of two."""
    for name in names:
        if (levels := categories.get(name)) is None:
            yield name, Name(name)
        elif len(levels) > MAX_LEVELS:
            raise LeastwiseError(
                f"{name!r} has {len(levels):,} levels, and balance takes up to {MAX_LEVELS}. Leave it out."
            )
        else:
            yield from (
                (f"{name}: {levels.names[at]}", _is(name, levels, at)) for at in range(len(levels) == 2, len(levels))
            )


def _method(fits: Sequence[Fit], blocks: Sequence[str], weights: str | None) -> str:
    errors = f" Standard errors: {fits[0].variance.described(counts=False)}." if fits else ""
    within = f", and within blocks of {'^'.join(blocks)}" if blocks else ""
    weighted = f" Weighted by {weights}." if weights else ""
    return f"Differences are in standard deviations{within}.{weighted}{errors}"


def balance(
    data: Data,
    columns: str | Sequence[str],
    *,
    by: str,
    cluster: str | None = None,
    blocks: str | Sequence[str] | None = None,
    outcome: str | Sequence[str] | None = None,
    control: Any = None,
    weights: str | None = None,
) -> Balance:
    """Compare the arms of an experiment on what was measured before it, and on who was lost.

    Each p-value is from a regression of the variable on the arms, with `ols`'s default errors. The joint test regresses
    the arm on all the variables.

    Args:
        data: Anything that `ols` takes.
        columns: The variables to compare. A category is compared by the share of each level.
        by: The column of the arms.
        cluster: The groups that were assigned together, such as schools.
        blocks: The column, or columns, within whose groups the arms were drawn.
        outcome: Columns whose missing values are attrition. If not given, it counts rows that lack any of `columns`.
        control: The arm that the others are compared with; the first if not given.
        weights: As for `ols`.

    Returns:
        A `Balance`, with the frames `variables` and `attrition` and the test `joint`. `table` takes it.

    Example:
        >>> found = lw.balance(lw.example("wages"), ["education", "region"], by="metro")
        >>> found.joint.p < 0.001
        True
    """
    given, blocking = Input.of(data), () if blocks is None else names_in(blocks, "blocks")
    if not isinstance(by, str):
        raise LeastwiseError(f"by takes the name of one column, not {type(by).__name__}.")
    names, outcomes = names_in(columns, "columns"), () if outcome is None else names_in(outcome, "outcome")
    if not names or by in (*names, *outcomes, *blocking):
        raise LeastwiseError("Name at least one column to compare, and give the arms only as " + keyword("by") + ".")
    given.require([*outcomes, *blocking])
    source = given.open([*names, by], [by])[0]
    levels = seen_levels(source, [by, *(name for name in names if name in source.text_columns)])
    experiment = _Experiment(
        given, by, _arms(levels.pop(by), by, control), blocking, {"cluster": cluster, "weights": weights}
    )
    compared = [experiment.compare(*measure) for measure in _measures(names, levels)]
    lacking = {f"Lacks {name}": [name] for name in outcomes} or {"Lacks any of these": list(names)}
    losses = [experiment.compare(label, _lacks_any(own))[0] for label, own in lacking.items()]
    return Balance(
        by=by,
        arms=tuple(experiment.arms.names),
        comparisons=tuple(row for row, _ in compared),
        losses=tuple(losses),
        joint=experiment.joint(names),
        method=_method([fit for _, fit in compared if fit], blocking, weights),
        library=given.library,
        labels=as_names(given.labels),
        origin=given.origin,
    )


def _lacks_any(names: Sequence[str]) -> Expression:
    """Halved again and again, so that a long list nests little."""
    if len(names) == 1:
        return Call("missing", Name(names[0]))
    return Call("I", Operation("|", (_lacks_any(names[: len(names) // 2]), _lacks_any(names[len(names) // 2 :]))))
