"""The units that a calculator displays, in the SI and US systems."""

from concrete_torch.mix_design.specification.display_units import UnitSystem, find_conversion
from concrete_torch.models.serialization.description import Description


def describe_conversions(unit: str | None) -> Description:
    """Map "SI" and "US" to a `unit`, `factor` and `offset`: displayed = value * factor + offset."""
    return {system.name: find_conversion(unit or "", system)._asdict() for system in UnitSystem}
