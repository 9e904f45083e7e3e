"""From the words of a command to the library's objects."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import leastwise as lw
from leastwise.cli.options import EXAMPLE_PREFIX, OWN_OPTION
from leastwise.errors import LeastwiseError

if TYPE_CHECKING:
    from leastwise.causal import Dag
    from leastwise.data.files import Dataset
    from leastwise.model.fit import Fit

CELL_OPTIONS = ("decimal", "dates", "missing", "labels", "duplicates")
LAYOUT_OPTIONS = ("sheet", "separator", "encoding", "header", "footer", "input_format")
MAX_GRAPH_BYTES = 2**20


class Request:
    """The parameters that a command was given. `inputs` gathers every file read, so that none is overwritten."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._given = {name: value for name, value in parameters.items() if value not in (None, (), [])}
        self.inputs: list[Path] = []

    def get(self, name: str, default: Any = None) -> Any:
        return self._given.get(name, default)

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self._given[name] for name in names if name in self._given}

    def read(self, name: str, **options: Any) -> "Dataset":
        path = lw.example(name.removeprefix(EXAMPLE_PREFIX)) if name.startswith(EXAMPLE_PREFIX) else name
        dataset = lw.read(path, format=options.pop("input_format", None), **options)
        # Standard input may be redirected from a file.
        self.inputs += [Path("/dev/stdin")] if name == "-" else dataset.paths
        return dataset

    @cached_property
    def dataset(self) -> "Dataset":
        name = self._given["data"]
        if "~" in name[1:] and "~" not in self.get("formula", "~")[1:] and not os.path.exists(name):
            raise LeastwiseError("The data comes first and the formula second, as in: leastwise fit data.csv 'y ~ x'")
        return self.read(name, **self.given(*CELL_OPTIONS, *LAYOUT_OPTIONS))

    @cached_property
    def data(self) -> Any:
        """The dataset, on the cluster if there is one. The connection lasts until the command ends."""
        dataset = self.dataset
        if "scheduler" not in self._given:
            return dataset
        from leastwise.data.cluster import connect
        from leastwise.data.inputs import Distributed

        click.get_current_context().with_resource(connect(self._given["scheduler"]))
        return Distributed(dataset)

    @cached_property
    def estimator(self) -> str:
        chosen = self.get("estimator")
        reason = f"--estimator {chosen}"
        for estimator, option in OWN_OPTION.items():
            if option in self._given:
                if chosen not in (None, estimator):
                    raise LeastwiseError(f"--{option} belongs to {estimator}, so it cannot go with {reason}. Drop one.")
                chosen, reason = estimator, f"--{option}"
        if chosen in ("gls", "eiv") and OWN_OPTION[chosen] not in self._given:
            example = "ar1, --errors hetero or --errors FILE" if chosen == "gls" else "TERM=SHARE, such as x=0.8"
            raise LeastwiseError(f"{chosen} needs --{OWN_OPTION[chosen]} {example}.")
        return str(chosen or "ols")

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keywords of the estimator."""
        from leastwise.model.call import OPTIONS

        options = self.given(*OPTIONS[self.estimator])
        if options.get("errors", "ar1") not in ("ar1", "hetero"):
            options["errors"] = self._error_covariance(options["errors"])
        return options

    def _error_covariance(self, name: str) -> Any:
        if name != "-" and not os.path.exists(name):
            raise LeastwiseError(f"--errors takes ar1, hetero or a file of numbers, and there is no file {name!r}.")
        frame = self.read(name, header=0, **self.given("decimal")).collect()
        if not all(dtype.is_numeric() for dtype in frame.dtypes):
            raise LeastwiseError(f"{name!r} must hold only numbers, with no names: one line for each row of the data.")
        return frame.to_numpy()[:, 0] if frame.width == 1 else frame.to_numpy()

    def fit(self, formula: str | None = None) -> "Fit":
        options = self.options
        fit: Fit = getattr(lw, self.estimator)(
            self._given["formula"] if formula is None else formula, self.data, **options
        )
        return fit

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
        self.inputs.append(Path(value))
        try:
            with open(value, encoding="utf-8-sig") as file:
                text = file.read(MAX_GRAPH_BYTES + 1)
        except (OSError, UnicodeError) as error:
            raise LeastwiseError(f"Cannot read the graph in {value!r}: {error}. Give a UTF-8 text file.") from None
        if len(text) > MAX_GRAPH_BYTES:
            raise LeastwiseError(f"{value!r} is over 1 MB, which is too long for a graph. Is it the data?")
        return text
