"""Sentences that name an option, which Python and the shell spell differently. The spelling is chosen last."""

import shlex
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

# The command line sets this while a command runs.
in_shell: ContextVar[bool] = ContextVar("in_shell", default=False)

_FLAGS = {"labels": "--label", "units": "--unit"}


class Message(str):
    """Text as a Python user reads it, with its form for the `shell`. Both survive `+` and `joined`, but no f-string."""

    shell: str

    def __new__(cls, python: str, shell: str | None = None) -> "Message":
        message = super().__new__(cls, python)
        message.shell = python if shell is None else shell
        return message

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> "Message":
        return joined("", (self, other))

    def __radd__(self, other: str) -> "Message":
        return joined("", (other, self))


def _for_shell(text: str) -> str:
    return text.shell if isinstance(text, Message) else text


def joined(separator: str, parts: Iterable[str]) -> Message:
    parts = list(parts)
    return Message(separator.join(parts), separator.join(map(_for_shell, parts)))


def for_reader(text: str) -> str:
    return _for_shell(text) if in_shell.get() else text


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def keyword(name: str, value: Any = None) -> Message:
    """Such as `time=` and `--time`, or `vcov='HC1'` and `--vcov HC1`."""
    own = _FLAGS.get(name, flag(name))
    if value is None or value is True:
        return Message(f"{name}={value or ''}", own)
    words = [f"{key}={entry}" for key, entry in value.items()] if isinstance(value, Mapping) else value
    words = words if isinstance(words, list) else [",".join(map(str, words)) if isinstance(words, tuple) else words]
    return Message(f"{name}={value!r}", " ".join(f"{own} {shlex.quote(str(word))}" for word in words))


def function(name: str, command: str | None = None) -> Message:
    """Such as `lw.check` and `leastwise check`."""
    return Message(f"lw.{name}", f"leastwise {command or name}")
