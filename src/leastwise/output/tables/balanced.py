"""A paper's table of balance, from the result of `balance`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from leastwise.margins.balance import Balance, Comparison
from leastwise.output.tables.content import Cell, Content, Estimates, Figure, Row, decimals_for, figure, one_line
from leastwise.output.tables.result import Table


def _p(value: float) -> Cell:
    shown = Figure(value, 3)
    return "" if math.isnan(value) else replace(shown, value=0.001, opening="<") if value < 0.001 else shown


def _label(variable: str, labels: Mapping[str, str]) -> str:
    column, colon, level = variable.partition(": ")
    return one_line(labels.get(variable) or (labels.get(column) or column) + colon + level)


def _estimates(row: Sequence[Comparison], labels: Mapping[str, str], digits: int | None) -> Estimates:
    decimals = max(decimals_for(one.mean, one.sd) for one in row) if digits is None else digits
    tests = [value for one in row[1:] for value in (one.std_difference, one.p_value)]
    cells = [cell for one in row[1:] for cell in (figure(round(one.std_difference, 2), 2), _p(one.p_value))]
    label = _label(row[0].variable, labels)
    values = [*({"value": one.mean, "sd": one.sd} for one in row), *({"value": own, "sd": math.nan} for own in tests)]
    rows = [
        Row(label, [*(figure(one.mean, decimals) for one in row), *cells]),
        Row("", [*(figure(one.sd, decimals, "(", ")") for one in row), *[""] * len(cells)]),
    ]
    return Estimates(row[0].variable, label, values, rows)


def balance_table(
    balance: Balance, labels: Mapping[str, str], digits: int | None, title: str, notes: Sequence[str]
) -> Table:
    given, header = {**balance.labels, **labels}, balance.headings("Std. difference")
    blank = [""] * (len(header) - len(balance.arms))
    lead = f"Means by {given.get(balance.by) or balance.by}, with standard deviations in parentheses."
    content = Content(
        title=one_line(title),
        header=[list(map(one_line, header))],
        formulas=[""] * len(header),
        estimates=[_estimates(row, given, digits) for row in balance.shown],
        reported=["value", "sd"],
        summary=[
            Row("Observations", [*(Figure(size, 0) for size in balance.sizes), *blank], "nobs"),
            Row("Joint test", [*[""] * (len(header) - 1), _p(balance.joint.p)], "joint_p"),
        ],
        notes=list(map(one_line, [lead, f"Each arm is compared with {header[0]}.", balance.method, *notes])),
        stars=(),
    )
    return Table(content, [balance.origin])
