"""Conversion of a unit to its equivalent in the other unit system."""

import pytest

from concrete_torch.exports.display_units import describe_conversions


@pytest.mark.parametrize(
    ("unit", "system", "expected_unit", "converted_one"),
    [
        ("psi", "SI", "MPa", 0.00689476),
        ("GPa", "US", "ksi", 145.038),
        ("mm", "US", "in", 1 / 25.4),
        ("°C", "US", "°F", 33.8),
        ("oz/cwt", "SI", "ml/100 kg", 65.1985),
        ("fl oz/yd³", "SI", "ml/m³", 38.6807),
        ("l/m³", "US", "gal/yd³", 0.201974),
        ("% of binder", "US", "% of binder", 1),
    ],
)
def test_unit_converts_to_the_other_system(unit, system, expected_unit, converted_one):
    conversion = describe_conversions(unit)[system]
    assert conversion["unit"] == expected_unit
    assert conversion["factor"] + conversion["offset"] == pytest.approx(converted_one, 1e-5)
