"""A text file as blocks of whole lines in UTF-8."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np

from leastwise.data.files.location import File
from leastwise.data.files.options import spelled
from leastwise.errors import LeastwiseError

HEAD_BYTES = 2**16
MOST_LINE_BYTES = 64 * 2**20
# A few accented letters fit most code pages equally well, so any other must be named.
_ENCODINGS = ["utf_16", "utf_32", "cp1252"]


def detect_encoding(file: File) -> str | None:
    """The encoding that the head shows, or None while it is plain ASCII."""
    with file.open() as (stream, _):
        head = stream.read(HEAD_BYTES)
    return None if head.isascii() and b"\0" not in head[:4] else _encoding_of(head, file)


def _encoding_of(sample: bytes, file: File) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(sample)[:4]:
            return "utf-8"
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100.0, preemptive_behaviour=False).best()
    if best is None:
        raise LeastwiseError(
            f"{file.name!r} is not text, or not in an encoding that can be told. "
            f"If it is text, name the encoding, as in {spelled('encoding', 'cp1252')}."
        )
    return codecs.lookup(best.encoding).name


def blocks(
    file: File, encoding: str | None, size: int, span: range | None = None
) -> Generator[tuple[bytes, float], None, None]:
    """About `size` bytes at a time, ending in a line feed, each with the fraction done.

    With `span`, only the lines that start within that range of bytes.
    """
    rest = b""
    lone_returns = None
    for data, fraction in _utf8(file, encoding, size, span):
        if lone_returns is None:
            data = data.removeprefix(codecs.BOM_UTF8)
            lone_returns = b"\r" in data[:-1] and data[:HEAD_BYTES].count(b"\r") > 2 * data[:HEAD_BYTES].count(b"\n")
        if lone_returns:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        cut = data.rfind(b"\n") + 1
        if cut:
            yield (data if cut == len(data) and not rest else b"".join((rest, memoryview(data)[:cut]))), fraction
        rest = data[cut:] if cut else rest + data
        if len(rest) > MOST_LINE_BYTES:
            raise LeastwiseError(f"{file.name!r} has a line of over 64 MB, so it is not a table. Check the path.")
    # DOS programs end a file with Ctrl-Z.
    if rest := rest.rstrip(b"\x1a"):
        yield rest + b"\n", 1.0


def _utf8(file: File, encoding: str | None, size: int, span: range | None) -> Iterator[tuple[bytes, float]]:
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    for data, fraction in _raw(file, size, span):
        # NumPy is several times faster than isascii, and lets the parsing threads run meanwhile.
        plain = np.frombuffer(data, np.uint8).max(initial=0) < 128
        if decoder is None and not plain:
            # Workers cannot agree on a guess made from different parts.
            encoding = "utf-8" if span else _encoding_of(data, file)
            decoder = codecs.getincrementaldecoder(encoding)()
        if decoder is None or (encoding == "utf-8" and not decoder.getstate()[0] and plain):
            yield data, fraction
            continue
        try:
            text = decoder.decode(data, final=not data)
            yield (data if encoding == "utf-8" else text.encode()), fraction
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {bytes(error.object[max(error.start - 20, 0) : error.end + 20])!r}"
            raise LeastwiseError(
                f"{file.name!r} is not valid {encoding}{near}. If the file is whole and has one encoding, "
                f"name it, as in {spelled('encoding', 'cp1252')}."
            ) from None


def _raw(file: File, size: int, span: range | None) -> Iterator[tuple[bytes, float]]:
    """Bytes as they are stored, and finally an empty block."""
    with file.open() as (stream, on_disk):
        if span and span.start:
            stream.seek(span.start - 1)
            stream.readline()
        while not span or stream.tell() < span.stop:
            if file.compression is None:
                # Finding the end of the last line first spares a copy of every block.
                start = stream.tell()
                end = min(start + size, span.stop if span else file.size)
                stream.seek(max(end - 1, start))
                line_end = stream.readline(MOST_LINE_BYTES if span else HEAD_BYTES)
                end = stream.tell() if line_end else start
                stream.seek(start)
                data = stream.read(end - start)
            else:
                data = stream.read(size)
            if not data:
                break
            yield data, on_disk.tell() / file.size
    yield b"", 1.0
