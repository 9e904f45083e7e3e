"""The record that every hypothesis test returns."""

from dataclasses import dataclass

import numpy as np

from leastwise.document.parts import Displayed, Line, Part

BONFERRONI = "Bonferroni"


class TestName(str):
    """Such as "RESET, classical F": the test's `family`, and then its variants."""

    __test__ = False
    family: str
    variants: tuple[str, ...]

    def __new__(cls, name: str, *variants: str) -> "TestName":
        whole = super().__new__(cls, ", ".join([name, *variants]))
        whole.family = name.family if isinstance(name, TestName) else name
        whole.variants = variants
        return whole


@dataclass(frozen=True, repr=False)
class Test(Displayed):
    """A hypothesis test.

    Attributes:
        name, null: The test with its variant, and its null hypothesis in words.
        statistic, distribution, df, p: `df` is a pair for an F statistic. All are NaN if the test does not apply.
        note: More on the variant, or why the test does not apply.

    Example:
        >>> test = lw.ols("wage ~ education + tenure", lw.example("wages")).f
        >>> test.p < 0.001
        True
    """

    __test__ = False

    name: str
    null: str
    statistic: float
    df: float | tuple[float, float] | None
    p: float
    distribution: str = "F"
    note: str = ""

    @property
    def family(self) -> str:
        """The name without its variants."""
        return self.name.family if isinstance(self.name, TestName) else self.name

    @property
    def figures(self) -> list[str]:
        """The statistic and the p-value, each in a few characters."""
        if np.isnan(self.statistic):
            return ["not available"]
        degrees = self.df if isinstance(self.df, tuple) else () if self.df is None else (self.df,)
        shown = ", ".join(f"{df:.{0 if df >= 100 or df == round(df) else 1}f}".replace("inf", "∞") for df in degrees)
        value = f"{self.statistic:,.0f}" if 1e4 <= abs(self.statistic) < 1e9 else f"{self.statistic:.4g}"
        statistic = f"{self.distribution}({shown}) = {value}" if shown else f"{self.distribution} = {value}"
        return (
            [statistic] if np.isnan(self.p) else [statistic, "p < 1e-300" if self.p < 1e-300 else f"p = {self.p:.3g}"]
        )

    @property
    def result(self) -> str:
        """The statistic and p-value in a few characters."""
        return ", ".join(self.figures)

    def sentence(self) -> str:
        return f"{self.name} (null: {self.null}): {self.result}" + (". " + self.note if self.note else "")

    def _parts(self) -> list[Part]:
        return [Line(self.sentence())]
