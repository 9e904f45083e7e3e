"""From the words of a command to the library's objects."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli.options import EXAMPLE_PREFIX, OWN_OPTION, with_own_options
from leastwise.cli.spelling import Speller
from leastwise.document.formatting import respelling
from leastwise.errors import LeastwiseError
from leastwise.io.files.dataset import Dataset, Distributed
from leastwise.io.scheduler import connect

if TYPE_CHECKING:
    from leastwise.causal import Dag
    from leastwise.io.origin import Origin
    from leastwise.model.fit import Fit

CELL_OPTIONS = ("decimal", "dates", "first_year", "missing", "literal", "spellings", "labels", "duplicates")
LAYOUT_OPTIONS = ("sheet", "separator", "encoding", "header", "footer", "totals", "fill", "input_format")
MAX_GRAPH_CHARACTERS = 2**20


class Request:
    """The parameters that a command was given. `inputs` gathers every file read, so that none is overwritten.

    From its making on, hints are spelled for the shell; `speller` learns the user's own words as they are met.
    """

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._given = _present(parameters)
        self.inputs: list[Origin] = []
        self.speller = Speller()
        self.speller.keep(text for value in self._given.values() for text in _texts(value))
        respelling.set(self.speller)

    def get(self, name: str, default: Any = None) -> Any:
        return self._given.get(name, default)

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self._given[name] for name in names if name in self._given}

    def read(self, name: str, **options: Any) -> "Dataset":
        path = lw.example(name.removeprefix(EXAMPLE_PREFIX)) if name.startswith(EXAMPLE_PREFIX) else name
        dataset: Dataset = lw.read(path, format=options.pop("input_format", None), **options)
        self.speller.keep([*dataset.columns, *dataset.labels.values()])
        # Standard input may be redirected from a file.
        self.protect([Path("/dev/stdin")] if name == "-" else dataset.paths)
        return dataset

    def protect(self, paths: list[Path]) -> None:
        """Refuse an output that cannot be written, or that is one of these inputs, before the work is done."""
        from leastwise.io.atomic import check_output
        from leastwise.io.origin import Origin

        self.inputs.append(Origin.of_files(paths))
        if "output" in self._given:
            check_output(self._given["output"], self.inputs)

    @cached_property
    def dataset(self) -> "Dataset":
        name = self._given["data"]
        formulas = self.get("formulas", [self.get("formula", "y ~ x")])
        if "~" in name[1:] and not os.path.exists(name) and any("~" not in text[1:] for text in formulas):
            raise LeastwiseError("The data comes first and the formula second, as in: leastwise fit data.csv 'y ~ x'")
        return self.read(name, **self.given(*CELL_OPTIONS, *LAYOUT_OPTIONS))

    @cached_property
    def data(self) -> Any:
        """The dataset, on the cluster if there is one. The connection lasts until the command ends."""
        dataset = self.dataset
        if "scheduler" not in self._given:
            return dataset

        click.get_current_context().with_resource(connect(self._given["scheduler"]))
        return Distributed(dataset)

    @property
    def estimator(self) -> str:
        return _estimator(self._given)

    def keywords(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The keywords of the estimator."""
        from leastwise.model.specification import OPTIONS

        given = self._given if given is None else given
        keywords = {name: given[name] for name in OPTIONS[_estimator(given)] if name in given}
        if keywords.get("errors", "ar1") not in ("ar1", "hetero"):
            keywords["errors"] = self._error_covariance(keywords["errors"])
        return keywords

    def _error_covariance(self, name: str) -> Any:
        if not os.path.exists(name):
            raise LeastwiseError(f"--errors takes ar1, hetero or a file of numbers, and there is no file {name!r}.")
        frame = self.read(name, header=0, **self.given("decimal")).collect()
        if not all(dtype.is_numeric() for dtype in frame.dtypes):
            raise LeastwiseError(f"{name!r} must hold only numbers, with no names: one line for each row of the data.")
        return frame.to_numpy()[:, 0] if frame.width == 1 else frame.to_numpy()

    def fit(self, formula: str | None = None, own: Mapping[str, Any] | None = None) -> "Fit":
        """`own` are options for this fit alone."""
        given = self._given | _present(own or {})
        estimate: Callable[..., Fit] = getattr(lw, _estimator(given))
        fit = estimate(self._given["formula"] if formula is None else formula, self.data, **self.keywords(given))
        self.speller.keep(name for levels in fit.design.levels.values() for name in levels.names)
        return fit

    def fits(self) -> list["Fit"]:
        """One for each of the formulas, which may end in options of their own."""
        return [self.fit(*with_own_options(text)) for text in self._given["formulas"]]

    @cached_property
    def dag(self) -> "Dag | None":
        if "dag" not in self._given:
            if "latent" in self._given:
                raise LeastwiseError("--latent names a variable of a causal graph. Give the graph with --dag.")
            return None
        dag = lw.Dag(self._graph_text(self._given["dag"]), latent=self.get("latent"))
        self.speller.keep(dag.nodes)
        return dag

    def _graph_text(self, value: str) -> str:
        if not os.path.exists(value):
            if any(mark in value for mark in ("->", "<-", "{")):
                return value
            raise LeastwiseError(f"{value!r} is neither a file nor a graph. Write arrows, as in 'Z -> X; X -> Y'.")
        self.protect([Path(value)])
        try:
            with open(value, encoding="utf-8-sig") as file:
                text = file.read(MAX_GRAPH_CHARACTERS + 1)
        except (OSError, UnicodeError) as error:
            raise LeastwiseError(f"Cannot read the graph in {value!r}: {error}. Give a UTF-8 text file.") from None
        if len(text) > MAX_GRAPH_CHARACTERS:
            raise LeastwiseError(f"{value!r} is over 1 MB, which is too long for a graph. Is it the data?")
        return text

    @property
    def causal(self) -> dict[str, Any]:
        """The keywords that `check`, `explain` and `report` share."""
        return {"dag": self.dag, "exposure": self.get("exposure")}

    @property
    def wording(self) -> dict[str, Any]:
        """The keywords that `explain` and `report` share."""
        return {"labels": self.get("label"), "units": self.get("unit"), "smallest": self.get("smallest")}


def _present(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value not in (None, (), [])}


def _texts(value: Any) -> list[str]:
    """The words in one parameter."""
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
    return [part for part in parts if isinstance(part, str)]


def _estimator(given: Mapping[str, Any]) -> str:
    chosen = given.get("estimator")
    reason = f"the estimator {chosen}"
    for estimator, option in OWN_OPTION.items():
        if option in given:
            if chosen not in (None, estimator):
                raise LeastwiseError(f"--{option} belongs to {estimator}, so it cannot go with {reason}. Drop one.")
            chosen, reason = estimator, f"--{option}"
    if chosen in ("gls", "eiv") and OWN_OPTION[chosen] not in given:
        example = "ar1, --errors hetero or --errors FILE" if chosen == "gls" else "TERM=SHARE, such as x=0.8"
        raise LeastwiseError(f"{chosen} needs --{OWN_OPTION[chosen]} {example}.")
    return str(chosen or "ols")
