"""What a plot is asked to show, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from leastwise.causal import Dag
from leastwise.errors import LeastwiseError, suggestion
from leastwise.hints import keyword
from leastwise.model.fit import Fit, require_fit, with_focus
from leastwise.model.focus import focus_names, named_columns, require_in_model
from leastwise.output.naming import file_labels, relabelled

T = TypeVar("T")
MAX_PANELS = 12


@dataclass(frozen=True)
class PlotRequest:
    """`fits` are keyed by their names in a legend. A kind with a panel per variable makes at most `most`.

    `standardised` draws coefficients per standard deviation of their terms.
    """

    fits: Mapping[str, Fit]
    terms: tuple[str, ...] = ()
    by: str | None = None
    dag: Dag | None = None
    exposure: str | None = None
    outcome: str | None = None
    benchmark: Any = None
    steps: int | None = None
    new: Any = None
    labels: Mapping[str, str] = field(default_factory=dict)
    most: int = MAX_PANELS
    standardised: bool = False

    @classmethod
    def of(
        cls,
        subject: Any,
        *,
        term: Any = None,
        dag: Any = None,
        benchmark: Any = None,
        labels: Any = None,
        focus: Any = None,
        steps: Any = None,
        new: Any = None,
        **names: Any,
    ) -> "PlotRequest":
        terms = () if term is None else tuple(term) if isinstance(term, list | tuple) else (term,)
        for option, name in (*names.items(), *(("term", name) for name in terms)):
            if not isinstance(name, str) and (name is not None or option == "term"):
                raise LeastwiseError(f"{option} takes the name of a variable, not {type(name).__name__}.")
        if not isinstance(labels, Mapping | None):
            raise LeastwiseError("labels takes a dict from name to text, such as {'wage': 'Hourly wage'}.")
        dag = subject if isinstance(subject, Dag) else dag
        fits = {} if isinstance(subject, Dag) else _focused(_by_name(subject), focus)
        given = file_labels(fits.values()) | {str(name): str(text) for name, text in (labels or {}).items()}
        shown = {name: text for name, text in given.items() if text}
        graph = dag if isinstance(dag, Dag | None) else Dag(dag)
        return cls(fits, terms, dag=graph, benchmark=benchmark, steps=steps, new=new, labels=shown, **names)

    @property
    def fit(self) -> Fit:
        if len(self.fits) != 1:
            given = (
                ("several. Only " + keyword("kind", "coefficients") + " compares fits, and 'event_study'")
                if self.fits
                else ("a graph. Use " + keyword("kind", "graph"))
            )
            raise LeastwiseError("This plot takes one fit, and was given " + given + ".")
        return next(iter(self.fits.values()))

    @cached_property
    def _shown(self) -> dict[str, str]:
        return relabelled(list(self.fits.values()), self.labels)

    def label(self, name: str) -> str:
        """As in a table if a label applies, and else as `term` takes it."""
        return self._shown.get(name, name)

    @property
    def outcome_label(self) -> str:
        return self.label(self.fit.design.names[-1])


def _by_name(subject: Any) -> dict[str, Fit]:
    if isinstance(subject, list | tuple):
        subject = {f"({number})": fit for number, fit in enumerate(subject, 1)}
    if not (fits := subject if isinstance(subject, Mapping) else {"": subject}):
        raise LeastwiseError("There is nothing to plot. Pass at least one fit.")
    return {str(name): require_fit(fit, "plot") for name, fit in fits.items()}


def _focused(fits: dict[str, Fit], focus: Any) -> dict[str, Fit]:
    """Of several fits, only one needs to have each name."""
    if focus is None:
        return fits
    own = {key: [name for name in focus_names(focus) if named_columns(fit.design, name)] for key, fit in fits.items()}
    unknown = [name for name in focus_names(focus) if not any(name in names for names in own.values())]
    require_in_model(next(iter(fits.values())).design, unknown)
    return {key: with_focus(fit, own[key]) for key, fit in fits.items()}


def named(name: str, known: Mapping[str, T], what: str) -> T:
    if name not in known:
        raise LeastwiseError(f"The model has no {what} {name!r}. {suggestion(name, known)}")
    return known[name]
