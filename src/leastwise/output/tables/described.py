"""A paper's table of summary statistics, from the result of `describe`."""

from collections.abc import Iterator, Mapping, Sequence

from leastwise.document.plain import records
from leastwise.errors import LeastwiseError
from leastwise.margins.description import Description
from leastwise.output.tables.content import Content, Estimates, Row, decimals_for, figure, one_line
from leastwise.output.tables.result import Table

_HEADINGS = {"count": "N", "mean": "Mean", "sd": "SD", "min": "Min", "max": "Max"}


def _numbers(own: Mapping[str, float | None], *names: str) -> dict[str, float]:
    return {name: float("nan" if (value := own[name]) is None else value) for name in names}


def _overall(description: Description, labels: Mapping[str, str], digits: int | None) -> Iterator[Estimates]:
    for record in records(description.tables["summary"]):
        own, label = _numbers(record, *_HEADINGS), labels[record["variable"]]
        decimals = decimals_for(own["mean"], own["sd"]) if digits is None else digits
        cells = [figure(value, 0 if name == "count" else decimals) for name, value in own.items()]
        yield Estimates(record["variable"], label, [{"value": value} for value in own.values()], [Row(label, cells)])


def _by_group(description: Description, labels: Mapping[str, str], digits: int | None) -> Iterator[Estimates]:
    variables: dict[str, list[dict[str, float]]] = {}
    for record in records(description.tables["groups"]):
        variables.setdefault(record["variable"], []).append(_numbers(record, "mean", "sd", "count"))
    for name, groups in variables.items():
        decimals = max(decimals_for(own["mean"], own["sd"]) for own in groups) if digits is None else digits
        rows = [
            Row(labels[name], [figure(own["mean"], decimals) for own in groups]),
            Row("", [figure(own["sd"], decimals, "(", ")") for own in groups]),
            Row("", [figure(own["count"], 0) for own in groups]),
        ]
        yield Estimates(name, labels[name], groups, rows)


def description_table(
    description: Description, labels: Mapping[str, str], digits: int | None, title: str, notes: Sequence[str]
) -> Table:
    """The numeric columns: overall, or in each group if the description has groups."""
    tables, given = description.tables, {**description.labels, **labels}
    if "summary" not in tables:
        raise LeastwiseError("A table of summary statistics needs a numeric column. Describe at least one.")
    shown = {name: one_line(given.get(name) or name) for name in tables["summary"]["variable"]}
    if description.by is not None and "groups" in tables:
        header, reported = list(dict.fromkeys(tables["groups"]["group"])), ["mean", "sd", "count"]
        by = given.get(description.by) or description.by
        notes = [f"Means by {by}, with standard deviations in parentheses and counts below them.", *notes]
        estimates = _by_group(description, shown, digits)
    else:
        header, reported, estimates = list(_HEADINGS.values()), ["value"], _overall(description, shown, digits)
    content = Content(
        title=one_line(title),
        header=[list(map(one_line, header))],
        formulas=[""] * len(header),
        estimates=list(estimates),
        reported=reported,
        summary=[],
        notes=list(map(one_line, notes)),
        stars=(),
    )
    return Table(content, [description.origin])
