"""From the words of a command to the library's objects."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli.options import CELL_OPTIONS, LAYOUT_OPTIONS, READING_OPTIONS, open_data, with_own_options
from leastwise.errors import LeastwiseError, in_prose
from leastwise.estimators.catalog import DEFAULT_ESTIMATOR, ESTIMATORS
from leastwise.estimators.estimator import Estimator, Option
from leastwise.hints import flag
from leastwise.io.files.dataset import Dataset, Distributed
from leastwise.io.scheduler import connect
from leastwise.model.fit import run
from leastwise.model.specification import Specification, option_names

if TYPE_CHECKING:
    from leastwise.causal import Dag
    from leastwise.io.origin import Origin
    from leastwise.model.fit import Fit

MAX_GRAPH_CHARACTERS = 2**20


class Request:
    """The parameters that a command was given. `inputs` gathers every file read, so that none is overwritten."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._given = _present(parameters)
        self.inputs: list[Origin] = []

    def get(self, name: str, default: Any = None) -> Any:
        return self._given.get(name, default)

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self._given[name] for name in names if name in self._given}

    def read(self, name: str, **options: Any) -> "Dataset":
        dataset = open_data(name, options)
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
        return self.read(name, **self.given(*READING_OPTIONS))

    @cached_property
    def data(self) -> Any:
        """The dataset, on the cluster if there is one. The connection lasts until the command ends."""
        dataset = self.dataset
        if "scheduler" not in self._given:
            return dataset

        click.get_current_context().with_resource(connect(self._given["scheduler"]))
        return Distributed(dataset)

    @cached_property
    def new_rows(self) -> "Dataset | None":
        """They are read like DATA, except for the layout of another kind of file and the worksheet of another book."""
        if not self.given("new", "new_sheet"):
            return None
        own = self.get("data")
        name = self.get("new", own)
        if name == own == "-":
            raise LeastwiseError("Standard input can be read only once. Give a file as DATA or as --new.")
        if re.fullmatch(r"[^/*?]+=[^/*?]+", name) and not Path(name).exists():
            raise LeastwiseError(f"--new takes a file with a column for each variable, not values such as {name!r}.")
        if self.is_saved:
            return self.read(name, **self.given(*READING_OPTIONS) | {"sheet": self.get("new_sheet", self.get("sheet"))})
        alike = Path(name).suffix.lower() == Path(own).suffix.lower()
        return self.read(name, **self.given(*CELL_OPTIONS, *LAYOUT_OPTIONS * alike) | {"sheet": self.get("new_sheet")})

    @property
    def is_saved(self) -> bool:
        """Whether DATA is a saved model, which needs no formula."""
        return not self.given("formula", "formulas")

    def _saved(self) -> "Fit":
        if not (name := self._given["data"]).lower().endswith(".json"):
            raise LeastwiseError(f"Give a FORMULA after {name!r}, or in its place a .json model from fit --save.")
        fitting = dict.fromkeys(own for family in ESTIMATORS.values() for own in ("estimator", *option_names(family)))
        for option in (option for option in self.given(*fitting) if option != "level"):
            raise LeastwiseError(f"A saved model is already fitted, so leave out {flag(option)}.")
        self.protect([Path(name)])
        return lw.load(name)

    @property
    def family(self) -> type[Estimator]:
        return _family(self._given)

    def keywords(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The keywords of the estimator."""
        given = self._given if given is None else given
        keywords = {name: given[name] for name in option_names(_family(given)) if name in given}
        for option in _family(given).options:
            if option.kind == "matrix" and option.name in given and given[option.name] not in option.words:
                keywords[option.name] = self._matrix(option, given[option.name])
        return keywords

    def _matrix(self, option: Option, name: str) -> Any:
        if not os.path.exists(name):
            choices = in_prose([*option.words, "a file of numbers"], "or")
            raise LeastwiseError(f"{flag(option.name)} takes {choices}, and there is no file {name!r}.")
        frame = self.read(name, header=0, **self.given("decimal")).collect()
        if not all(dtype.is_numeric() for dtype in frame.dtypes):
            raise LeastwiseError(f"{name!r} must hold only numbers, with no names: one line for each row of the data.")
        return frame.to_numpy()[:, 0] if frame.width == 1 else frame.to_numpy()

    def fit(self, formula: str | None = None, own: Mapping[str, Any] | None = None) -> "Fit":
        """`own` are options for this fit alone."""
        if self.is_saved:
            return self._saved()
        given = self._given | _present(own or {})
        formula = self._given["formula"] if formula is None else formula
        return run(Specification.of(_family(given), formula, self.data, self.keywords(given)))

    def fits(self) -> list["Fit"]:
        """One for each of the formulas, which may end in options of their own."""
        return [self.fit(*with_own_options(text)) for text in self._given["formulas"]]

    @cached_property
    def dag(self) -> "Dag | None":
        if "dag" not in self._given:
            if "latent" in self._given:
                raise LeastwiseError("--latent names a variable of a causal graph. Give the graph with --dag.")
            return None
        return lw.Dag(self._graph_text(self._given["dag"]), latent=self.get("latent"))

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


def _family(given: Mapping[str, Any]) -> type[Estimator]:
    """The estimator that is named, or that one of its own options implies."""
    chosen = ESTIMATORS[given["estimator"]] if "estimator" in given else None
    reason = f"the estimator {given.get('estimator')}"
    names = dict.fromkeys(option.name for family in ESTIMATORS.values() for option in family.options)
    owned = {name: [family for family in ESTIMATORS.values() if name in option_names(family)] for name in names}
    for name, takers in sorted(owned.items(), key=lambda pair: len(pair[1])):
        if name in given and chosen not in takers:
            owners = in_prose([family.name for family in takers], "or")
            # A bare penalty means ridge, the first of those that shrink.
            if chosen is None and len(takers) > 1 and not takers[0].shrinks:
                raise LeastwiseError(f"{flag(name)} goes with {owners}. Say which, with --estimator.")
            if chosen is not None:
                raise LeastwiseError(f"{flag(name)} belongs to {owners}, so it cannot go with {reason}. Drop one.")
            chosen, reason = takers[0], flag(name)
    chosen = chosen or DEFAULT_ESTIMATOR
    for option in (option for option in chosen.options if option.example and option.name not in given):
        raise LeastwiseError(f"{chosen.name} needs {flag(option.name)} {option.example}.")
    return chosen
