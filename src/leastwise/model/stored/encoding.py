"""From a fit's parts to strict JSON values, and back. Every JSON object says what `type` it stands for."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.hints import Message
from leastwise.model.stored.records import COMPUTED, HOMES, record_named
from leastwise.vcov.records import TestName

# It names a cache within one process, and is drawn again.
_TOKEN = "token"
_COLLECTIONS = {"tuple": tuple, "frozenset": frozenset}


def _state(record: Any) -> Mapping[str, Any]:
    """What a pickle would keep, less anything that can be computed again."""
    if isinstance(record, tuple):
        return dict(record._asdict())  # type: ignore[attr-defined]
    state: dict[str, Any] = record.__getstate__() or {}
    if not dataclasses.is_dataclass(record):
        return state
    names = [*(field.name for field in dataclasses.fields(record)), *COMPUTED.get(type(record).__name__, ())]
    return {name: state[name] for name in names if name != _TOKEN}


def _array(values: Any) -> dict[str, Any]:
    cells, numbers = values.ravel().tolist(), values.dtype.kind == "f"
    if numbers and not np.isfinite(values).all():
        cells = [cell if math.isfinite(cell) else str(cell) for cell in cells]
    return {"type": "array", "dtype": values.dtype.name, "shape": list(values.shape), "values": cells}


def encoded(value: Any) -> Any:
    match value:
        case np.generic():
            return encoded(value.item())
        case np.ndarray():
            return _array(value)
        case float() if not math.isfinite(value):
            return {"type": "float", "values": str(value)}
        case Message():
            return {"type": "message", "values": [str.__str__(value), str.__str__(value.shell)]}
        case TestName():
            return {"type": "test name", "values": [value.family, *value.variants]}
        case None | int() | float() | str():
            return value
        case list():
            return list(map(encoded, value))
        case Mapping():
            return {"type": "dict", "values": [[encoded(key), encoded(entry)] for key, entry in value.items()]}
        case type() if value.__name__ in HOMES:
            return {"type": "class", "values": value.__name__}
    name = type(value).__name__
    if name in _COLLECTIONS:
        return {"type": name, "values": list(map(encoded, value if name == "tuple" else sorted(value)))}
    assert type(value) is record_named(name)
    return {"type": name, "fields": {key: encoded(entry) for key, entry in _state(value).items()}}


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    """It is filled in directly, since a constructor may ask for the data."""
    if issubclass(kind, tuple):
        return kind(**fields)
    record = object.__new__(kind)
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if field.name not in fields and field.default is dataclasses.MISSING:
            fields[field.name] = field.default_factory()  # type: ignore[operator]
    vars(record).update(fields)
    return record


def decoded(value: Any) -> Any:
    match value:
        case list():
            return list(map(decoded, value))
        case {"type": name, "fields": fields}:
            return _record(record_named(name), {key: decoded(entry) for key, entry in fields.items()})
        case {"type": "array", "dtype": dtype, "shape": shape, "values": values} if np.dtype(dtype).kind in "biufO":
            return np.array(values, dtype).reshape(shape)
        case {"type": "float", "values": text}:
            return float(text)
        case {"type": "message", "values": texts}:
            return Message(*texts)
        case {"type": "test name", "values": texts}:
            return TestName(*texts)
        case {"type": "dict", "values": pairs}:
            return dict(decoded(pairs))
        case {"type": "class", "values": name}:
            return record_named(name)
        case dict():
            return _COLLECTIONS[value["type"]](decoded(value["values"]))
    return value
