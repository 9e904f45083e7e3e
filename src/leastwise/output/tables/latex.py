"""A table for LaTeX, with booktabs and no other package."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from leastwise.errors import LeastwiseError
from leastwise.output.tables.content import Cell, Content, Estimates, Figure, Interval, Row
from leastwise.output.tables.plain_text import GAP, column_widths, panels, sections

# How many digits fit across the text of a plain article, and how many rows fit on its page, at each size.
_SIZES = (("", 70, 36), (r"\small", 76, 40), (r"\footnotesize", 82, 44))
_LONGEST_LABEL = 34
# The characters in a line of the notes. The rows above leave room for four.
_NOTE_WIDTH = 70

_GREEK_NAMES = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau "
_GREEK_NAMES += "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_SYMBOLS = dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))
_SYMBOLS |= {"×": "times", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "±": "pm", "µ": "mu"}
_SYMBOLS |= {"√": "surd", "∆": "Delta", "→": "to"}
# LaTeX's default fonts lack these, so each borrows the T1 encoding.
_BORROWED = {char: f"k{{{base}}}" for char, base in zip("ąęįųĄĘĮŲ", "aeiuAEIU", strict=True)}
_BORROWED |= {"ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "đ": "dj", "Đ": "DJ", '"': "textquotedbl"}
_BORROWED |= {"«": "guillemotleft", "»": "guillemotright", "„": "quotedblbase"}
_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # After a line break, these would be read as its options.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {char: f"${char}$" for char in "<>|"}
    | {char: f"$\\{name}$" for char, name in _SYMBOLS.items()}
    | {char: f"$^{{{digit}}}$" for digit, char in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {char: f"$_{{{digit}}}$" for digit, char in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"−": "$-$"}
    | {char: rf"{{\fontencoding{{T1}}\selectfont\{name}}}" for char, name in _BORROWED.items()}
)


def escape(text: str) -> str:
    escaped = unicodedata.normalize("NFC", text).translate(_ESCAPES)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped).replace("$$", "${}$")


def _digits(figure: Figure) -> str:
    mantissa, _, exponent = figure.digits.lstrip("-").partition("e")
    return mantissa + (rf"$\times10^{{{int(exponent)}}}$" if exponent else "")


def _signed(figure: Figure) -> str:
    return ("$-$" if figure.digits.startswith("-") else "") + _digits(figure)


def _cell(cell: Cell) -> str:
    if isinstance(cell, Interval):
        return f"{{[}}{_signed(cell.low)}, {_signed(cell.high)}]"
    return _signed(cell) if isinstance(cell, Figure) else escape(cell)


def _sides(figure: Figure) -> tuple[str, str]:
    """Text as wide as the digits on each side of the point."""
    whole, point, rest = _digits(figure).partition(".")
    return re.sub(r"\d", "0", whole), re.sub(r"\d", "0", point + rest)


def _aligned(cell: Cell, widest: tuple[str, str]) -> str:
    """Phantom digits line up the points. Signs, brackets and stars hang outside, so that they shift nothing."""
    if not isinstance(cell, Figure):
        return _cell(cell)
    left, right = _sides(cell)
    before = escape(cell.opening) + ("$-$" if cell.digits.startswith("-") else "")
    after = cell.closing + (f"$^{{{'*' * cell.stars}}}$" if cell.stars else "")
    spare = widest[1][len(right) :] if "$" not in widest[1] else ""
    pieces = (("phantom", widest[0].removesuffix(left)), ("llap", before), ("", _digits(cell)), ("rlap", after))
    return "".join(f"\\{name}{{{text}}}" if name else text for name, text in (*pieces, ("phantom", spare)) if text)


def _widest(body: Sequence[Row], column: int) -> tuple[str, str]:
    cells = (row.cells[column] for row in body)
    sides = [_sides(cell) for cell in cells if isinstance(cell, Figure) and not cell.scientific] or [("0", "")]
    return max((left for left, _ in sides), key=len), max((right for _, right in sides), key=len)


def _pages(estimates: Sequence[Estimates], room: int) -> list[Sequence[Estimates]]:
    height = max((len(term.rows) for term in estimates), default=1)
    count = max(1, -(-len(estimates) // max(4, room // height)))
    size = max(1, -(-len(estimates) // count))
    *pages, last = [estimates[at : at + size] for at in range(0, max(1, len(estimates)), size)]
    # Only the last page has the notes, and very long ones leave it less room than the others.
    fitting = max(1, room // height)
    return [*pages, last[:-fitting], last[-fitting:]] if len(last) > fitting else [*pages, last]


def _tabular(content: Content, terms: Sequence[Estimates], last: bool, stub: str) -> Iterator[str]:
    def line(label: str, cells: Iterable[str]) -> str:
        return " & ".join([escape(label), *cells]) + r" \\"

    body = [row for term in terms for row in term.rows]
    widest = [_widest(body, column) for column in range(len(content.names))]
    yield rf"\setlength{{\tabcolsep}}{{{1.3 if content.stars else 0.9}em}}"
    yield rf"\sbox0{{\begin{{tabular}}{{@{{}}{stub}{'c' * len(widest)}}}"
    yield r"\toprule"
    yield from (line("", map(escape, row)) for row in content.header)
    yield r"\midrule"
    for row in body:
        yield line(row.label, map(_aligned, row.cells, widest)) + ("[2pt]" if not row.label else "")
    if last and content.summary:
        yield from [r"\midrule"] if body else []
        yield from (line(row.label, map(_cell, row.cells)) for row in content.summary)
    yield r"\bottomrule"
    yield r"\end{tabular}}"


def _note(content: Content) -> str:
    key = ", ".join(rf"\mbox{{$^{{{'*' * count}}}p<{level:g}$}}" for count, level in enumerate(content.stars, 1))
    return " ".join([*map(escape, content.notes), *([f"{key}."] if key else [])])


def _float(content: Content, tabular: Iterator[str], size: str, caption: str, with_note: bool) -> str:
    lines = [r"\begin{table}[htbp]", r"\centering", caption, size, *tabular, r"\makebox[\linewidth]{\usebox0}\par"]
    if with_note and content.note:
        lines += [
            r"\smallskip",
            r"\makebox[\linewidth]{\parbox{\ifdim\wd0<22em 22em\else\wd0\fi}{\footnotesize\raggedright",
            rf"\textit{{Notes:}} {_note(content)}}}}}",
        ]
    return "\n".join(filter(None, [*lines, r"\end{table}"]))


def render(content: Content, label: str | None) -> str:
    """A table too large for a page is set smaller, and then continued in further floats."""
    if label is not None and not re.fullmatch(r"[A-Za-z0-9:._-]+", str(label)):
        raise LeastwiseError(f"A LaTeX label takes letters, digits and : . _ -, such as 'tab:wages'; not {label!r}.")
    label_width, *widths = column_widths(sections(content))
    stub = "l" if label_width <= _LONGEST_LABEL else r"p{15em}"
    # Letters, points and stars are narrower than digits.
    estimated = [0.9 * min(label_width, _LONGEST_LABEL), *(0.85 * width for width in widths)]
    across, noted = sum(estimated) + GAP * len(widths), max(len(content.note) // _NOTE_WIDTH - 4, 0)
    lines = len(content.body) + len(content.summary) + noted
    size, room, rows = next((one for one in _SIZES if across <= one[1] and lines <= one[2]), _SIZES[-1])
    caption = rf"\caption{{{escape(content.title or 'Regression results')}}}" if content.title or label else ""
    caption += (rf"\label{{{label}}}" if label else "") + (r"\smallskip" if caption else "")
    floats: list[str] = []
    for panel in panels(content, estimated, room):
        pages = _pages(panel.estimates, rows - len(panel.summary) - noted)
        for terms in pages:
            last = terms is pages[-1]
            tabular = _tabular(panel, terms, last, stub)
            heading = r"\textit{(continued)}\par\smallskip" if floats else caption
            floats.append(_float(content, tabular, size, heading, last))
    return "\n\n".join(floats)
