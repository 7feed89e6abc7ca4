import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from table_files import (
    assert_dataset_equals,
    assert_sheet_equals,
    format_csv,
    format_line,
    insert_line,
    load_sheet,
    make_table,
)

from concrete_torch.errors import InputError


def format_numbers(table, thousands_separator, decimal_mark):
    marks = str.maketrans({",": thousands_separator, ".": decimal_mark})
    return table.map(lambda value: f"{value:,.2f}".translate(marks))


DIALECTS = {
    "tabs": lambda t: format_csv(t, sep="\t"),
    "decimal commas": lambda t: format_csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: format_csv(t, decimal=","),
    "thousands commas": lambda t: format_csv(format_numbers(t, ",", ".")),
    "thousands points": lambda t: format_csv(format_numbers(t, ".", ","), sep=";"),
    "thousands spaces": lambda t: format_csv(format_numbers(t, "\xa0", ","), sep=";"),
    "utf-16": lambda t: format_csv(t, sep="\t").encode("utf-16"),
    "byte-order mark": lambda t: format_csv(t).encode("utf-8-sig"),
    "windows": lambda t: (
        format_csv(t.rename(columns={"cement": "Cement (kg/m³)"}))
        .replace("\n", "\r\n")
        .encode("cp1252")
    ),
    "carriage returns": lambda t: format_csv(t).replace("\n", "\r"),
    "separator line": lambda t: "sep=;\n" + format_csv(t, sep=";"),
    "spaces and case": lambda t: format_csv(t.rename(columns=lambda n: f" {n.upper()} ")).replace(
        ",", ", "
    ),
    "semicolons in text": lambda t: format_csv(t.assign(Remarks="cast outdoors; cured in water")),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialect_gives_the_same_dataset(load_csv, yeh_sample, dialect):
    assert_dataset_equals(load_csv(DIALECTS[dialect](yeh_sample)), yeh_sample)


@pytest.mark.parametrize("row_count", [3, 24, 1030])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Cement (kg/m³)", "Age", "Strength"]),
        ("cp1252", ["Cement [kg/m³]", "Age", "Strength"]),
        ("cp1252", ["Cement (lb/yd³)", "Age", "Strength (N/mm²)"]),
        ("cp1252", ["Zement (kg/m³)", "Prüfalter", "Druckfestigkeit (N/mm²)"]),
        ("cp1252", ["Cement", "Temperature (°C)", "Strength"]),
        ("cp1252", ["Fineness (µm)", "Age", "Strength"]),
        ("cp1251", ["Цемент (кг/м3)", "Возраст (дней)", "Прочность (МПа)"]),
        ("gb18030", ["水泥", "龄期", "抗压强度"]),
        ("gb18030", ["水泥 (kg/m³)", "龄期", "抗压强度"]),
        ("utf-8", ["SiO₂", "Al₂O₃", "Fe₂O₃"]),
        ("utf-8", ["CO₂e", "Age", "Strength"]),
        ("utf-8", ["Cement (kg/m³)", "Ikä", "Strength"]),
    ],
)
def test_encoding_is_detected(write_csv, yeh, encoding, names, row_count):
    new_names = dict(zip(["cement", "age", "compressive_strength"], names, strict=True))
    table = yeh[:row_count].rename(columns=new_names)
    assert load_sheet(write_csv(format_csv(table).encode(encoding))).names == list(table.columns)


def test_encoding_setting_overrides_detection(write_csv):
    path = write_csv(format_csv(make_table().rename(columns={"Sand": "Żwir"})).encode("cp1250"))
    assert "Żwir" in load_sheet(path, encoding="cp1250").names
    with pytest.raises(InputError, match=r"cannot be read with data\.encoding=utf-8"):
        load_sheet(path, encoding="utf-8")


MALFORMED_FILES = {
    "is empty": lambda t: "",
    "no rows of data": lambda t: format_csv(t.iloc[:0]),
    "Row 5 has more cells than the header": lambda t: insert_line(
        t, 4, "300,5,0,0,170,0,1000,800,28,30"
    ),
    "not a regular table": lambda t: format_csv(t) + '"unclosed,1\n',
    "columns; the limit is": lambda t: "a," * 2000 + "\n" + "1," * 2000,
}


@pytest.mark.parametrize("message", MALFORMED_FILES)
def test_malformed_file_gets_a_one_line_error(write_csv, yeh_sample, message):
    with pytest.raises(InputError, match=message) as error:
        load_sheet(write_csv(MALFORMED_FILES[message](yeh_sample)))
    assert "\n" not in str(error.value)


@example(mark='",,"', marked_rows={1}, index=0, remark='"two\nlines\n"')
@example(mark='"', marked_rows={1}, index=0, remark='6" cube')
@example(mark='"', marked_rows={1}, index=3, remark='"two\nlines\n"')
@given(
    mark=st.sampled_from(['"', ' " ', '""""', '",,"', "〃", "do.", "''"]),
    marked_rows=st.sets(st.integers(1, 35), min_size=1, max_size=4),
    index=st.sampled_from([0, 3, 7]),
    remark=st.sampled_from(["wet", '"wet, then dry"', '",odd"', '"two\nlines\n"', '6" cube']),
)
def test_ditto_mark_repeats_the_cell_above_and_opens_no_quote(
    write_csv, mark, marked_rows, index, remark
):
    table = make_table().astype(object)
    cells = table.copy()
    cells.insert(index, "Notes", [mark if row in marked_rows else remark for row in range(36)])
    cells.loc[[1, 2], ["Cement", "Fly ash"]] = mark
    text = format_line(*cells.columns) + "".join(format_line(*row) for row in cells.to_numpy())
    assert assert_sheet_equals(write_csv(text), table).cells["Notes"].nunique() == 1


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("index", [0, 3, 7])
def test_every_row_may_have_a_multiline_cell(write_csv, delimiter, index):
    table = make_table()
    table.insert(index, "Notes", "cast\non\nsite\n")
    assert_sheet_equals(write_csv(table.to_csv(index=False, sep=delimiter)), make_table())


def test_unclosed_quote_is_rejected(write_csv):
    lines = format_csv(make_table().assign(Notes="ok")).splitlines()
    lines[3], lines[9] = lines[3].replace("ok", '"wet'), lines[9].replace("ok", 'a 6"')
    with pytest.raises(InputError, match="Row 4, column 8: a quotation mark is not closed"):
        load_sheet(write_csv("\n".join(lines)))
