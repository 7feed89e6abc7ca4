"""Small tables, and the CSV files and workbooks that hold them, for tests of the file reader."""

import numpy as np
import openpyxl
import pandas as pd

from concrete_torch.data.sheets import read_sheet
from concrete_torch.io import FileOptions

NAMES = ["Cement", "Fly ash", "Water", "Gravel", "Sand", "Age", "Strength (MPa)"]


def make_table(seed=0, mix_count=12, ages=(7, 28, 90)):
    generator = np.random.default_rng(seed)
    low, high = [250, 0, 150, 900, 600], [450, 120, 200, 1100, 900]
    compositions = generator.integers(low, high, (mix_count, 5))
    table = pd.DataFrame(compositions.repeat(len(ages), 0), columns=NAMES[:5])
    table["Age"] = np.tile(ages, mix_count)
    strength = 5 * table["Cement"] / table["Water"] * np.log(9 + table["Age"])
    return table.assign(**{NAMES[-1]: (strength + generator.normal(0, 2, len(table))).round(1)})


def add_mix_labels(table, rows_per_mix=3):
    labels = [f"M{row // rows_per_mix}" for row in range(len(table))]
    return table.assign(Mix=labels)[["Mix", *NAMES]]


def format_csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def format_line(*cells):
    return ",".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells) + "\n"


def insert_line(table, index, line):
    lines = format_csv(table).splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]])


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_workbook(path, table, modify_workbook=None):
    workbook = openpyxl.Workbook()
    for row in [list(table.columns), *table.to_numpy().tolist()]:
        workbook.active.append(row)
    if modify_workbook:
        modify_workbook(workbook)
    workbook.save(path)
    return path


def load_sheet(path, **options):
    return read_sheet(path, lambda sheet: True, FileOptions(**options))


def assert_sheet_equals(path, table):
    sheet = load_sheet(path)
    values = np.column_stack([sheet.parse_numbers(name) for name in NAMES])
    np.testing.assert_array_equal(values, table[NAMES])
    return sheet


def assert_dataset_equals(dataset, table):
    """`table` has Yeh's columns."""
    np.testing.assert_array_equal(dataset.values, table.iloc[:, :-1])
    np.testing.assert_array_equal(dataset.strength, table.iloc[:, -1])
    assert dataset.schema.age_index == 7
