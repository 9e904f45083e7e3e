"""A table as a Word document, with the three rules of a journal's table."""

import io
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Pt

from leastwise.output.tables.content import Cell, Content, Figure, Row, typeset, typeset_width
from leastwise.output.tables.plain_text import GAP, column_widths, panels, sections

POINTS = 10
DIGIT = POINTS / 2
_HEAVY, _LIGHT = 10, 4
_LONGEST_LABEL = 36


def _rule(cell: Any, sides: dict[str, int]) -> None:
    """python-docx has no call for borders, so they are added to the cell's XML element."""
    borders = OxmlElement("w:tcBorders")
    for side, eighths in sides.items():
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): str(eighths)}))
    cell.find(qn("w:tcPr")).append(borders)


def _fill(target: Any, cell: Cell, reach: tuple[float, float] | None) -> None:
    """Indents line up the points. A decimal tab would follow the reader's locale, and miss them."""
    paragraph = target.paragraphs[0]
    paragraph.add_run(typeset(cell))
    paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    if reach and isinstance(cell, Figure):
        left, right = map(typeset_width, cell.halves)
        paragraph.paragraph_format.left_indent = Pt(DIGIT * (reach[0] - left))
        paragraph.paragraph_format.right_indent = Pt(DIGIT * (reach[1] - right))


def _widths(content: Content) -> list[int]:
    label_width, *rest = column_widths(sections(content))
    return [min(label_width, _LONGEST_LABEL), *rest]


def _points(widths: list[int]) -> float:
    return DIGIT * (sum(widths) + GAP * len(widths))


def _add_table(file: Any, content: Content) -> None:
    table = file.add_table(rows=0, cols=1 + len(content.names))
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for target, width in zip(table.columns, _widths(content), strict=True):
        target.width = Pt(DIGIT * (width + GAP))
    header, body, reaches = [Row("", names) for names in content.header], content.body, content.reaches(typeset_width)
    parts = [part for part in (header, body, content.summary) if part]
    for part in parts:
        for at, row in enumerate(part):
            added = table.add_row()
            element = file.element.body.findall(qn("w:tbl"))[-1][-1]
            if part is header:
                element.insert(0, OxmlElement("w:trPr"))
                element[0].append(OxmlElement("w:tblHeader"))
            label, *cells = added.cells
            label.paragraphs[0].add_run(row.label)
            for target, cell, reach in zip(cells, row.cells, reaches, strict=True):
                _fill(target, cell, reach if part is body else None)
            sides = {} if at else {"top": _HEAVY if part is header else _LIGHT}
            sides |= {"bottom": _HEAVY} if part is parts[-1] and at == len(part) - 1 else {}
            for target, cell_element in zip(added.cells, element.findall(qn("w:tc")), strict=True):
                # An estimate stays on the page of its standard error.
                target.paragraphs[0].paragraph_format.keep_with_next = bool(row.label) or part is not body
                if sides:
                    _rule(cell_element, sides)


def document(content: Content) -> bytes:
    file = docx.Document()
    properties = file.core_properties
    properties.author, properties.comments, properties.title = "", "", content.title[:255]
    normal = file.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(POINTS)
    spacing = normal.paragraph_format
    spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(1), Pt(1), 1
    widths, page = _widths(content), file.sections[0]
    page.left_margin = page.right_margin = Pt(72)
    # In points, between the margins of a letter page.
    room = 468
    if _points(widths) > room:
        page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, page.page_height, page.page_width
        room = 648
    groups = panels(content, widths, room / DIGIT - GAP)
    for number, panel in enumerate(groups):
        if heading := "(continued)" if number else content.title:
            paragraph = file.add_paragraph()
            paragraph.add_run(heading).bold = not number
            paragraph.alignment, paragraph.paragraph_format.keep_with_next = WD_ALIGN_PARAGRAPH.CENTER, True
            paragraph.paragraph_format.space_before, paragraph.paragraph_format.space_after = Pt(12), Pt(6)
        _add_table(file, panel)
    note = file.add_paragraph()
    note.add_run(content.note).font.size = Pt(POINTS - 1)
    used = max(220, _points(_widths(groups[-1])))
    note.paragraph_format.left_indent = note.paragraph_format.right_indent = Pt(max(0, room - used) / 2)
    note.paragraph_format.space_before = Pt(4)
    written = io.BytesIO()
    file.save(written)
    return written.getvalue()
