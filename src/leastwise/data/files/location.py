"""From what the user typed to local files, and the format of each."""

import glob
import os
import re
import signal
import sys
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, cast

from leastwise.errors import LeastwiseError, listing, suggestion

_SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "stata": (".dta",),
    "spss": (".sav", ".zsav"),
    "por": (".por",),
    "sas": (".sas7bdat",),
    "xport": (".xpt",),
}
_FORMAT_OF_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
_SIGNATURES = {
    "parquet": rb"PAR1[\x00-\x08\x15-\x1f]",
    "arrow": rb"ARROW1\0\0|\xff\xff\xff\xff",
    "excel": rb"\xd0\xcf\x11\xe0|PK\x03\x04",
    "stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "spss": rb"\$FL[23]@",
    "sas": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}",
    "jsonl": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
}
_COMPRESSIONS = {"gz": rb"\x1f\x8b", "bz2": rb"BZh\d(1AY|\x17rE)", "xz": rb"\xfd7zXZ", "zst": rb"\x28\xb5\x2f\xfd"}
_START_BYTES = 256
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst|zip)$")


@cache
def _first_reader() -> int:
    return os.getpid()


def _refuse_fork() -> None:
    """A fork does not copy polars' threads, and a query in the child would wait for them forever."""
    if _first_reader() != os.getpid():
        raise LeastwiseError(
            "Files cannot be read in a process forked after its parent read one, as polars would hang. "
            'Start processes with `multiprocessing.get_context("spawn")`, or use threads.'
        )


@contextmanager
def reading(name: str, *others: type[BaseException]) -> Iterator[None]:
    """Turn what the system and the readers raise about a bad file into a `LeastwiseError`."""
    _refuse_fork()
    if hasattr(signal, "siginterrupt"):
        # Importing polars makes a wait on a pipe resume after Ctrl-C. This restores Python's own setting.
        signal.siginterrupt(signal.SIGINT, True)
    try:
        yield
    except LeastwiseError:
        raise
    except EOFError as error:
        raise LeastwiseError(f"{name!r} is cut off. Copy or export it again.") from error
    except _faults(others) as error:
        cause = (getattr(error, "strerror", None) or str(error)).strip().split("\n")[0][:300].rstrip(".")
        raise LeastwiseError(f"Cannot read {name!r}: {cause}. Check that it is complete and readable.") from error


def _faults(others: tuple[type[BaseException], ...]) -> tuple[type[BaseException], ...]:
    """Polars may not be loaded."""
    polars = sys.modules.get("polars.exceptions")
    return (OSError, zlib.error, *others, *((polars.PolarsError, polars.PanicException) if polars else ()))


class File:
    """A local file as it was when it was found. `start` has the first bytes of its content."""

    def __init__(self, path: Path, name: str, *, piped: bool = False) -> None:
        self.path = path.absolute()
        self.name = name
        self.piped = piped
        self.is_windows_1252 = False
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        with self.path.open("rb") as stream:
            self.start = stream.read(_START_BYTES)
        self.compression = _compression(self.path, self.start)
        if self.compression:
            with self.open() as (content, _):
                self.start = content.read(_START_BYTES)

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        try:
            stamp = self._current_stamp()
        except FileNotFoundError:
            raise LeastwiseError(
                f"{self.name!r} is no longer at {str(self.path)!r}, or this machine cannot see it."
            ) from None
        if stamp != self._stamp:
            raise LeastwiseError(f"{self.name!r} has changed since it was first read. Read it and fit again.")

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The content, decompressed, and the file on disk, whose position tells the progress."""
        with self.path.open("rb") as raw:
            if self.compression is None:
                yield raw, raw
            else:
                with _decompressed(raw, self.compression, self.name) as stream:
                    yield stream, raw

    def whole(self) -> str | bytes:
        """The path, or the content if it is compressed, for readers that need to seek."""
        if self.compression is None:
            return str(self.path)
        with self.open() as (stream, _):
            return stream.read()

    def format(self) -> str:
        """What the first bytes say, as exports are often misnamed; failing that, the suffix."""
        if not self.start:
            raise LeastwiseError(f"{self.name!r} is empty. Export it again.")
        signed = (name for name, signature in _SIGNATURES.items() if re.match(signature, self.start))
        named = _format_by_name(self.path.name)
        return next(signed, "csv" if named in (None, "excel") else str(named))


def _compression(path: Path, start: bytes) -> str | None:
    if start.startswith(b"PK\x03\x04"):
        import zipfile

        with reading(path.name, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return None if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()) else "zip"
    return next((name for name, signature in _COMPRESSIONS.items() if re.match(signature, start)), None)


@contextmanager
def _decompressed(raw: IO[bytes], compression: str, name: str) -> Iterator[IO[bytes]]:
    import bz2
    import gzip
    import lzma
    import zipfile

    if compression == "zip":
        with reading(name, zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(raw) as archive:
            members = [m for m in archive.namelist() if not m.endswith("/") and not _is_hidden(Path(m))]
            members = [m for m in members if _is_data(m)] or members
            if len(members) != 1:
                raise LeastwiseError(f"{name!r} holds {listing(members) or 'nothing'}. Unpack it and name one file.")
            with archive.open(members[0]) as member:
                yield member
    elif compression == "zst":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        with reading(name, zstd.ZstdError), zstd.open(raw) as frames:
            yield cast(IO[bytes], frames)
    else:
        opener = {"gz": gzip, "bz2": bz2, "xz": lzma}[compression].open
        with reading(name, lzma.LZMAError), opener(raw) as stream:
            yield stream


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
                files += [File(found, str(found)) for found in _expand(path, name)]
    return files


def _expand(path: Path, name: str) -> list[Path]:
    if path.is_dir():
        found = _in_folder(path)
        if not found:
            raise LeastwiseError(f"The folder {name!r} holds no data files. Name a file, or a glob such as '*.txt'.")
    elif re.search(r"[*?\[]", name):
        found = []
        # The folder's own name may hold brackets.
        folder = glob.escape(str(path.parent)) if path.parent.is_dir() else str(path.parent)
        for match in map(Path, glob.glob(os.path.join(folder, path.name), recursive=True)):
            if match.is_dir():
                found += _in_folder(match)
            elif match.is_file() and not match.name.startswith(("~$", "_SUCCESS", "_metadata", "_common_metadata")):
                found.append(match)
        if not found:
            raise LeastwiseError(f"No file matches {name!r}. Check the pattern and the current folder.")
    elif path.exists():
        raise LeastwiseError(f"{name!r} is not a regular file. To read standard input, give '-'.")
    else:
        nearby = sorted(filter(_is_data, os.listdir(path.parent))) if path.parent.is_dir() else []
        advice = suggestion(path.name, nearby) if nearby else "Check the path and the current folder."
        raise LeastwiseError(f"There is no file {name!r}. {advice}")
    return sorted(set(found), key=_natural_order)


def _in_folder(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir():
        raise LeastwiseError(f"{str(folder)!r} is a Delta table, with deleted rows too. Pass `pl.scan_delta(path)`.")
    inside = (path for path in folder.rglob("*") if _is_data(path.name) and path.is_file())
    return [path for path in inside if not _is_hidden(path.relative_to(folder))]


def _is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in path.parts)


def _is_data(name: str) -> bool:
    # A .txt or .json beside data files is usually about them.
    return _format_by_name(name) is not None and not name.lower().endswith((".txt", ".json"))


def _format_by_name(name: str) -> str | None:
    return _FORMAT_OF_SUFFIX.get(Path(_COMPRESSED_SUFFIX.sub("", name.lower())).suffix)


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
