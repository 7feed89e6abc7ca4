"""Reading of CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from concrete_torch.errors import InputError
from concrete_torch.io.grid import MAX_COLUMNS, Grid

# With every encoding as a candidate, "kg/m³" is decoded as Central European or Japanese text.
_LATIN_ENCODINGS = ["utf_16", "cp1252"]
_ALL_ENCODINGS = [*_LATIN_ENCODINGS, "cp1251", "gb18030"]
# Any Chinese or Russian word has this. "°C" and "µm" do not, although each is valid GB18030.
_NON_ASCII_PAIR = re.compile(rb"[\x80-\xff]{2}")
# The detector samples one chunk from the start, because later rows have few words.
_SAMPLE_BYTES = 2**14
# The comma is last, because it may be the decimal mark of a file with another delimiter.
_DELIMITERS = "\t;,"
_SAMPLE_ROWS = 200
_QUOTED_DITTO = '""""'
_LINE = re.compile(r".*\n?")
_MAX_LINES_PER_ROW = 20
_QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')


def read_delimited(path: Path, encoding: str | None) -> Grid:
    """Read a text file's cells as strings. If `encoding` is None, it is detected."""
    content = path.read_bytes()
    encoding = encoding or _detect_encoding(content, path)
    try:
        text = content.decode(encoding).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        delimiter, width, max_width = _detect_delimiter(text[: 2**20])
        if max_width > MAX_COLUMNS:
            raise InputError(
                f"'{path.name}' has {max_width:,} columns; the limit is {MAX_COLUMNS:,}."
            )
        content = _quote_ditto_marks(text, delimiter, width).encode()
        del text
        cells = pd.read_csv(
            io.BytesIO(content),
            sep=delimiter,
            names=range(1, max_width + 2),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (LookupError, UnicodeError) as error:
        raise InputError(f"'{path.name}' cannot be read with data.encoding={encoding}.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise InputError(f"'{path.name}' is not a regular table: {cause}.") from error
    cells.index += 1
    if content.count(b"\n") > len(cells) - (not content.endswith(b"\n")):
        _reject_unclosed_quotes(cells, delimiter, width)
    return Grid("", cells, delimiter)


def _detect_encoding(content: bytes, path: Path) -> str:
    # Valid UTF-8 needs no detection. The detector would decode a header such as "SiO₂" as cp1252.
    with suppress(UnicodeDecodeError):
        content.decode("utf_8")
        return "utf_8"
    encodings = _ALL_ENCODINGS if _NON_ASCII_PAIR.search(content) else _LATIN_ENCODINGS
    match = from_bytes(content, steps=1, chunk_size=_SAMPLE_BYTES, cp_isolation=encodings).best()
    if match is None:
        raise InputError(
            f"'{path.name}' is not a workbook, nor text in a common encoding. "
            "If it is text, give data.encoding."
        )
    return match.encoding


def _detect_delimiter(sample: str) -> tuple[str, int, int]:
    """Return the first delimiter that splits a majority of rows, and the modal and max width."""
    lines = list(islice(filter(str.strip, io.StringIO(sample)), _SAMPLE_ROWS))
    # If commas give every row the same width, other delimiters only occur inside text cells.
    comma_widths = set(map(len, csv.reader(lines, skipinitialspace=True)))
    is_comma_separated = len(comma_widths) == 1 and min(comma_widths) > 2
    for delimiter in (d for d in _DELIMITERS if not is_comma_separated or d in f"{lines[0]},"):
        # A quoted cell may span lines, but an unmatched quote would hide the rows below it.
        by_row = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
        by_line = Counter(len(_parse_first_row([line], delimiter)) for line in lines)
        widths = max(by_row, by_line, key=lambda counts: _find_modal_width(counts)[0])
        if widths[1] <= widths.total() / 2:
            break
    width = _find_modal_width(widths)[1]
    return delimiter, width, max([width, *by_row, *by_line])


def _find_modal_width(widths: Counter[int]) -> tuple[int, int]:
    """Return the max number of delimiters in all rows of one width, and that width."""
    return max(((count * (width - 1), width) for width, count in widths.items()), default=(0, 1))


def _parse_first_row(lines: Iterable[str], delimiter: str) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])


def _quote_ditto_marks(text: str, delimiter: str, width: int) -> str:
    """Escape each cell that is a single `"`, which would otherwise open a quoted field."""
    single_quote = re.compile(rf'(?<![^{delimiter}\n]) *"(?= *(?:[{delimiter}\n]|\Z))')
    if '"' not in text or not single_quote.search(text):
        return text
    opening_quote = re.compile(rf'(?<![^{delimiter}\n]) *"')
    chunks, copied_until, offset, row_start = [], 0, 0, 0
    while start := opening_quote.search(text, offset):
        quote = start.end() - 1
        row_start = text.rfind("\n", offset, quote) + 1 or row_start
        cell = _QUOTED_CELL.match(text, quote)
        is_ditto = bool(single_quote.match(text, start.start())) and not (
            cell and _is_quoted_text(cell, row_start, delimiter, width)
        )
        if is_ditto:
            chunks += [text[copied_until:quote], _QUOTED_DITTO]
            copied_until = quote + 1
        offset = cell.end() if cell and not is_ditto else quote + 1
    return "".join([*chunks, text[copied_until:]])


def _is_quoted_text(cell: re.Match[str], row_start: int, delimiter: str, width: int) -> bool:
    """Tell a quoted field that starts with a delimiter or a newline from a pair of ditto marks."""
    text, body = cell.string, cell[0][1:-1]
    if text[cell.end() : cell.end() + 8].lstrip(" ")[:1] not in ("", "\n", delimiter):
        return False
    may_end_with_ditto = body.rstrip(" ").endswith((delimiter, "\n"))
    if "\n" in body:
        return not may_end_with_ditto and body.count(delimiter) < width - 1
    if not may_end_with_ditto:
        return True
    # It is a field if the row then has `width` cells, and no other ditto mark spans a newline.
    lines = (line[0] for line in islice(_LINE.finditer(text, row_start), _MAX_LINES_PER_ROW))
    row = _parse_first_row(lines, delimiter)
    spans_lines = any("\n" in field and field.lstrip(" ")[0] in (delimiter, "\n") for field in row)
    return len(row) == width and not spans_lines


def _reject_unclosed_quotes(cells: pd.DataFrame, delimiter: str, width: int) -> None:
    """Raise if a multiline cell contains a line that is a data row."""
    for column in cells.columns:
        for text in cells[column].unique():
            for line in text.split("\n")[1:] if isinstance(text, str) else ():
                fields = line.split(delimiter)
                number_count = sum(field.strip()[:1].isdigit() for field in fields)
                if len(fields) >= width > 2 and number_count > len(fields) / 2:
                    raise InputError(
                        f"Row {(cells[column] == text).idxmax()}, column {column}: a quotation "
                        "mark is not closed, so the rows below it are part of that cell. Remove it."
                    )
