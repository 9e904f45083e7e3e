"""A specification as its user would type it, in Python or on the command line."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leastwise.estimators.catalog import DEFAULT_ESTIMATOR
from leastwise.hints import flag
from leastwise.io.examples import example_name
from leastwise.io.files.dataset import Dataset
from leastwise.model.specification import Specification


def _files(call: Specification) -> tuple[Dataset | None, list[str]]:
    """The dataset if it is on disk, and its paths as they were given."""
    dataset = call.data.dataset if call.data else None
    if not (dataset and dataset.paths):
        return None, []
    return dataset, dataset.names


def as_python(call: Specification, *, portable: bool = False) -> str:
    """The call as it would be typed. A frame is called `data`. A `portable` one holds no absolute path."""
    dataset, paths = _files(call)
    paths = _relative(paths) if portable else paths
    data = "data" if not paths else _literal(paths[0] if len(paths) == 1 else paths)
    data = f"lw.example({_literal(name)})" if dataset and (name := example_name(dataset.paths)) else data
    distributed = call.data is not None and call.data.distributed
    if (reading := call.data.reading_options if call.data else {}) or distributed:
        data = f"lw.read({data}{''.join(f', {k}={_literal(v)}' for k, v in reading.items())})"
        data += ".on_cluster()" if distributed else ""
    options = "".join(f", {name}={_literal(value)}" for name, value in call.options.items())
    return f"lw.{call.family.name}({_literal(call.formula)}, {data}{options})"


def as_command(call: Specification, name: str = "fit") -> str:
    """The same call on the command line."""
    dataset, paths = _files(call)
    example = example_name(dataset.paths) if dataset else None
    words = [
        "leastwise",
        name,
        f"example:{example}" if example else paths[0] if len(paths) == 1 else "DATA",
        call.formula,
    ]
    if call.family is not DEFAULT_ESTIMATOR:
        words += ["--estimator", call.family.name]
    for option, value in {**call.options, **(call.data.reading_options if call.data else {})}.items():
        values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, Mapping) else value
        values = ",".join(map(str, value)) if option == "exclude" or isinstance(value, tuple) else values
        for one in values if isinstance(values, list) else ["FILE" if hasattr(value, "shape") else values]:
            words += [flag(f"input_{option}" if option in ("format", "table") else option), str(one)]
    return shlex.join(words)


def _relative(paths: list[str]) -> list[str]:
    """Absolute paths from the last folder that they share, which says nothing about the author's machine."""
    absolute = [Path(path) for path in paths if os.path.isabs(path)]
    if not absolute:
        return paths
    folders = absolute[0].parents
    fixed = (folder for folder in folders if not re.search(r"[*?]", str(folder)))
    shared = next((folder for folder in fixed if all(folder in path.parents for path in absolute)), None)
    return [
        path if not os.path.isabs(path) else str(Path(path).relative_to(shared or Path(path).parent)) for path in paths
    ]


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return f'"{repr(value)[1:-1]}"' if '"' not in value else repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "covariance" if getattr(value, "ndim", 0) else str(value)
