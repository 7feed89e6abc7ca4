"""Reading a table of products as people save it."""

import math

import pandas as pd
import pytest
from openpyxl import Workbook

from concrete_torch.data.schema import Column, Schema, Target
from concrete_torch.errors import InputError
from concrete_torch.mix_design.products import read_products

CUBIC_YARD = 0.764554858
SCHEMA = Schema(
    (
        *(Column(role, role, "kg/m³") for role in ("cement", "fly_ash", "water", "aggregate")),
        Column("age", "age", "days"),
    ),
    Target("strength", unit="MPa"),
)


def read_text(tmp_path, text, units=None):
    path = tmp_path / "range.csv"
    path.write_text(text, "utf-8")
    return read_products(path, SCHEMA, units)


def test_workbook_with_a_title_units_and_a_total(tmp_path):
    book = Workbook()
    for row in (
        ["Product range 2027"],
        [],
        ["Mix ID", "f'c", "Exposure", "Annual volume", "OPC", "Fly ash", "Water", "Customer"],
        [None, "psi", None, "yd3", "lb/yd3", "lb/yd3", "lb/yd3", None],
        ["Drive", 4000, "F2, C1", 12000, 560, None, 270, "Smith"],
        ["Footing", 3000, None, 8000, 400, 100, 290, "Jones"],
        ["Wall", 3500, "F1", 500, 480, 80, 280, "Jones"],
        ["Total", None, None, 20500],
    ):
        book.active.append(row)
    book.save(tmp_path / "range.xlsx")
    products, diagnostics = read_products(tmp_path / "range.xlsx", SCHEMA)
    assert [(item.row_number, item.name, item.strength, item.exposure) for item in products] == [
        (5, "Drive", "4000 psi", ("F2", "C1")),
        (6, "Footing", "3000 psi", ()),
        (7, "Wall", "3500 psi", ("F1",)),
    ]
    assert products[0].volume == pytest.approx(12000 * CUBIC_YARD)
    assert products[1].current_mix.values[0, :3] == pytest.approx([237.3, 59.3, 172.05], abs=0.05)
    assert "Columns not used: 'Customer'." in diagnostics


@pytest.mark.parametrize(
    "text",
    [
        "Product;Strength class;Exposure class\nWall;C30/37;XC4/XF1\nSlab;C25/30;XC1\n",
        "name,class\nWall,C30/37 XC4 XF1\nSlab,C25/30 XC1\n",
        "name;strength;class;volume\nWall;C30/37;XC 4 + XF 1;\nSlab;C25/30;XC1;900\n",
        "name;strength;class;volume\nWall;C30/37;XC4, XF1;900\nSlab;C25/30;XC1;\n",
    ],
)
def test_strength_classes_are_read_from_rows_with_no_numbers(tmp_path, text):
    products = read_text(tmp_path, text).products
    assert [(item.name, item.strength, item.cube_strength, item.exposure) for item in products] == [
        ("Wall", "30 MPa", "37 MPa", ("XC4", "XF1")),
        ("Slab", "25 MPa", "30 MPa", ("XC1",)),
    ]


@pytest.mark.parametrize(
    ("header", "cell", "units", "expected"),
    [
        ("volume", "1200", None, 1200),
        ("volume", "1200", "us", 1200 * CUBIC_YARD),
        ("Yearly volume (m³)", "1.200", "us", 1200),
        ("m3/year", "1,200", None, 1200),
        ("CY per year", "1200", None, 1200 * CUBIC_YARD),
        ("Monthly volume (m3)", "100", None, 1200),
        ("volume", "1200 yd³", None, 1200 * CUBIC_YARD),
        ("volume", "1200,5", None, 1200.5),
    ],
)
def test_volume_is_converted_to_cubic_metres_per_year(tmp_path, header, cell, units, expected):
    text = f"name;strength;{header}\nA;30;{cell}\nB;35;{cell}\n"
    assert read_text(tmp_path, text, units).products[0].volume == pytest.approx(expected)


def test_invalid_cell_affects_only_its_product(tmp_path):
    rows = ["A,30,100,300,170", "B,35,lots,320,170", "C,40,50,3o0,170", "D,25,,,"]
    text = "\n".join(["name,strength,volume,cement,water", *rows])
    first, second, third, fourth = read_text(tmp_path, text).products
    assert (first.error, first.current_mix.values[0, 0]) == (None, 300)
    assert "got 'lots'" in second.error
    assert "Row 4, column 'cement': '3o0' is not a number" in third.error
    assert (fourth.error, fourth.current_mix, math.isnan(fourth.volume)) == (None, None, True)


def test_descriptive_columns_are_not_classes_or_contents(tmp_path):
    header = "Product,Strength,Class,Slump class,Cement type,Max aggregate size (mm),Cement,Water"
    rows = ["A,30,XC1,S3,CEM II,20,300,170", "B,35,XC4 S3,S3,CEM I,16,340,170"]
    (first, second), diagnostics = read_text(tmp_path, "\n".join([header, *rows]))
    assert (first.exposure, first.current_mix.values[0, 0]) == (("XC1",), 300)
    assert "'S3' is a consistence class" in second.error
    assert "'Slump class', 'Cement type'" in diagnostics[0]


def test_frame_with_references_to_current_mixes():
    frame = pd.DataFrame(
        {"name": ["A", "B"], "strength": [30, "5000 psi"], "today's mix": [17, None]}
    )
    products = read_products(frame, SCHEMA).products
    assert [(item.strength, item.current_mix_reference) for item in products] == [
        ("30", "17"),
        ("5000 psi", ""),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,volume\nA,100\nB,200", "needs a column 'strength'"),
        ("name,strength,volume 2025,volume 2026\nA,30,1,2\nB,35,3,4", "may be the yearly volume"),
    ],
)
def test_unidentified_columns_raise(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)
