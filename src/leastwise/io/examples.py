"""The real data sets that come with the package. Their sources are in examples/CREDITS.md."""

from pathlib import Path

from leastwise.errors import LeastwiseError, suggestion

EXAMPLES = ("wages", "macro", "schooling", "airfares", "homicides")


def example(name: str) -> Path:
    """The path of a bundled CSV file of US data.

    "wages" is workers in 1976, "macro" the economy by quarter, "schooling" young men and their parents' education,
    "airfares" a panel of airline routes, and "homicides" one of states that passed a law in different years.

    Args:
        name: "wages", "macro", "schooling", "airfares" or "homicides".

    Returns:
        The path of a CSV file.

    Example:
        >>> lw.example("wages").name
        'wages.csv'
    """
    if name not in EXAMPLES:
        raise LeastwiseError(f"There is no example {name!r}. {suggestion(str(name), EXAMPLES)}")
    return Path(__file__).parents[1] / "examples" / f"{name}.csv"


def example_name(paths: list[Path]) -> str | None:
    return next((name for name in EXAMPLES if paths == [example(name)]), None)
