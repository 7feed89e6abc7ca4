"""The formulas for the materials' masses, the derived inputs and the yield."""

from collections.abc import Iterable

from concrete_torch.exports.workbook.cells import CellRange, SheetBuilder, format_literal
from concrete_torch.models.serialization.description import Description


def write_masses(
    steps: SheetBuilder, values: CellRange, materials: list[Description]
) -> dict[int, str]:
    """Write each material's mass in kg/m³, and return the addresses by input index.

    Each formula refers to single cells of `values`. A reference to the whole range would be
    circular, through the derived inputs.
    """
    if not materials:
        return {}
    amounts = {
        m["input"]: f"{values.get_address(0, m['input'])}*{format_literal(m['kilograms'] or 0)}"
        for m in materials
    }
    cement = _format_sum(amounts[m["input"]] for m in materials if m["is_cement"])
    amounts |= {
        m["input"]: f"{amounts[m['input']]}*{cement}" for m in materials if m["per"] == "cement"
    }
    # An addition dosed as a fraction of the binder is itself part of that binder.
    binders = [material for material in materials if material["is_binder"]]
    addition_fraction = _format_sum(amounts[m["input"]] for m in binders if m["per"] == "binder")
    other_binder = _format_sum(amounts[m["input"]] for m in binders if m["per"] != "binder")
    binder = steps.add_formula("Binder (kg/m³)", f"{other_binder}/MAX(1-{addition_fraction},1E-9)")
    masses = steps.add_range("Material masses (kg/m³)", 1, len(materials))
    for column, material in enumerate(materials):
        amount = amounts[material["input"]]
        masses.write_formula(
            0, column, f"{amount}*{binder}" if material["per"] == "binder" else amount
        )
    return {m["input"]: masses.get_address(0, column) for column, m in enumerate(materials)}


def format_derived_input(derived: Description, mass_cells: dict[int, str]) -> str:
    """Return the formula of a derived input: a weighted sum of masses, or a ratio of two."""

    def format_weighted_sum(coefficients: list[float]) -> str:
        return _format_sum(
            f"{format_literal(coefficients[index])}*{cell}"
            for index, cell in mass_cells.items()
            if coefficients[index]
        )

    numerator = format_weighted_sum(derived["top"])
    if derived["bottom"] is None:
        return numerator
    return f"{numerator}/MAX({format_weighted_sum(derived['bottom'])},1E-9)"


def write_yield(
    steps: SheetBuilder, values: CellRange, mass_cells: dict[int, str], mass_balance: Description
) -> str | None:
    """Write the yield in m³, and return its address. Returns None if the inputs give no yield."""
    if mass_balance["yield_range"] is None:
        return None
    litres = _format_sum(
        f"{mass_cells[material['input']]}/{format_literal(material['gravity'])}"
        for material in mass_balance["materials"]
        if material["gravity"]
    )
    air_index = mass_balance["air_input"]
    if air_index is None:
        air_volume = str(mass_balance["entrapped_air"])
    else:
        air_volume = f"{values.get_address(0, air_index)}/100"
    return steps.add_formula("Yield (m³)", f"{litres}/1000+{air_volume}")


def _format_sum(terms: Iterable[str]) -> str:
    return f"({'+'.join(terms) or 0})"
