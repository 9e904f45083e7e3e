"""One regression per group."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.grouping import sort_order
from leastwise.blocks.levels import GroupIndex, index_groups
from leastwise.blocks.sources import MemorySource
from leastwise.blocks.threads import in_parallel
from leastwise.design.design import Design
from leastwise.design.learning import learn_design
from leastwise.design.selection import Selection, either, outside
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.estimators.batched import Batch, fit_batch
from leastwise.estimators.least_squares import LeastSquares
from leastwise.formula.expressions import Expression
from leastwise.formula.terms import Formula
from leastwise.io.frames import Data, Frame
from leastwise.io.inputs import Input
from leastwise.model.defaults import choose_covariance
from leastwise.model.fit import run
from leastwise.model.keywords import Vcov, checks_keywords, given_keywords
from leastwise.model.results import TIDY_COLUMNS, tidy_columns
from leastwise.model.sampling import open_columns, open_sample
from leastwise.model.specification import Specification, names_in
from leastwise.vcov.classical import Classical
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.distributions import t_critical, t_p_value
from leastwise.vcov.heteroskedastic import Heteroskedastic

BATCH_CELLS = 250_000
# A group this large gains nothing from batching.
MAX_BATCHED_ROWS = 50_000
_BATCHED_OPTIONS = frozenset({"vcov", "weights", "freq", "level", "exclude", "where"})
_RESULT_COLUMNS = ("term", *TIDY_COLUMNS, "nobs", "note")

Piece = dict[str, Array]


@dataclass(frozen=True, eq=False)
class _Groups:
    """Group i has the rows `order[starts[i]:][:counts[i]]` of the chunk, and is `present[i]` under the key."""

    chunk: Chunk
    present: Array
    order: Array
    starts: Array
    counts: Array

    @classmethod
    def of(cls, chunk: Chunk, key: GroupIndex, exclude: Sequence[int], where: Expression | None) -> "_Groups":
        codes = key.codes(Block.whole(chunk)) + 1
        unasked = outside(where, Block.whole(chunk)) if where else np.zeros(chunk.length, bool)
        unasked[[row for row in exclude if row < chunk.length]] = True
        codes[unasked] = 0
        counts = np.bincount(codes, minlength=1)
        order = np.arange(len(codes)) if (codes[1:] >= codes[:-1]).all() else sort_order(codes, key.size + 1)
        present = np.flatnonzero(counts[1:])
        if len(present) and (lost := counts[0] - np.count_nonzero(unasked)) > 0:
            warnings.warn(f"{lost:,} row(s) have no {key.name!r}, and are in no group.", LeastwiseWarning, stacklevel=4)
        if not len(present):
            raise LeastwiseError(f"No rows are left to fit: none of those asked for has a value of {key.name!r}.")
        present = present[key.sort_order(present)]
        return cls(chunk, present, order, np.cumsum(counts)[present], counts[present + 1])

    def batches(self, width: int) -> Iterator[Array]:
        """Groups of like size, a few at a time."""
        by_size = np.argsort(self.counts, kind="stable")
        sizes, start = self.counts[by_size], 0
        while start < len(sizes) and sizes[start] <= MAX_BATCHED_ROWS:
            alike = int(np.searchsorted(sizes, 1.3 * sizes[start], side="right"))
            stop = min(alike, start + 1 + BATCH_CELLS // (width * max(sizes[start], width)))
            yield by_size[start:stop]
            start = stop


@checks_keywords
def ols_by(
    formula: str,
    data: Data,
    *,
    by: str | Sequence[str],
    vcov: Vcov | None = None,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    time: str | None = None,
    panel: str | None = None,
    lags: int | None = None,
    level: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    exclude: Iterable[int] | None = None,
    where: str | None = None,
) -> Frame:
    """One regression for each group of rows, equal to separate calls of `ols`.

    Args:
        by: The column or columns that name the groups.
        formula, data, vcov, cluster, weights, freq, time, panel, lags, level, draws, seed,
            exclude, where: As for `ols`.

    Returns:
        A frame of the group keys, the columns of `tidy()`, `nobs` and `note`, sorted by group. A group that cannot
        be fitted, or a term that a group drops, has missing values and the reason in `note`.

    Example:
        >>> list(lw.ols_by("wage ~ education", lw.example("wages"), by="gender")["nobs"])
        [252, 252, 274, 274]
    """
    options = given_keywords(locals(), "formula", "data", "by")
    call, columns = Specification.of(LeastSquares, formula, data, options), names_in(by, "by")
    if not columns or set(columns) & set(_RESULT_COLUMNS):
        raise LeastwiseError(f"by needs a column, and not one named like a result ({', '.join(_RESULT_COLUMNS)}).")
    parsed = call.parsed(reserved=columns)
    stored, _, notes = open_columns(call, parsed, [*parsed.columns, *call.option_columns, *columns], columns)
    for note in notes:
        warnings.warn(note, LeastwiseWarning, stacklevel=3)
    (chunk,) = stored.gathered("One regression per group").chunks()
    source = MemorySource(chunk)
    key = index_groups(source, [columns])[columns]
    groups = _Groups.of(chunk, key, call.options.get("exclude", ()), call.expression("where"))
    pieces, terms = [], []
    remaining = np.ones(len(groups.present), bool)
    if _can_batch(call, parsed):
        selection = Selection(call.expression("weights"), call.options.get("freq"), call.expression("where"))
        design = learn_design(parsed, source, selection)
        terms = design.names[not parsed.intercept : -1]
        if terms and not design.learned:
            pieces = _batched(call, design, selection, groups)
            remaining[pieces[0]["group"]] = False
    pieces += _separately(call, parsed, groups, np.flatnonzero(remaining), terms)
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in ("group", *_RESULT_COLUMNS)}
    order = np.argsort(joined["group"], kind="stable")
    labels = key.label_columns(groups.present[joined["group"][order]])
    return call.input.build_frame(labels | {name: joined[name][order] for name in _RESULT_COLUMNS})


def _covariance(call: Specification) -> Covariance:
    return call.covariance or LeastSquares().default_covariance


def _can_batch(call: Specification, formula: Formula) -> bool:
    plain = not (formula.effects or formula.endogenous or formula.has_lags)
    return (
        plain and call.options.keys() <= _BATCHED_OPTIONS and isinstance(_covariance(call), Classical | Heteroskedastic)
    )


def _batched(call: Specification, design: Design, selection: Selection, groups: _Groups) -> list[Piece]:
    kind = _covariance(call)
    robust = kind if isinstance(kind, Heteroskedastic) else None

    def solve(members: Array) -> Batch:
        counts = groups.counts[members, None]
        steps = np.arange(counts.max())
        block = Block(groups.chunk, groups.order[groups.starts[members, None] + np.minimum(steps, counts - 1)].ravel())
        with np.errstate(all="ignore"):
            matrix, unknown = design.build(block)
            columns, shape = matrix.toarray(), (len(members), len(steps))
            weights, frequencies, unwanted = selection.weigh(block)
            if not np.isfinite(columns.sum()):
                unwanted = either(unwanted, matrix.incomplete())
                np.nan_to_num(columns, copy=False, posinf=0.0, neginf=0.0)
            unwanted = either(unwanted, unknown, (steps >= counts).ravel() if counts.min() < len(steps) else None)
            if unwanted is not None:
                weights = np.where(unwanted, 0.0, 1.0 if weights is None else weights)
            weights, frequencies = (
                None if v is None else np.nan_to_num(v, posinf=0.0).reshape(shape) for v in (weights, frequencies)
            )
            stacked = columns.reshape(-1, *shape).swapaxes(0, 1)
            return fit_batch(stacked, weights, frequencies, design.formula.intercept, robust)

    batches = list(groups.batches(design.width))
    if not batches:
        return [_piece(np.empty(0, int), [], 0, None)]
    batch = Batch(*map(np.concatenate, zip(*in_parallel(solve, batches), strict=True)))
    terms = np.array(design.names[not design.formula.intercept : -1], dtype=object)
    members = np.concatenate(batches)[batch.solved]
    coef, se, df, constant = (values[batch.solved].ravel() for values in batch[:4])
    distinct, inverse = np.unique(df, return_inverse=True)
    margin = t_critical(call.level, distinct)[inverse] * se
    notes = np.full(len(coef), None)
    notes[np.isnan(se)] = "There are as many parameters as rows, so there are no standard errors."
    notes[constant] = "Dropped: no variation in the rows used."
    values = (coef, se, coef / se, t_p_value(coef / se, df), coef - margin, coef + margin)
    piece = {"group": np.repeat(members, len(terms)), "term": np.tile(terms, len(members)), "note": notes}
    return [
        piece
        | {"nobs": np.repeat(batch.nobs[batch.solved], len(terms)), **dict(zip(TIDY_COLUMNS, values, strict=True))}
    ]


def _piece(group: Any, terms: Sequence[str], nobs: int, note: str | None) -> Piece:
    """Rows with no estimates."""
    count = len(terms)
    piece = {"group": np.resize(group, count), "term": np.array(terms, dtype=object), "nobs": np.full(count, nobs)}
    return (
        piece | {name: np.full(count, np.nan) for name in TIDY_COLUMNS} | {"note": np.full(count, note, dtype=object)}
    )


def _separately(
    call: Specification, formula: Formula, groups: _Groups, members: Array, terms: list[str]
) -> list[Piece]:
    """The groups that need the full engine. A mistake in the call itself is raised, not repeated for each."""
    options = {name: value for name, value in call.options.items() if name != "exclude"}
    pieces, failures = [], {}
    for member in members:
        rows = groups.order[groups.starts[member] :][: groups.counts[member]]
        data = Input(Chunk({name: column.take(rows) for name, column in groups.chunk.columns.items()}))
        try:
            fit = run(Specification(LeastSquares, str(formula), data, options, data.library))
        except LeastwiseError as error:
            failures[member] = error
            continue
        terms = terms or [*fit.terms, *fit.dropped_terms]
        piece = _piece(member, fit.terms, fit.nobs, None) | tidy_columns(list(fit.terms), fit.statistics.inference)
        piece["term"], notes = (
            np.array(fit.terms, dtype=object),
            " ".join(fit.notes) if np.isnan(fit.statistics.inference.se).any() or fit.dropped_terms else None,
        )
        piece["note"][np.isnan(fit.statistics.inference.se)] = notes
        pieces += [piece, _piece(member, fit.dropped_terms, fit.nobs, notes)]
    if failures and not terms:
        sample, estimator = open_sample(call, formula), call.estimator(formula)
        estimator.for_covariance(choose_covariance(call, estimator, sample)[0])
        terms = [
            sample.design.names[column]
            for role in ("exogenous", "endogenous")
            for column in sample.design.columns[role]
        ]
    return pieces + [_piece(member, terms or [""], 0, str(error)) for member, error in failures.items()]
