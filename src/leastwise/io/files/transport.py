"""The data sets in a SAS transport file, which is made of cards of 80 bytes and does not count its rows."""

import re
from typing import NamedTuple

from leastwise.errors import LeastwiseError, listing
from leastwise.io.files.location import File
from leastwise.io.options import chosen_sheet, spelled

CARD = 80
_HEADER = re.compile(rb"HEADER RECORD\*{7}(MEMB|OBS)(?:ER|V8)? +HEADER RECORD!{7}")


class Member(NamedTuple):
    """Bytes `start` to `stop` of the content, with the rows from `rows` on."""

    start: int
    rows: int
    stop: int


def chosen_member(file: File, sheet: str | int | None) -> tuple[Member, bool]:
    """And whether it is the only one."""
    places: dict[bytes, list[int]] = {b"MEMB": [], b"OBS": []}
    size = 0
    for piece, _ in file.pieces(CARD * 2**16):
        for found in _HEADER.finditer(piece):
            places[found[1]] += [] if found.start() % CARD else [size + found.start()]
        size += len(piece)
    starts = places[b"MEMB"]
    if size % CARD or not starts or len(starts) != len(places[b"OBS"]):
        raise EOFError
    members = list(map(Member, starts, (at + CARD for at in places[b"OBS"]), [*starts[1:], size]))
    names = [_name(file, member) for member in members]
    if sheet is None and len(members) > 1:
        raise LeastwiseError(
            f"{file.name!r} holds the data sets {listing(names, most=12)}. Choose one, as in "
            + spelled("sheet", names[0])
            + "."
        )
    return members[0 if sheet is None else names.index(chosen_sheet(file.name, names, sheet))], len(members) == 1


def _bytes(file: File, start: int, stop: int) -> bytes:
    with file.open() as (stream, _):
        stream.seek(start)
        return stream.read(stop - start)


def _name(file: File, member: Member) -> str:
    cards = _bytes(file, member.start, member.start + 3 * CARD)
    length = 32 if b"MEMBV8" in cards[:CARD] else 8
    return cards[2 * CARD + 8 :][:length].decode("latin-1").strip()


def alone(file: File, member: Member) -> bytes:
    """A transport file of just this data set, under the library's three cards."""
    return _bytes(file, 0, 3 * CARD) + _bytes(file, member.start, member.stop)


def check_whole_rows(file: File, member: Member, row_bytes: int) -> None:
    """The last card is padded with blanks."""
    if _bytes(file, member.stop - (member.stop - member.rows) % row_bytes, member.stop).strip(b" \0"):
        raise EOFError
