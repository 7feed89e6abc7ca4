"""Preprocessing of an .xlsx file's XML, for two limitations of calamine.

calamine returns a formula with no cached value as an empty cell. It also stores a sheet as a dense
array, so one cell in the far corner exhausts memory and aborts the process.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from concrete_torch.errors import InputError
from concrete_torch.io.cells import UNCALCULATED
from concrete_torch.io.grid import MAX_CELLS
from concrete_torch.io.text import format_column_letters

WORKBOOK_PART = "xl/workbook.xml"
# A sheet that spans fewer cells is never compacted. calamine takes 32 bytes for each.
_MIN_SPARSE_CELLS = 2_000_000
_MAX_XML_BYTES = 1_000_000_000

_FORMULA_END = re.compile(rb"f>(?<=[/:]f>)")
_FORMULA_CELL = re.compile(
    rb"<(?P<prefix>(?:\w+:)?)c\b(?P<attributes>[^>/]*+)>\s*<(?P=prefix)f\b[^>]*?"
    rb"(?:/>|>[^<]*+</(?P=prefix)f>)\s*"
    rb"(?P<cache><(?P=prefix)v\b[^>]*?(?:/>|>(?P<value>[^<]*+)</(?P=prefix)v>))?\s*</(?P=prefix)c>"
)
_EMPTY_CELL = re.compile(rb"<(?:\w+:)?c r=[^>]*?(?:/>|></(?:\w+:)?c>)")
_ADDRESS = re.compile(rb'(<(?:\w+:)?c\b[^>]*? r=")([A-Z]+)(\d+)"')
_MULTI_LETTER_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d')
_ROW_NUMBER = re.compile(rb' r="[A-Z]*(\d+)"')
_CALCULATE_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


class Addresses(NamedTuple):
    """The original 1-based number of each row and column of a compacted sheet."""

    rows: list[int]
    columns: list[int]


def preprocess_xlsx(content: bytes, sheets: Collection[str]) -> tuple[bytes, dict[str, Addresses]]:
    """Return the workbook to pass to calamine, and the addresses of each compacted sheet."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    calculates_on_load = bool(_CALCULATE_ON_LOAD.search(archive.read(WORKBOOK_PART)))
    modified_parts, addresses = {}, {}
    for name, part in _find_sheet_parts(archive).items():
        if name not in sheets:
            continue
        if archive.getinfo(part).file_size > _MAX_XML_BYTES:
            raise InputError(f"Sheet '{name}' is too large to read. Save it as CSV.")
        original = archive.read(part)
        # Addresses are optional, so the values themselves are counted.
        value_count = (original.count(b"v>") + original.count(b"is>")) // 2
        require_cell_count(name, value_count)
        xml = _mark_uncalculated(original, calculates_on_load)
        if _is_sparse(xml, value_count) and _ADDRESS.search(xml):
            xml, addresses[name] = _compact_sheet(xml, name)
        if xml != original:
            modified_parts[part] = xml
    if not modified_parts:
        return content, addresses
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as output:
        for part in archive.namelist():
            if part.endswith((".xml", ".rels")):
                output.writestr(part, modified_parts.get(part) or archive.read(part))
    return buffer.getvalue(), addresses


def require_cell_count(sheet_name: str, cell_count: int) -> None:
    """Raise `InputError` if `cell_count` exceeds `MAX_CELLS`."""
    if cell_count > MAX_CELLS:
        raise InputError(
            f"Sheet '{sheet_name}' spans {cell_count:,} cells, which is too large to read; the "
            f"limit is {MAX_CELLS:,}. Save the table as CSV."
        )


def _find_sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map each sheet's name to its path in the archive."""
    parts = {part.lower(): part for part in archive.namelist()}
    links = ElementTree.fromstring(archive.read(parts["xl/_rels/workbook.xml.rels"]))
    targets = {
        link.get("Id"): posixpath.normpath(posixpath.join("/xl", link.get("Target", "")))[1:]
        for link in links
    }
    sheet_parts = {}
    for sheet in ElementTree.fromstring(archive.read(WORKBOOK_PART)).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if part := parts.get(targets.get(link, "").lower()):
            sheet_parts[sheet.get("name", "")] = part
    return sheet_parts


def _mark_uncalculated(xml: bytes, calculates_on_load: bool) -> bytes:
    if not _FORMULA_END.search(xml):
        return xml
    # Some writers cache 0 for every formula and request a calculation on load.
    has_dummy_values = calculates_on_load and all(
        cell["value"] in (None, b"", b"0") for cell in _FORMULA_CELL.finditer(xml)
    )

    def mark_cell(cell: re.Match[bytes]) -> bytes:
        is_cached_text = cell["cache"] and b't="str"' in cell["attributes"]
        if is_cached_text or (cell["value"] and not has_dummy_values):
            return cell[0]
        attributes = re.sub(rb' t="\w+"', b"", cell["attributes"])
        return b'<c%b t="inlineStr"><is><t>%b</t></is></c>' % (attributes, UNCALCULATED.encode())

    return _FORMULA_CELL.sub(mark_cell, xml)


def _is_sparse(xml: bytes, value_count: int) -> bool:
    last_row = _ROW_NUMBER.match(xml, xml.rfind(b' r="', 0, xml.rfind(b"sheetData>")))
    width = max(map(_parse_column_letters, set(_MULTI_LETTER_COLUMN.findall(xml))), default=26)
    cell_count = int(last_row[1]) * width if last_row else 0
    return cell_count > min(max(_MIN_SPARSE_CELLS, 10 * value_count), MAX_CELLS)


def _compact_sheet(xml: bytes, name: str) -> tuple[bytes, Addresses]:
    """Renumber the cells so that each range of empty rows or columns has length 1."""
    xml = _EMPTY_CELL.sub(b"", xml)
    used_rows, used_columns = set(), set()
    for address in _ADDRESS.finditer(xml):
        used_columns.add(address[2])
        used_rows.add(address[3])
    rows = _add_gaps(map(int, used_rows))
    columns = _add_gaps(map(_parse_column_letters, used_columns))
    require_cell_count(name, len(rows) * len(columns))
    new_row = {b"%d" % old: new for new, old in enumerate(rows, 1)}
    new_column = {
        format_column_letters(old).encode(): format_column_letters(new).encode()
        for new, old in enumerate(columns, 1)
    }
    xml = _ADDRESS.sub(lambda old: b'%b%b%d"' % (old[1], new_column[old[2]], new_row[old[3]]), xml)
    return xml, Addresses(rows, columns)


def _add_gaps(indices: Iterable[int]) -> list[int]:
    return sorted({1}.union(*((index, index + 1) for index in indices)))


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**index for index, letter in enumerate(letters[::-1]))
