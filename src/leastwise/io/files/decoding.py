"""A text file as blocks of whole lines, and their bytes as UTF-8."""

import codecs
import warnings
from collections.abc import Generator, Iterator

from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.io.files.location import File
from leastwise.io.options import spelled

HEAD_BYTES = 2**16
MOST_LINE_BYTES = 64 * 2**20

_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_NAMED = f"encoding (cp1250, cp1251, gbk, shift_jis...), as in {spelled('encoding', 'cp1252')}."


def declared_encoding(file: File) -> str | None:
    """The wide encoding that the file's byte-order mark names."""
    return next((name for name, marks in _BYTE_ORDER_MARKS.items() if file.start.startswith(marks)), None)


def decoded(block: bytes, file: File) -> str:
    """One of `blocks` as text: UTF-8, or the Windows-1252 that Excel saves."""
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        if not file.is_windows_1252:
            _assume_windows_1252(file, error)
    try:
        return block.decode("cp1252")
    except UnicodeDecodeError as error:
        raise _encoding_error(file, "is neither UTF-8 nor Windows-1252", error) from None


def _assume_windows_1252(file: File, error: UnicodeDecodeError) -> None:
    """Only if no line is in UTF-8, as its accented categories would get a second spelling."""
    doubtful = (block for block, _ in blocks(file, None, 2**20) if not block.decode(errors="ignore").isascii())
    lines = (line for block in doubtful for line in block.splitlines() if not line.isascii())
    if file.start.startswith(codecs.BOM_UTF8) or any(line.decode(errors="ignore").encode() == line for line in lines):
        raise _encoding_error(file, "is partly UTF-8, but damaged or in another encoding", error) from None
    assumed = f"{file.name!r} is not UTF-8, so it is read as Windows-1252, which is right for Western languages only."
    warnings.warn(f"{assumed} To confirm or change that, name its {_NAMED}", LeastwiseWarning, stacklevel=2)
    file.is_windows_1252 = True


def _encoding_error(file: File, fault: str, error: UnicodeError) -> LeastwiseError:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f" near {bytes(error.object[max(error.start - 20, 0) : error.end + 20])!r}"
    return LeastwiseError(f"{file.name!r} {fault}{near}. Save it as UTF-8, or name its {_NAMED}")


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


def _stored(file: File, size: int, span: range | None) -> Iterator[tuple[bytes, float]]:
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
