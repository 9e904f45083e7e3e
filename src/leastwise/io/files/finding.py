"""From what the user typed to local files. Each part of a folder or glob is found once, or an error names it."""

import os
import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import IO

from leastwise.errors import LeastwiseError, suggestion
from leastwise.io.files.location import File, is_data, reading, suffix_of

_WILDCARD = re.compile(r"[*?\[]")


def locate(names: Sequence[str]) -> list[File]:
    """The files that paths, globs and folders name, in the order given and then by name."""
    files = []
    for name in names:
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name):
            raise LeastwiseError("Only local files are read, not URLs. Download the file and give its path.")
        if not name or "\0" in name:
            raise LeastwiseError(f"{name!r} cannot be the name of a file.")
        path = Path(os.path.expanduser(name))
        with reading(name):
            if name == "-":
                if sys.stdin is None or sys.stdin.isatty():
                    raise LeastwiseError("'-' reads standard input, but nothing is piped in. Give a file's path.")
                files.append(_spooled(sys.stdin.buffer, "standard input"))
            elif path.is_file():
                files.append(File(path, name))
            elif path.is_fifo():
                with path.open("rb") as pipe:
                    files.append(_spooled(pipe, name))
            else:
                files += map(_part, _expand(path, name))
    # A file may be reached again through a link. Under other partition keys it gives other rows.
    distinct: dict[tuple[str, ...], File] = {}
    for file in files:
        distinct.setdefault((os.path.realpath(file.path), *re.findall(r"[^/\\]*=[^/\\]*", file.name)), file)
    return list(distinct.values())


def _part(path: Path) -> File:
    with reading(str(path)):
        if not path.exists():
            raise LeastwiseError(
                f"{str(path)!r} is a link to a file that is not there. Restore it, or remove the link."
            )
        if not path.is_file():
            raise LeastwiseError(f"{str(path)!r} is not a regular file. Move it, or choose the others with a glob.")
        return File(path, str(path))


def _expand(path: Path, name: str) -> list[Path]:
    if path.is_dir():
        if not (found := _in_folder(path)):
            raise LeastwiseError(f"The folder {name!r} holds no data files. Name a file, or a glob such as '*.txt'.")
    elif _WILDCARD.search(name):
        # A folder's own name may hold brackets.
        top = next(folder for folder in path.parents if folder.is_dir())
        matches = _matches(top, path.relative_to(top).parts, frozenset())
        if not (found := [part for match in matches for part in (_in_folder(match) if match.is_dir() else [match])]):
            raise LeastwiseError(f"No file matches {name!r}. Check the pattern and the current folder.")
    elif path.exists():
        raise LeastwiseError(f"{name!r} is not a regular file. To read standard input, give '-'.")
    else:
        nearby = sorted(filter(is_data, os.listdir(path.parent))) if path.parent.is_dir() else []
        advice = suggestion(path.name, nearby) if nearby else "Check the path and the current folder."
        raise LeastwiseError(f"There is no file {name!r}. {advice}")
    return sorted(set(found), key=_natural_order)


def _entries(folder: Path) -> list[Path]:
    """Unlike `glob` and `os.walk`, this does not pass over a folder that it cannot read."""
    with reading(str(folder)):
        entries = sorted(folder.iterdir())
    if folder / "_delta_log" in entries:
        raise LeastwiseError(f"{str(folder)!r} is a Delta table, with deleted rows too. Pass `pl.scan_delta(path)`.")
    return entries


def _is_hidden(entry: Path) -> bool:
    """Such as Spark's _temporary and _SUCCESS, and the lock files of Excel."""
    return entry.name.startswith((".", "_", "~$")) and not ("=" in entry.name and entry.is_dir())


def _is_lost_folder(entry: Path) -> bool:
    return entry.is_symlink() and not entry.exists() and not entry.suffix


def _matches(folder: Path, patterns: Sequence[str], above: frozenset[Path]) -> Iterator[Path]:
    """`above` holds the folders on the way here, to which a link may lead back."""
    pattern, *rest = patterns
    if pattern == "..":
        yield from _matches(folder / pattern, rest, above) if rest else [folder / pattern]
        return
    if pattern == "**":
        if (real := folder.resolve()) not in above:
            yield from _matches(folder, rest, above) if rest else [folder]
            for entry in _entries(folder) if rest else ():
                if not _is_hidden(entry) and (entry.is_dir() or _is_lost_folder(entry)):
                    yield from _matches(entry, patterns, above | {real})
        return
    for entry in _entries(folder):
        if entry.name != pattern and not fnmatch(entry.name, pattern):
            continue
        # A wildcard takes a data file whose name starts with an underscore, but nothing else that is hidden.
        if _is_hidden(entry) and entry.name[0] != pattern[0] and not (entry.name[0] == "_" and is_data(entry.name)):
            continue
        if not rest:
            yield entry
        elif entry.is_dir() or _is_lost_folder(entry):
            yield from _matches(entry, rest, above)


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:
        for entry in (entry for entry in _entries(folder) if not _is_hidden(entry)):
            yield from _walk(entry, above | {real}) if entry.is_dir() or _is_lost_folder(entry) else [entry]


def _in_folder(folder: Path) -> list[Path]:
    inside = list(_walk(folder, frozenset()))
    named = [path for path in inside if is_data(path.name)]
    stems = {_stem(path) for path in named}
    patterns = {re.sub(r"\d+", "0", stem) for stem in stems}

    def is_part(path: Path) -> bool:
        """Hive and Spark write parts with no suffix, or with one such as .c000."""
        stem, suffix = _stem(path), suffix_of(path.name)
        if not suffix or re.fullmatch(r"\.c?\d+|\.snappy", suffix):
            return bool(
                re.match(r"\d|(part|data)[-_]", stem)
                or re.sub(r"\d+", "0", stem) in patterns
                or _part(path).signed_format()
            )
        # part-1.txt beside part-0.csv is a part, and part-0.json is about it.
        return suffix in (".txt", ".json") and stem not in stems and re.sub(r"\d+", "0", stem) in patterns

    return named + [path for path in inside if not is_data(path.name) and is_part(path)]


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", str(path)))], str(path)


def _spooled(stream: IO[bytes], name: str) -> File:
    """A pipe can be read only once, so it is copied to a private file, nameless where the system allows."""
    import shutil
    import tempfile

    nameless = os.path.isdir("/proc/self/fd")
    copy = tempfile.TemporaryFile() if nameless else tempfile.NamedTemporaryFile(delete=False)  # noqa: SIM115
    path = Path(f"/proc/self/fd/{copy.fileno()}" if nameless else copy.name)

    def remove() -> None:
        copy.close()
        if not nameless:
            path.unlink()

    try:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        file = File(path, name, piped=True)
    except BaseException:
        remove()
        raise
    weakref.finalize(file, remove)
    return file
