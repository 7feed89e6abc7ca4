"""Matching the rows of a material table to a model's inputs."""

import pandas as pd
import pytest

from concrete_torch.data.schema import Column
from concrete_torch.errors import InputError
from concrete_torch.mix_design.materials import MaterialCatalog


def look_up_carbon(rows, column_names, role="superplasticizer"):
    table = pd.DataFrame({"material": list(rows), "carbon": list(rows.values())})
    materials = MaterialCatalog(table, column_names)
    return [materials.get_material(Column(name, role)).carbon for name in column_names]


@pytest.mark.parametrize(("role", "carbon"), [("silica_fume", 0.028), ("metakaolin", 0.423)])
def test_builtin_additions_have_sourced_properties(role, carbon):
    material = MaterialCatalog().get_material(Column("x", role))
    assert (material.carbon, material.specific_gravity > 2) == (carbon, True)
    assert "Sustainability" in material.source


@pytest.mark.parametrize(
    ("rows", "column_names", "expected"),
    [
        ({"WR_HR": 1, "WR": 2}, ["WR", "WR_HR"], [2, 1]),
        ({"WR_HR": 1}, ["WR", "WR_HR"], [3.2, 1]),
        ({"WR": 2}, ["WR", "WR_HR"], [2, 3.2]),
        ({"wr hr": 1, "wr": 2}, ["WR (l/m3)", "WR_HR (l/m3)"], [2, 1]),
        ({"HRWR": 1}, ["Plasticizer", "HRWR"], [3.2, 1]),
        ({"SP (A)": 1, "SP (B)": 2}, ["SP (B)", "SP (A)"], [2, 1]),
        ({"WR_HR": 1, "superplasticizer": 2}, ["WR", "WR_HR"], [2, 1]),
        ({"HRWR": 1}, ["SP"], [1]),
    ],
)
def test_exact_material_name_has_priority(rows, column_names, expected):
    assert look_up_carbon(rows, column_names) == expected


def test_ambiguous_or_invalid_row_raises():
    with pytest.raises(InputError, match="'SP' may be any of the rows 'HRWR', 'Plasticizer'"):
        look_up_carbon({"HRWR": 1, "Plasticizer": 2}, ["SP"])
    with pytest.raises(InputError, match="lists 'sp' twice"):
        look_up_carbon({"SP": 1, "sp": 2}, ["SP"])
    with pytest.raises(InputError, match="water_fraction of 'SP' must be 0 to 1"):
        MaterialCatalog(pd.DataFrame({"material": ["SP"], "water_fraction": [60]}))
