"""A table as Markdown and as HTML."""

from html import escape

from leastwise.document.formatting import display_width
from leastwise.output.tables.content import Cell, Content, Figure, Row, typeset, typeset_width

# Entities stand in where some dialects do not honour a backslash.
_MARKDOWN = str.maketrans(
    {char: "\\" + char for char in "\\`*_[]|#{}"}
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;", "^": "&#94;", "@": "&#64;"}
)
_HEAVY, _LIGHT = "1.5px solid currentColor", ".75px solid currentColor"


def markdown(content: Content) -> str:
    def cell_text(cell: Cell) -> str:
        return str(cell).translate(_MARKDOWN)

    rows = [["", *map(cell_text, row)] for row in content.header]
    rows += [[cell_text(row.label), *map(cell_text, row.cells)] for row in (*content.body, *content.summary)]
    widths = [max(3, *map(display_width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [":" + "-" * (width - 2) + ":-"[not at] for at, width in enumerate(widths)])
    padded = (
        [cell + " " * (width - display_width(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows
    )
    grid = "\n".join(f"| {' | '.join(row)} |" for row in padded)
    title = content.title and f"**{cell_text(content.title)}**"
    return "\n\n".join(filter(None, [title, grid, content.note and f"*Notes:* {cell_text(content.note)}"]))


def _number(cell: Cell, reach: tuple[float, float] | None) -> str:
    """Two boxes that meet at the decimal point."""
    if not isinstance(cell, Figure) or reach is None:
        return escape(typeset(cell))
    left, right = (escape(half.replace("-", "−")) for half in cell.halves)
    box = '<span style="display:inline-block;min-width:{:.1f}ch;text-align:{}">{}</span>'
    return box.format(reach[0] + 0.4, "right", left) + box.format(reach[1] + 0.4, "left", right)


def _row(row: Row, reaches: list[tuple[float, float]] | None, style: str, span: int = 1) -> str:
    """The label spans the `span` rows of its term, so that wrapping does not part an estimate from its error."""
    texts = [_number(cell, reaches[at] if reaches else None) for at, cell in enumerate(row.cells)]
    cells = "".join(f'<td style="text-align:center;white-space:nowrap;{style}">{text}</td>' for text in texts)
    label = f'<th scope="row" rowspan="{span}" style="text-align:left;font-weight:normal;{style}">'
    heading = f"{label}{escape(row.label)}</th>" if span else ""
    return f'<tr style="background:none">{heading}{cells}</tr>'


def html_table(content: Content) -> str:
    lines = ['<table style="border-collapse:collapse;font-variant-numeric:tabular-nums lining-nums">']
    if content.title:
        lines.append(f'<caption style="caption-side:top;padding:.4em;color:inherit">{escape(content.title)}</caption>')
    lines.append(f'<thead style="border-top:{_HEAVY};border-bottom:{_LIGHT}">')
    heading = '<th scope="col" style="text-align:center;font-weight:normal;padding:.25em .6em">{}</th>'
    lines += [f"<tr><td></td>{''.join(heading.format(escape(name)) for name in row)}</tr>" for row in content.header]
    lines += ["</thead>", "<tbody>"]
    reaches = content.reaches(typeset_width)
    for term in content.estimates:
        first, *below = term.rows
        lines.append(_row(first, reaches, "vertical-align:top;padding:.25em .6em 0", len(term.rows)))
        lines += [_row(row, reaches, "vertical-align:top;padding:0 .6em .2em", 0) for row in below]
    lines += ["</tbody>", f'<tbody style="border-top:{_LIGHT}">']
    lines += [_row(row, None, "padding:.15em .6em") for row in content.summary]
    # With no width of its own, the note wraps to the table and does not stretch it.
    note = f'<div style="width:0;min-width:100%;font-size:.85em">{escape(content.note)}</div>'
    span = f'colspan="{len(content.names) + 1}" style="text-align:left;padding:.4em .6em"'
    lines += ["</tbody>", f'<tfoot style="border-top:{_HEAVY}"><tr><td {span}>{note}</td></tr></tfoot>', "</table>"]
    return "\n".join(lines)


def html_page(content: Content) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(content.title or 'Regression table')}</title>\n"
        "<style>body { font-family: Cambria, 'Times New Roman', serif }\n"
        "table { margin: 1em auto; min-width: 20em }</style>\n"
        f'<div style="overflow-x:auto">\n{html_table(content)}\n</div>\n</html>\n'
    )
