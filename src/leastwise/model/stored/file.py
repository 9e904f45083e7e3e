"""A saved model's file: a header, a summary for people, the fit's parts, and a checksum of all those."""

import hashlib
import json
from dataclasses import fields
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from leastwise.document.plain import plain
from leastwise.errors import LeastwiseError
from leastwise.io.atomic import atomic_file
from leastwise.model.results import Results
from leastwise.model.stored.encoding import decoded, encoded
from leastwise.version import __version__

FORMAT, VERSION = "leastwise model", 1
MOST_BYTES = 2**31
_PARTS = [field.name for field in fields(Results)]


def _checksum(content: dict[str, Any]) -> str:
    """Of the values, so that white space and the order of keys may change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


def write_model(fit: Results, path: str | PathLike[str]) -> Path:
    summary = {"formula": fit.formula, "method": fit.method, "nobs": fit.nobs, "coefficients": dict(fit.coef)}
    content = {"format": FORMAT, "format_version": VERSION, "written_by": __version__, "summary": plain(summary)}
    content["parts"] = {name: encoded(getattr(fit, name)) for name in _PARTS}
    entries = (content | {"sha256": _checksum(content)}).items()
    text = ",\n".join(f'"{key}": {json.dumps(value, allow_nan=False)}' for key, value in entries)
    if len(text) > MOST_BYTES:
        raise LeastwiseError("The model would take over 2 GB, which is too much to load again. Absorb its categories.")
    with atomic_file(path, [fit.specification.origin]) as file:
        file.write(f"{{\n{text}\n}}\n".encode())
    return Path(path)


def _content(name: str) -> Any:
    try:
        if (path := Path(name).expanduser()).stat().st_size > MOST_BYTES:
            raise LeastwiseError(f"{name!r} is over 2 GB, which no saved model is.")
        data = path.read_bytes()
    except OSError as error:
        raise LeastwiseError(f"Cannot read {name!r}: {error.strerror or error}.") from None
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise LeastwiseError(f"{name!r} is not a saved model, or is damaged: it is not whole JSON.") from None


def read_model(path: str | PathLike[str]) -> dict[str, Any]:
    """The fields of `Results`."""
    content = _content(name := fspath(path))
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise LeastwiseError(f"{name!r} is not a saved model. One is written by fit.save, or by leastwise fit --save.")
    if isinstance(version := content.get("format_version"), int) and version > VERSION:
        raise LeastwiseError(
            f"{name!r} has format version {version}, which is newer than the version {VERSION} that leastwise "
            f"{__version__} reads. Upgrade leastwise."
        )
    try:
        if content.pop("sha256") == _checksum(content):
            return {part: decoded(content["parts"][part]) for part in _PARTS}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise LeastwiseError(f"{name!r} is damaged, or was edited after it was saved. Restore it, or save the fit again.")
