import re
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
from paths import FIXTURES
from table_files import (
    NAMES,
    assert_dataset_equals,
    assert_sheet_equals,
    load_sheet,
    make_table,
    write_file,
    write_workbook,
)

from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.options import ReadOptions
from concrete_torch.errors import InputError
from concrete_torch.io.grid import MAX_CELLS


def write_sheets(path, **sheets):
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return path


def rewrite_worksheet(path, get_chunks):
    """Replace the first worksheet's XML with the chunks that `get_chunks` makes from it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            with archive.open(name, "w") as part:
                part.writelines(get_chunks(content) if name.endswith("sheet1.xml") else [content])
    return path


def test_xls_and_ods_formats(tmp_path, yeh_sample):
    assert_dataset_equals(load_dataset(FIXTURES / "yeh_sample.xls"), yeh_sample)
    header = "".join(
        f'<table:table-cell office:value-type="string"><text:p>{name}</text:p></table:table-cell>'
        for name in yeh_sample
    )
    body = [
        "".join(f'<table:table-cell office:value-type="float" office:value="{v}"/>' for v in row)
        for row in yeh_sample.to_numpy()
    ]
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in [header, *body])
    with zipfile.ZipFile(tmp_path / "mixes.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content><table:table table:name="A">{rows}</table:table>'
            "</office:document-content>",
        )
    assert_dataset_equals(load_dataset(tmp_path / "mixes.ods"), yeh_sample)


def test_text_file_with_a_workbook_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match="cannot be opened as a workbook"):
        load_sheet(write_file(tmp_path, "a,b\n1,2\n", "mixes.xlsx"))


def test_sheet_with_the_target_is_selected(tmp_path, yeh_sample):
    slump = yeh_sample.rename(columns={"compressive_strength": "slump"})
    path = write_sheets(
        tmp_path / "lab.XLSX", slump=slump, copy=yeh_sample.iloc[:, -1:], 强度=yeh_sample
    )
    dataset = load_dataset(path)
    assert_dataset_equals(dataset, yeh_sample)
    assert dataset.inputs.index[0] == 4


def test_several_suitable_sheets_need_the_setting(tmp_path, yeh_sample):
    path = write_sheets(tmp_path / "lab.xlsx", first=yeh_sample.iloc[:12], second=yeh_sample)
    with pytest.raises(InputError, match=r"data\.sheet: 'first', 'second'"):
        load_dataset(path)
    assert_dataset_equals(load_dataset(path, ReadOptions(sheet="Second")), yeh_sample)


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    def add_hidden_sheet(workbook):
        sheet = workbook.copy_worksheet(workbook.active)
        sheet.title, sheet.sheet_state = "old", "hidden"
        sheet.delete_rows(2, 6)

    path = write_workbook(tmp_path / "a.xlsx", make_table(), add_hidden_sheet)
    assert (len(load_sheet(path).cells), len(load_sheet(path, sheet="old").cells)) == (36, 30)


def test_composition_merged_over_its_ages_is_filled_down(tmp_path, yeh_sample):
    table = yeh_sample.iloc[:20]
    with pd.ExcelWriter(tmp_path / "merged.xlsx", engine="xlsxwriter") as writer:
        table.iloc[:, 7:].to_excel(writer, index=False, startcol=7)
        sheet = writer.sheets["Sheet1"]
        sheet.write_row(0, 0, table.columns[:7])
        for mix, column in np.ndindex(4, 7):
            sheet.merge_range(5 * mix + 1, column, 5 * mix + 5, column, table.iloc[5 * mix, column])
    assert_dataset_equals(load_dataset(tmp_path / "merged.xlsx"), table)


def test_errors_and_uncalculated_formulas_are_not_zero(tmp_path):
    def add_errors(workbook):
        workbook.active["B2"], workbook.active["B5"] = "#REF!", "=A5*0.2"

    dataset = load_dataset(write_workbook(tmp_path / "a.xlsx", make_table(), add_errors))
    assert list(dataset.audit.excluded_rows.values()) == [[2, 5]]
    # XlsxWriter caches 0 for every formula.
    make_table().assign(**{"Fly ash": "=1+1"}).to_excel(tmp_path / "b.xlsx", index=False)
    with pytest.raises(InputError, match="Row 2, column 'Fly ash' holds a formula with no saved"):
        load_dataset(tmp_path / "b.xlsx")
    with pd.ExcelWriter(tmp_path / "c.xlsx", engine="xlsxwriter") as writer:
        make_table().to_excel(writer, index=False)
        writer.sheets["Sheet1"].write_formula("B2", "=1+1", None, 2)
        writer.sheets["Sheet1"].write_formula("B3", "=1-1", None, 0)
    assert load_dataset(tmp_path / "c.xlsx").inputs["Fly ash"][:2].tolist() == [2, 0]


@pytest.mark.parametrize("address", ["BZ1048576", "XFD1048576", "XFD3", "A1048576"])
@pytest.mark.parametrize("content", [" ", "end"])
def test_distant_cell_is_ignored_quickly(tmp_path, address, content):
    def add_distant_cell(workbook):
        workbook.active[address] = content
        workbook.active.merge_cells("A2:A4")

    path = write_workbook(tmp_path / "a.xlsx", make_table(), add_distant_cell)
    start_time = time.process_time()
    sheet = assert_sheet_equals(path, make_table())
    assert time.process_time() - start_time < 5
    assert sheet.cells.index.tolist() == list(range(2, 38))


def test_distant_cell_in_an_ods_file_is_rejected(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        gap = '<table:table-row table:number-rows-repeated="1048000"/>'
        archive.writestr("content.xml", f"{gap}<table:table-row>{cell}</table:table-row>")
    with pytest.raises(InputError, match="stray cell 1,048,000 rows below"):
        load_sheet(tmp_path / "a.ods")


def test_cells_need_no_addresses(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", make_table())
    rewrite_worksheet(path, lambda xml: [re.sub(rb' r="\w+"', b"", xml)])
    assert assert_sheet_equals(path, make_table()).names == NAMES


def test_oversized_sheet_without_addresses_is_rejected_quickly(tmp_path):
    def get_chunks(xml):
        row = b"<row>" + b"<c><v>1</v></c>" * 1000 + b"</row>"
        start, end = xml.split(b"</sheetData>")
        return [start, *[row] * (MAX_CELLS // 1000 + 1), b"</sheetData>", end]

    path = rewrite_worksheet(write_workbook(tmp_path / "a.xlsx", make_table()), get_chunks)
    start_time = time.process_time()
    with pytest.raises(InputError, match="too large to read"):
        load_sheet(path)
    assert time.process_time() - start_time < 10
