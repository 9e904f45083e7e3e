"""A text file as blocks of whole lines, and their bytes as UTF-8."""

import codecs
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing

from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.io.files.location import File
from leastwise.io.options import spelled

HEAD_BYTES = 2**16
MOST_LINE_BYTES = 64 * 2**20

_JUDGED_BYTES = 4 * 2**20
_NAME_IT = "name its encoding (cp1250, cp1251, gbk, shift_jis...), as in " + spelled("encoding", "cp1252") + "."


def likely_encoding(file: File) -> str | None:
    """What a byte-order mark says, or else UTF-8 (None) if the start of the file can be that, or else Windows-1252."""
    with closing(_stored(file, _JUDGED_BYTES, None)) as stored:
        head, done = next(stored, (b"", 1.0))
    if head.isascii():
        return None
    from bs4 import UnicodeDammit

    # Whole lines, filled up to a whole character of any width.
    head = head if done == 1 else head[: head.rfind(b"\n") + 1]
    name = UnicodeDammit(head + bytes(-len(head) % 4), user_encodings=["utf-8", "cp1252"]).original_encoding
    if name == "cp1252":
        assumed = f"{file.name!r} is not UTF-8, so it is read as Windows-1252, which is right for Western languages"
        warnings.warn(f"{assumed} only. To confirm or change that, " + _NAME_IT, LeastwiseWarning, stacklevel=2)
    return name if name and name.startswith(("cp1252", "utf-16", "utf-32")) else None


def decoded(block: bytes, file: File) -> str:
    """One of `blocks` as text."""
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        raise _encoding_error(file, "is not valid UTF-8", error) from None


def _encoding_error(file: File, fault: str, error: UnicodeError) -> LeastwiseError:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f" near {bytes(error.object[max(error.start - 20, 0) : error.end + 20])!r}"
    return LeastwiseError(f"{file.name!r} {fault}{near}. Save it as UTF-8, or " + _NAME_IT)


def blocks(
    file: File, encoding: str | None, size: int, span: range | None = None
) -> Generator[tuple[bytes, float], None, None]:
    """About `size` bytes at a time, ending in a line feed, each with the fraction done.

    With an `encoding` they are turned into UTF-8, and without one they are as stored.
    With `span`, only the lines that start within that range of bytes.
    """
    rest: list[bytes] = []
    lone_returns = None
    stored = _stored(file, size, span)
    for data, fraction in _transcoded(stored, encoding, file) if encoding else stored:
        if lone_returns is None:
            data = data.removeprefix(codecs.BOM_UTF8)
            start = data[:HEAD_BYTES]
            lone_returns = b"\r" in start[:-1] and start.count(b"\r") > 2 * start.count(b"\n")
        if lone_returns:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        cut = data.rfind(b"\n") + 1
        if cut:
            yield (data if cut == len(data) and not rest else b"".join((*rest, memoryview(data)[:cut]))), fraction
            rest.clear()
        rest += [data[cut:]] if cut < len(data) else []
        if sum(map(len, rest)) > MOST_LINE_BYTES:
            raise LeastwiseError(f"{file.name!r} has a line of over 64 MB, so it is not a table. Check the path.")
    # DOS programs end a file with Ctrl-Z.
    if last := b"".join(rest).rstrip(b"\x1a"):
        yield last + b"\n", 1.0


def _transcoded(stored: Iterator[tuple[bytes, float]], encoding: str, file: File) -> Iterator[tuple[bytes, float]]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for data, fraction in stored:
            yield decoder.decode(data).encode(), fraction
        yield decoder.decode(b"", final=True).encode(), 1.0
    except UnicodeError as error:
        raise _encoding_error(file, f"is not valid {encoding}", error) from None


def _stored(file: File, size: int, span: range | None) -> Generator[tuple[bytes, float], None, None]:
    if file.compression:
        yield from file.pieces(size)
        return
    with file.open() as (stream, _):
        start, stop = (span.start, span.stop) if span else (0, file.size)
        if start:
            stream.seek(start - 1)
            start += len(stream.readline()) - 1
        while start < stop:
            # Finding the end of the last line first spares a copy of every block.
            last = stream.seek(min(start + size, stop) - 1)
            end = last + len(stream.readline(MOST_LINE_BYTES if span else HEAD_BYTES))
            stream.seek(start)
            if not (data := stream.read(end - start)):
                return
            start += len(data)
            yield data, start / file.size
