"""Writing a file so that it appears whole or not at all."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leastwise.errors import LeastwiseError


@contextmanager
def atomic_path(path: str | os.PathLike[str], *, protect: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix, that replaces `path` if the block succeeds.

    A path in `protect` is never replaced, under whatever name it is reached.
    """
    name = os.fspath(path)
    target, temporary = check_output(path, protect), None
    try:
        suffixes = "".join(Path(name).suffixes[-2:])[-40:]
        temporary = target.with_name(f".leastwise-{os.urandom(8).hex()}{suffixes}")
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        temporary.touch(0o666 if mode is None else 0o600, exist_ok=False)
        yield temporary
        if mode is not None:
            temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        raise _unwritable(name, error) from error
    finally:
        if temporary is not None:
            with suppress(OSError):
                temporary.unlink()


def check_output(path: str | os.PathLike[str], protect: Iterable[Path] = ()) -> Path:
    """The file that writing to `path` would replace, or an error if it cannot be written or is in `protect`."""
    name = os.fspath(path)
    if "\0" in name:
        raise LeastwiseError(f"{name!r} cannot be the name of a file.")
    try:
        # Following links keeps a link pointing at the new content.
        target = Path(os.path.realpath(os.path.expanduser(name)))
        _check_replaceable(name, target, protect)
    except OSError as error:
        raise _unwritable(name, error) from error
    return target


def _unwritable(name: str, error: OSError) -> LeastwiseError:
    return LeastwiseError(f"Cannot write {name!r}: {error.strerror or error}. Choose another path.")


def _check_replaceable(name: str, target: Path, protect: Iterable[Path]) -> None:
    if name.endswith(("/", os.sep)) or target.is_dir():
        raise LeastwiseError(f"{name!r} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise LeastwiseError(f"Cannot write {name!r}: its folder does not exist. Create it or choose another path.")
    if not target.exists():
        return
    if any(os.path.exists(source) and target.samefile(source) for source in protect):
        raise LeastwiseError(f"{name!r} is an input, and writing to it would destroy the data. Choose another path.")
    if not target.is_file():
        raise LeastwiseError(f"{name!r} is not a regular file. Choose another path.")
    if not os.access(target, os.W_OK):
        raise LeastwiseError(f"{name!r} is read-only. Choose another path.")
