"""The regression on the untreated rows, from which the treated rows' untreated outcomes are imputed."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex
from leastwise.design.design import Design
from leastwise.design.selection import Cause
from leastwise.engine.demeaning import with_fixed_effects
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.fixed_effects import FixedEffects
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.did.panel import NO_COMPARISON, Panel
from leastwise.hints import keyword

# For each effect, a table with its groups along the last axis.
Tables = tuple[tuple[GroupIndex, Array], ...]


def added_up(tables: Tables, block: Block) -> Array:
    """For each row, the sum of its groups' entries."""
    own = (key.loaded(table.take(key.codes(block), axis=-1, mode="wrap"), block) for key, table in tables)
    return np.asarray(sum(own))


@dataclass(frozen=True, eq=False)
class _Unimputable:
    """Marks the rows whose effects the untreated rows leave open. Their `slack` does not cancel, or is NaN."""

    slack: Tables

    def __call__(self, block: Block) -> Array:
        return np.asarray(~(np.abs(added_up(self.slack, block)) < 1e-4))


def _slack(effects: FixedEffects) -> Tables:
    tables = effects.slack()
    for at in set(range(effects.count)) - effects.slopes.keys():
        tables[at][~effects.used[at]] = np.nan
    return tuple((key, table) for key, table in zip(effects.effects, tables, strict=True) if table.any())


@dataclass(frozen=True, eq=False)
class UntreatedFit:
    """`sample` has every row that can be imputed, and the untreated ones, with this fit's effects taken out.

    Its design lacks the treatment's column. `complete` says that no row had to be left out.
    """

    sample: Sample
    effects: FixedEffects
    factor: Factor
    complete: bool

    @classmethod
    def of(cls, sample: Sample, panel: Panel, clusters: tuple[GroupIndex, ...]) -> "UntreatedFit":
        """A unit with one untreated row stays, as that row is its baseline."""
        design, selection = sample.design, sample.recipe.selection
        controls = Design(replace(design.formula, terms=design.formula.terms[1:]), design.learned, design.levels)
        untreated = sample.without((Cause("treated"), panel.marking(panel.exposed))).changed(design=controls)
        untreated, factor = factorise(with_fixed_effects(untreated, clusters, singletons=True))
        assert untreated.fixed_effects is not None
        if slack := _slack(untreated.fixed_effects):
            selection = selection.without((NO_COMPARISON, _Unimputable(slack)))
        every = replace(untreated.changed(selection=selection), fingerprint=Fingerprint())
        found = cls(every, untreated.fixed_effects, factor, not slack)
        found._require_known_controls()
        return found

    @property
    def controls(self) -> Array:
        """The columns that have a coefficient."""
        return self.factor.kept[: self.factor.rank_before(self.sample.design.width - 1)]

    @property
    def basis(self) -> Array:
        """Of the controls, orthonormal on the untreated rows, as combinations of the working columns."""
        return self.factor.to_basis[: len(self.controls)]

    @property
    def residual(self) -> Array:
        """The combination that gives the outcome less its fitted or imputed value."""
        return self.factor.working_mix[:, -1]

    def _require_known_controls(self) -> None:
        """A control that is constant or collinear among the untreated rows must be so among the treated too."""
        design = self.sample.design
        if not len(dropped := np.setdiff1d(np.arange(1, design.width - 1), self.controls)):
            return
        left = np.sqrt(self.sample.fold(partial(_squares, self.factor.working_mix[:, dropped].T)))
        lengths = np.sqrt(self.sample.raw().fold(partial(_squares, np.eye(design.width))))
        for column in dropped[left > 1e-7 * (lengths @ np.abs(self.factor.mix[:, dropped]))]:
            raise LeastwiseError(
                f"The untreated rows cannot show the effect of {design.names[column]}, which varies only "
                "once units are treated. Leave it out, or its rows with " + keyword("where") + "."
            )


def _squares(combinations: Array, rows: Rows) -> Array:
    columns = rows.matrix.combine(combinations)
    return np.asarray(np.vecdot(columns, columns))
