"""Prices and carbon factors with units."""

import pandas as pd
import pytest

from concrete_torch.data.schema import Column
from concrete_torch.errors import InputError
from concrete_torch.mix_design.materials import MaterialCatalog

POUND, SHORT_TON, GALLON = 0.45359237, 907.18474, 3.785411784


def load_material(tmp_path, text, role="cement"):
    path = tmp_path / "materials.csv"
    path.write_text(text, "utf-8-sig")
    return MaterialCatalog(path, [role]).get_material(Column(role, role))


@pytest.mark.parametrize(
    ("text", "price"),
    [
        ("material,price\ncement,0.12", 0.12),
        ("material,price (€/kg)\ncement,0.12", 0.12),
        ("Material,Price ($/ton)\ncement,150", 150 / SHORT_TON),
        ("Material,Price per tonne\ncement,150", 0.15),
        ("Material,Price [USD/lb]\ncement,0.07", 0.07 / POUND),
        ("Material,Price\n,(€/t)\ncement,150\nslag,90", 0.15),
        ("Material;Price €/t\ncement;120,5\nslag;90", 0.1205),
        ("material,price\ncement,$150/ton\nslag,$0.04/lb", 150 / SHORT_TON),
        ("material,price\ncement,$150/ton\nslag,0.09\nwater,0", 150 / SHORT_TON),
        ("material,price\nslag,0.09\ncement,150 €/t\nwater,0", 0.15),
        ('material,price ($/t)\ncement,"$1,250.00"\nslag,$90', 1.25),
        ("material,price ($/t)\ncement,0.07 $/lb\nslag,90", 0.07 / POUND),
        ("material,price,unit\ncement,150,$/short ton\nslag,90,$/t", 150 / SHORT_TON),
        ("material,price ($),per unit,price_unit\ncement,150,,ton\nslag,90,,t", 150 / SHORT_TON),
    ],
)
def test_price_is_converted_to_per_kg(tmp_path, text, price):
    assert load_material(tmp_path, text).price == pytest.approx(price)


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("carbon (kg CO₂e/kg)", "0.9"),
        ("Carbon (kg/t)", "900"),
        ("Carbon factor (kgCO2e/tonne)", "900"),
        ("carbon (lb CO2e/ton)", "1800"),
        ("carbon (t/t)", "0.9"),
        ("carbon", "900 kg/t"),
        ("carbon", "900 g/kg"),
    ],
)
def test_carbon_factor_is_converted_to_per_kg(tmp_path, header, cell):
    material = load_material(tmp_path, f"material,{header}\ncement,{cell}\n")
    assert material.carbon == pytest.approx(0.9)
    assert material.assumes_short_ton == header.endswith("/ton)")


def test_price_of_a_liquid_may_be_per_volume():
    table = pd.DataFrame({"material": ["SP"], "price": ["$12/gal"]})
    material = MaterialCatalog(table, ["SP"]).get_material(Column("SP", "superplasticizer"))
    assert material.price == pytest.approx(12 / GALLON / 1.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("material,price (€/ton)\ncement,120", "may be 1,000 kg or 2,000 lb"),
        ("material,carbon (kg/ton)\ncement,820", "may be 1,000 kg or 2,000 lb"),
        ("material,price ($/bag)\ncement,12", r"unknown unit '\$/bag'"),
        ("material,carbon (kg/t) A1-A3\ncement,820", "unknown unit"),
        ("material,price\ncement,$40/yd3\nslag,0.1", "per volume"),
        ("material,price\ncement,$40/t\nslag,30 €/t", "Use one currency"),
        ("material,price\nslag,0.1\nwater,0\ncement,-$5/t", "not a number|at least 0"),
    ],
)
def test_ambiguous_unit_raises(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_material(tmp_path, text)
