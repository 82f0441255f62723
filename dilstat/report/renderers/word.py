"""Word tables, through python-docx. Word fits the columns to their content."""

from typing import TYPE_CHECKING

import numpy as np

from dilstat.report.numbers import Number
from dilstat.report.panel import TableContent
from dilstat.report.renderers.grid import Grid, Row, build_grids

if TYPE_CHECKING:
    from docx.document import Document
    from docx.oxml.xmlchemy import BaseOxmlElement
    from docx.table import _Row as WordRow

_CELL_MARGIN = 50  # twentieths of a point, on the left and on the right
_PORTRAIT_INCHES, _LANDSCAPE_INCHES = 6.5, 9  # text width
_PORTRAIT_DIGITS = {9: 104, 8: 117}  # from font size to the number of digits in the text width
_UNWRAPPED_LABEL_LENGTH = 22  # characters of a row label that should fit on one line


def render_word(content: TableContent) -> "Document":
    """Return the table as a document, in landscape if it is too wide for portrait at 8 points."""
    try:
        import docx
    except ImportError as error:
        raise ImportError(
            "Word output needs python-docx. Install it with: pip install python-docx"
        ) from error
    from docx.enum.section import WD_ORIENT
    from docx.shared import Inches, Pt

    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.left_margin = page.right_margin = Inches(1)
    for merge_pairs in (False, True):
        grids = build_grids(content.panels, merge_pairs=merge_pairs)
        digits = max(sum(_estimate_column_widths(grid)) for grid in grids)
        if is_portrait := digits <= _PORTRAIT_DIGITS[8]:
            break
    inches = _PORTRAIT_INCHES if is_portrait else _LANDSCAPE_INCHES
    font_size = 9 if digits <= _PORTRAIT_DIGITS[9] * inches / _PORTRAIT_INCHES else 8
    if not is_portrait:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    style = document.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(font_size)
    style.paragraph_format.space_after, style.paragraph_format.line_spacing = Pt(1), 1
    if content.title:
        title = document.add_paragraph()
        title.paragraph_format.keep_with_next, title.paragraph_format.space_after = True, Pt(4)
        run = title.add_run(content.title)
        run.bold, run.font.size = True, Pt(11)
    for i, grid in enumerate(grids):
        if i:
            document.add_paragraph()  # Word merges adjacent tables
        _add_table(document, grid, inches)
    for i, note in enumerate(content.notes):
        document.add_paragraph(note).paragraph_format.space_before = Pt(0 if i else 4)
    return document


def _estimate_column_widths(grid: Grid) -> list[float]:
    """Return the width, in digits, that each column needs so that no number or word is split.

    A key-value grid, whose text wraps freely, returns its fractions of the line width.
    """
    if not grid.header:
        return list(grid.key_value_widths)

    def measure_text(text: str, is_label: bool) -> float:
        """Return the width, in digits, of the longest part of `text` that must not wrap."""
        if isinstance(text, Number):
            return len(text) - 0.4 * sum(map(text.count, "[](),.- "))
        unwrapped_length = min(len(text), _UNWRAPPED_LABEL_LENGTH) if is_label else 0
        return 0.95 * max(unwrapped_length, *map(len, text.split(" ")))

    rows = [row.cells for row in (grid.header[-1], *grid.body) if not row.is_group_heading]
    return [
        1.4 + max(measure_text(part, j < grid.label_count) for cell in cells for part in cell.parts)
        for j, cells in enumerate(zip(*rows, strict=True))
    ]


def _add_table(document: "Document", grid: Grid, inches: float) -> None:
    """Append `grid` to `document` as a table that is `inches` wide."""
    from docx.shared import Inches

    table = document.add_table(rows=0, cols=len(grid.alignments))
    table.autofit = True
    margins = "".join(f'<w:{x} w:w="{_CELL_MARGIN}" w:type="dxa"/>' for x in ("left", "right"))
    table._tbl.tblPr.insert_element_before(_create_element("tblCellMar", margins), "w:tblLook")
    widths = np.array(_estimate_column_widths(grid))
    for column, fraction in zip(table.columns, widths / widths.sum(), strict=True):
        column.width = Inches(inches * fraction)
    rows = [*grid.header, *grid.body]
    for i, row in enumerate(rows):
        word_row, is_header = table.add_row(), i < len(grid.header)
        word_row._tr.get_or_add_trPr().append(_create_element("cantSplit"))
        if is_header:
            word_row._tr.get_or_add_trPr().append(_create_element("tblHeader"))  # on every page
        borders = ["top"] if i in (0, len(grid.header)) or row.has_rule_above else []
        borders += ["bottom"] if i == len(rows) - 1 else []
        _fill_row(word_row, row, borders, is_header)


def _fill_row(word_row: "WordRow", row: Row, borders: list[str], is_header: bool) -> None:
    """Write the cells of `row` into `word_row`, with rules on its "top" or "bottom" `borders`."""
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH as ALIGN

    word_cells, end = word_row.cells, 0
    keep_with_next = is_header or row.is_group_heading or row.is_continued
    for cell in row.cells:
        word_cell, end = word_cells[end], end + cell.span
        if cell.span > 1:
            word_cell = word_cell.merge(word_cells[end - 1])
        paragraph = word_cell.paragraphs[0]
        run = paragraph.add_run("\n".join(cell.parts))
        run.bold, run.italic = cell.style == "bold" or None, cell.style == "italic" or None
        paragraph.alignment = {"l": None, "c": ALIGN.CENTER, "r": ALIGN.RIGHT}[cell.alignment]
        paragraph.paragraph_format.keep_with_next = keep_with_next or None
        if edges := borders + ["bottom"] * (cell.style == "spanner"):
            rules = "".join(f'<w:{edge} w:val="single" w:sz="6"/>' for edge in edges)
            word_cell._tc.get_or_add_tcPr().append(_create_element("tcBorders", rules))
        if is_header:
            word_cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM


def _create_element(tag: str, inner_xml: str = "") -> "BaseOxmlElement":
    """Return the XML element <w:`tag`>, for a property that python-docx does not expose."""
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    return parse_xml(f"<w:{tag} {nsdecls('w')}>{inner_xml}</w:{tag}>")
