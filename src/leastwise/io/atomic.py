"""Writing a file so that it appears whole or not at all, and never in place of an input."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from leastwise.errors import LeastwiseError
from leastwise.io.options import Options
from leastwise.io.origin import Origin

_OPEN_FILES = "/proc/self/fd"


@contextmanager
def atomic_file(path: str | os.PathLike[str], inputs: Sequence[Origin] = ()) -> Iterator[IO[bytes]]:
    """Yield a new file, which replaces `path` if the block succeeds."""
    target = check_output(path, inputs)
    temporary = target.with_name(f".leastwise-{os.urandom(8).hex()}")
    try:
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        with _created(temporary, 0o666 if mode is None else 0o600) as file:
            yield file
        if mode is not None:
            temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        raise _unwritable(os.fspath(path), error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _created(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """On Linux the file gets its name once it is complete, so that not even SIGKILL leaves a part of it."""
    nameless = None
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        # Network file systems lack the feature.
        with suppress(OSError):
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    if nameless is None:
        path.touch(mode, exist_ok=False)
    with open(path if nameless is None else nameless, "wb") as file:
        yield file
        if nameless is not None:
            file.flush()
            # Naming any descriptor makes Python call linkat, which alone follows the link to the file.
            os.link(f"{_OPEN_FILES}/{nameless}", path, src_dir_fd=nameless)


def check_output(path: str | os.PathLike[str], inputs: Sequence[Origin] = ()) -> Path:
    """The file that writing to `path` would replace, or an error if it cannot be written or is one of `inputs`."""
    name = os.fspath(path)
    if "\0" in name:
        raise LeastwiseError(f"{name!r} cannot be the name of a file.")
    try:
        # Following links keeps a link pointing at the new content.
        target = Path(os.path.realpath(os.path.expanduser(name)))
        _check_replaceable(name, target, inputs)
    except OSError as error:
        raise _unwritable(name, error) from error
    return target


def _unwritable(name: str, error: OSError) -> LeastwiseError:
    return LeastwiseError(f"Cannot write {name!r}: {error.strerror or error}. Choose another path.")


def _check_replaceable(name: str, target: Path, inputs: Sequence[Origin]) -> None:
    if name.endswith(("/", os.sep)) or target.is_dir():
        raise LeastwiseError(f"{name!r} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise LeastwiseError(f"Cannot write {name!r}: its folder does not exist. Create it or choose another path.")
    if not target.exists():
        return
    if any(origin.reads(target) for origin in inputs):
        raise LeastwiseError(f"{name!r} is an input, and writing to it would destroy the data. Choose another path.")
    if not target.is_file():
        raise LeastwiseError(f"{name!r} is not a regular file. Choose another path.")
    if not os.access(target, os.W_OK):
        raise LeastwiseError(f"{name!r} is read-only. Choose another path.")
    columns = _columns_in(target) if any(origin.columns for origin in inputs) else []
    if any(origin.resembles(columns) for origin in inputs):
        raise LeastwiseError(
            f"{name!r} has the columns of the data, so it may be an input, and writing to it would destroy it. "
            "Choose another path, or delete the file first."
        )


def _columns_in(path: Path) -> list[str]:
    from leastwise.io.files.opening import open_files

    if path.suffix.lower() in (".csv", ".txt", ".parquet", ".xlsx", ".json"):
        with suppress(LeastwiseError):
            return open_files(path, Options()).columns
    return []
