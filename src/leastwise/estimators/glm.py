"""Logit, probit and Poisson regression."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from leastwise.blocks.chunks import Chunk
from leastwise.blocks.sources import MemorySource
from leastwise.design.design import Design
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, counted, listing
from leastwise.estimators.estimator import Estimator, Option
from leastwise.estimators.irls import Iterate, ScoringStep, first_predictor, for_later_passes, iterates
from leastwise.estimators.likelihoods import Counts, Likelihood, Logistic, Normal
from leastwise.estimators.predictor import LinearPredictor
from leastwise.estimators.separation import (
    Separation,
    find_separation,
    without_constant_groups,
    without_separated,
)
from leastwise.estimators.short_groups import corrected
from leastwise.estimators.solution import Extras, Solution
from leastwise.formula.terms import Formula
from leastwise.hints import keyword

# A large fit starts from the estimates on at least this many rows: a file's first, or every so many of a frame's.
# The step is a prime.
SUBSAMPLE_ROWS, SUBSAMPLE_STEP = 3500, 29
# Separation is looked for from this step on, since Newton's method is often slow at first.
PATIENCE = 6
_OFFSET = Option("offset", "text", "TERM", "Added to the linear predictor with a coefficient of 1, such as 'log(pop)'.")
_CORRECTION = Option("correction", "text", "none", "Leave in the bias that absorbed effects in short groups cause.")


@dataclass(frozen=True, eq=False)
class LikelihoodResults(Extras):
    """`separated` pairs some terms with the rows that they predict. `correction` names the cure for short groups.

    An average effect is multiplied by `scale`. With `full_design`, it also counts the groups that were left out
    because their outcome never varies, in which nothing has an effect.
    """

    separated: tuple[tuple[list[str], int], ...] = ()
    correction: str = ""
    scale: float = 1.0
    full_design: Design | None = None

    def lines(self) -> list[str]:
        return [f"The bias from short groups is removed by {self.correction}."] if self.correction else []

    def clause(self) -> str:
        return f", with {self.correction} against the bias from short groups" if self.correction else ""

    def notes(self) -> list[str]:
        return [
            f"Separation: the outcome of {counted(rows, 'row')} is predicted perfectly by "
            f"{listing(terms, prose=True) or 'the absorbed effects'}. The effect there has no finite estimate, so the "
            "fit describes the other rows."
            for terms, rows in self.separated
        ]


def _is_share(design: Design, rows: Rows) -> int:
    outcome = design.outcome(rows.block)
    return int(((outcome > 0) & (outcome < 1)).any())


@dataclass(frozen=True, eq=False)
class GeneralisedLinear(Estimator):
    """The mean is a function of x'β + offset, and β solves Σ x·w·(y - μ)(dμ/dη)/V(μ) = 0.

    That needs only the mean to be right (Gourieroux, Monfort and Trognon 1984), so the default errors are robust.
    """

    corrects: bool = True

    likelihood: ClassVar[Likelihood]
    absorbs_effects = has_leverage = orthogonal_residuals = True

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        if options.get("correction", "none") != "none":
            raise LeastwiseError("The only choice is " + keyword("correction", "none") + "; the default corrects.")
        return cls("correction" not in options)

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        found: list[Separation] = []
        last, design = self._from_subsample(sample), sample.design
        while last is None:
            sample, mean = without_constant_groups(sample, self.likelihood)
            last, separation = self._maximised(sample, first_predictor(sample, self.likelihood, mean))
            if separation:
                found.append(separation)
                sample, last = without_separated(sample, separation, last.solution.factor.moments.rows), None
        last, results = self._corrected(last, design)
        estimate = replace(last.solution.estimate, classical=np.eye(len(last.solution.coef)), known_scale=True)
        results = replace(results, separated=tuple((one.terms, len(one.rows)) for one in found))
        return for_later_passes(last), replace(last.solution, estimate=estimate, extras=results)

    def _steps(self, sample: Sample, start: LinearPredictor) -> Iterator[Iterate]:
        step = partial(ScoringStep, self.likelihood, name=sample.design.names[-1])
        if sample.fixed_effects and not self.likelihood.canonical:
            # Scoring throws about a group with an unlikely outcome. It then only gives the errors their weights.
            for last in iterates(sample, start, partial(step, newton=True)):
                yield last._replace(converged=False)
            sample, start = last.sample, last.after
        yield from iterates(sample, start, step)

    def _maximised(self, sample: Sample, start: LinearPredictor) -> tuple[Iterate, Separation | None]:
        for count, last in enumerate(self._steps(sample, start), 1):
            if count >= PATIENCE and last.slow and (separation := find_separation(last, self.likelihood)):
                return last, separation
        return last, None

    def _from_subsample(self, sample: Sample) -> Iterate | None:
        """None unless some of the rows give a finite estimate of every term, from which all the rows soon converge."""
        design, step = sample.design, SUBSAMPLE_STEP if sample.source.only_chunk else 1
        if sample.fixed_effects or design.formula.has_lags or (chunk := sample.source.first_chunk()) is None:
            return None
        if chunk.length < step * max(SUBSAMPLE_ROWS, 100 * design.width):
            return None
        rows = np.arange(0, chunk.length, step)
        some = Chunk({name: column.take(rows) for name, column in chunk.columns.items()}, positions=rows)
        part = replace(sample, source=MemorySource(some), fingerprint=Fingerprint())
        with suppress(LeastwiseError):
            start = first_predictor(part, self.likelihood, without_constant_groups(part, self.likelihood)[1])
            last, separation = self._maximised(part, start)
            if not separation and not last.solution.dropped_terms:
                steps = islice(self._steps(sample, last.after), 2 * PATIENCE)
                return next((step for step in steps if step.converged), None)
        return None

    def _corrected(self, last: Iterate, design: Design) -> tuple[Iterate, LikelihoodResults]:
        effects, nobs = last.sample.fixed_effects, last.solution.estimate.nobs
        if effects is None or not self.likelihood.binary:
            return last, LikelihoodResults()
        method = ""
        if self.corrects:
            shares = last.sample.raw().fold(partial(_is_share, last.sample.design))
            last, method = corrected(last, self.likelihood, zero_or_one=not shares)
        # As in a variance, each effect uses up a row.
        return last, LikelihoodResults((), method, nobs / max(nobs - effects.rank, 1) if method else 1.0, design)


@dataclass(frozen=True, eq=False)
class Poisson(GeneralisedLinear):
    name = method = "poisson"
    title = description = "Poisson regression"
    abbreviation = "Poisson"
    likelihood, options = Counts(), (_OFFSET,)
    summary = "Poisson regression, for counts and other amounts that may be zero."
    examples = (
        'example:wages "dependents ~ education + married"',
        'example:airfares "passengers ~ log(fare) | route + year" --time year',
    )


@dataclass(frozen=True, eq=False)
class Logit(GeneralisedLinear):
    name = method = "logit"
    title = abbreviation = "Logit"
    description = "logistic regression"
    likelihood, options = Logistic(), (_OFFSET, _CORRECTION)
    summary = "Logistic regression, for a binary outcome or a share."
    examples = ('example:wages "married ~ education + experience + gender"',)


@dataclass(frozen=True, eq=False)
class Probit(GeneralisedLinear):
    name = method = "probit"
    title = abbreviation = "Probit"
    description = "probit regression"
    likelihood, options = Normal(), (_OFFSET, _CORRECTION)
    summary = "Probit regression, for a binary outcome or a share."
    examples = ('example:wages "I(wage > 5) ~ education + experience + gender"',)
