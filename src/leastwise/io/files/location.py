"""A local file: its format, its content once unpacked, and whether it has changed."""

import re
import signal
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from leastwise.blocks.forking import require_polars
from leastwise.errors import LeastwiseError, listing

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
    "sqlite": rb"SQLite format 3\0",
    "duckdb": rb"(?s).{8}DUCK..\0\0",
    "xport": rb"HEADER RECORD\*{7}",
    "jsonl": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
}
_COMPRESSIONS = {"gz": rb"\x1f\x8b", "bz2": rb"BZh\d(1AY|\x17rE)", "xz": rb"\xfd7zXZ", "zst": rb"\x28\xb5\x2f\xfd"}
_START_BYTES = 256
# Tables pack to about a tenth. What unpacks to far more than this is no table, and could fill the memory.
MOST_EXPANSION, FREE_BYTES = 250, 128 * 2**20
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst|zip)$")


@contextmanager
def reading(name: str, *others: type[BaseException]) -> Iterator[None]:
    """Turn what the system and the readers raise about a bad file into a `LeastwiseError`."""
    require_polars()
    if hasattr(signal, "siginterrupt"):
        # Importing polars makes a wait on a pipe resume after Ctrl-C. This restores Python's own setting.
        signal.siginterrupt(signal.SIGINT, True)
    try:
        yield
    except LeastwiseError:
        raise
    except MemoryError:
        raise LeastwiseError(
            f"The machine ran out of memory while reading {name!r}. Use fewer rows or columns."
        ) from None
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
        return b"".join(piece for piece, _ in self.pieces(2**23))

    def pieces(self, size: int) -> Iterator[tuple[bytes, float]]:
        """The content, `size` bytes at a time, each with the fraction done."""
        total = 0
        with self.open() as (stream, on_disk):
            while piece := stream.read(size):
                check_expansion(self.name, on_disk.tell(), total := total + len(piece))
                yield piece, on_disk.tell() / self.size

    def format(self) -> str:
        """What the first bytes say, as exports are often misnamed; failing that, the suffix."""
        if not self.start:
            raise LeastwiseError(f"{self.name!r} is empty. Export it again.")
        named = format_by_name(self.path.name)
        return self.signed_format() or ("csv" if named in (None, "excel") else str(named))

    def signed_format(self) -> str | None:
        return next((name for name, signature in _SIGNATURES.items() if re.match(signature, self.start)), None)


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MOST_EXPANSION * packed:
        raise LeastwiseError(
            f"{name!r} unpacks to over {MOST_EXPANSION} times its size, which a table seldom does. "
            "If it is one, unpack it or save it as CSV first."
        )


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
            members = [
                m for m in archive.namelist() if not m.endswith("/") and not re.search(r"(^|/)([._]|~\$)[^/=]*(/|$)", m)
            ]
            members = [m for m in members if is_data(m)] or members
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


def is_data(name: str) -> bool:
    # A .txt or .json beside data files is usually about them.
    return format_by_name(name) is not None and not name.lower().endswith((".txt", ".json"))


def format_by_name(name: str) -> str | None:
    return _FORMAT_OF_SUFFIX.get(suffix_of(name))


def suffix_of(name: str) -> str:
    """Before any for compression."""
    return Path(_COMPRESSED_SUFFIX.sub("", name.lower())).suffix
