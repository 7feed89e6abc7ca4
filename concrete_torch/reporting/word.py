"""A Word document of tables with three rules: above, below, and under the header."""

import io
from collections.abc import Sequence
from pathlib import Path

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Cm, Pt

from concrete_torch.reporting.tables import FormattedTable, replace_unprintable
from concrete_torch.runtime.storage import write_bytes

_RULE = 'w:val="single" w:sz="8" w:color="000000"'
_TABLE_STYLE = f"""
<w:style {nsdecls("w")} w:type="table" w:customStyle="1" w:styleId="Ruled">
  <w:name w:val="Ruled"/>
  <w:basedOn w:val="TableNormal"/>
  <w:tblPr>
    <w:tblBorders><w:top {_RULE}/><w:bottom {_RULE}/></w:tblBorders>
    <w:tblCellMar><w:left w:w="50" w:type="dxa"/><w:right w:w="50" w:type="dxa"/></w:tblCellMar>
  </w:tblPr>
  <w:tblStylePr w:type="firstRow">
    <w:rPr><w:b/></w:rPr>
    <w:tcPr><w:tcBorders><w:bottom {_RULE}/></w:tcBorders></w:tcPr>
  </w:tblStylePr>
</w:style>
"""
_TEXT_WIDTH_CM = 17.0
_MAX_UNBROKEN_ROWS = 30


def write_word_document(path: Path, title: str, tables: Sequence[FormattedTable]) -> None:
    """Write `tables`, with numbered captions, on A4 pages under the heading `title`."""
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    document.styles.element.append(parse_xml(_TABLE_STYLE))
    normal_style, page = document.styles["Normal"], document.sections[0]
    normal_style.font.name, normal_style.font.size = "Times New Roman", Pt(9)
    normal_style.paragraph_format.space_after = Pt(1)
    page.page_width, page.page_height = Cm(21), Cm(29.7)
    page.left_margin = page.right_margin = Cm((21 - _TEXT_WIDTH_CM) / 2)
    document.add_heading(replace_unprintable(title), 1)
    for table_number, formatted in enumerate(tables, 1):
        caption = document.add_paragraph(
            replace_unprintable(f"Table {table_number}. {formatted.caption}")
        )
        layout = caption.paragraph_format
        layout.space_before, layout.space_after, layout.keep_with_next = Pt(16), Pt(4), True
        table = document.add_table(0, len(formatted.header), "Ruled")
        for column, width in zip(table.columns, _compute_column_widths(formatted), strict=True):
            column.width = Cm(width)
        for texts in (formatted.header, *formatted.rows):
            for cell, text, is_numeric in zip(
                table.add_row().cells, texts, formatted.is_numeric, strict=True
            ):
                paragraph = cell.paragraphs[0]
                paragraph.add_run(replace_unprintable(text))
                if len(formatted.rows) <= _MAX_UNBROKEN_ROWS and texts is not formatted.rows[-1]:
                    paragraph.paragraph_format.keep_with_next = True
                if is_numeric:
                    paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    content = io.BytesIO()
    document.save(content)
    write_bytes(path, content.getvalue())


def _compute_column_widths(table: FormattedTable) -> list[float]:
    """Return widths in cm, from each column's longest cell. A header may wrap at its spaces."""
    lengths = [
        min(45, max([0, *(len(word) + 2 for word in name.split()), *map(len, cells)]))
        for name, *cells in zip(table.header, *table.rows, strict=True)
    ]
    widths = [0.3 + 0.19 * length for length in lengths]
    return [width * min(1, _TEXT_WIDTH_CM / sum(widths)) for width in widths]
