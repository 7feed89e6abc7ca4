"""The system of units in which results are displayed. Calculations use the model's units."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Self, overload

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.schema import Column, Schema
from concrete_torch.data.units import (
    UNKNOWN,
    find_unit,
    get_base_factor,
    get_conversion,
    get_unit_kind,
    remove_units,
)
from concrete_torch.errors import require_choice

CUBIC_METRES_PER_CUBIC_YARD = 0.764554858
# The SI unit, and then the US unit.
_EQUIVALENT_UNITS = (
    ("kg/m³", "lb/yd³"),
    ("l/m³", "gal/yd³"),
    ("ml/m³", "fl oz/yd³"),
    ("ml/100 kg", "oz/cwt"),
    ("ml/100 kg of cement", "oz/cwt of cement"),
    ("MPa", "psi"),
    ("GPa", "ksi"),
    ("mm", "in"),
    ("°C", "°F"),
    ("kg", "lb"),
    ("kN", "kip"),
)
_US_UNIT_PATTERN = re.compile(r"\b(?:lbf?|oz|gal|psi|ksi|kip|in|yd³|ft³|cwt)(?!\w)|°F")
_BRACKETS_PATTERN = re.compile(r"\s*[(\[][^()\[\]]*[)\]]")


class UnitSystem(StrEnum):
    """A system of units. The values are those of `units=`."""

    SI = "si"
    US = "us"


class Conversion(NamedTuple):
    """A displayed `unit`, in which displayed = value × `factor` + `offset`."""

    unit: str | None
    factor: float = 1.0
    offset: float = 0.0


def detect_unit_system(unit: str | None) -> UnitSystem:
    """Return US if `unit` contains a US customary unit, and otherwise SI."""
    return UnitSystem.US if _US_UNIT_PATTERN.search(unit or "") else UnitSystem.SI


def get_display_unit(column: Column) -> str | None:
    """Return the unit of `column`, or else the default unit of its role, or else None."""
    if column.unit is not None or column.categories:
        return None if column.unit == UNKNOWN else column.unit
    if column.role in (*INGREDIENTS, "binder", "total_aggregate"):
        return "kg/m³"
    return {"age": "days", "water_binder": "by mass"}.get(column.role or "")


def find_conversion(unit: str | None, system: UnitSystem | None) -> Conversion:
    """Convert to the unit of `system` of the same kind that is nearest to `unit` in magnitude.

    A unit that is in `system`, or that has no equivalent there, is not converted.
    """
    pairs = [pair for pair in _EQUIVALENT_UNITS if get_unit_kind(pair[0]) == get_unit_kind(unit)]
    if system in (None, detect_unit_system(unit)) or not pairs:
        return Conversion(unit)
    target_index = int(system is UnitSystem.US)

    def compute_magnitude_ratio(pair: tuple[str, str]) -> float:
        ratio = get_base_factor(pair[1 - target_index]) / get_base_factor(unit)
        return max(ratio, 1 / ratio)

    target_unit = min(pairs, key=compute_magnitude_ratio)[target_index]
    return Conversion(target_unit, *get_conversion(str(unit), target_unit, ""))


@dataclass(frozen=True)
class DisplayUnits:
    """Converts a design's values for display.

    Attributes:
        system: The setting `units`. With None, no value is converted.
        target_unit: The unit of the model's strengths.
    """

    system: UnitSystem | None = None
    target_unit: str | None = None

    @classmethod
    def from_setting(cls, units: str | None, target_unit: str | None) -> Self:
        """Parse the setting `units`.

        Args:
            units: "si", "us" or None.
            target_unit: The unit of the model's strengths.

        Returns:
            The converter.

        Raises:
            InputError: If `units` has another value.
        """
        if units is None:
            return cls(None, target_unit)
        require_choice("units", name := str(units).lower(), list(UnitSystem))
        return cls(UnitSystem(name), target_unit)

    @property
    def is_us(self) -> bool:
        """Whether the user requested US units."""
        return self.system is UnitSystem.US

    @property
    def strength_unit(self) -> str | None:
        """The displayed unit of strength."""
        return self.get_unit(self.target_unit)

    @property
    def mass_unit(self) -> str:
        """The displayed unit of mass: kg or lb."""
        return "lb" if self.is_us else "kg"

    @property
    def volume_unit(self) -> str:
        """The displayed unit of concrete: m³ or yd³."""
        return "yd³" if self.is_us else "m³"

    @property
    def cubic_metres_per_volume(self) -> float:
        """The size of `volume_unit`, which is also the factor on a cost per m³."""
        return CUBIC_METRES_PER_CUBIC_YARD if self.is_us else 1.0

    def get_unit(self, unit: str | None) -> str | None:
        """Look up a displayed unit.

        Args:
            unit: The unit of a value.

        Returns:
            The unit of the converted value.
        """
        return find_conversion(unit, self.system).unit

    @overload
    def convert(self, values: float, unit: str | None) -> float: ...
    @overload
    def convert(self, values: Floats, unit: str | None) -> Floats: ...
    def convert(self, values: float | Floats, unit: str | None) -> float | Floats:
        """Convert values for display.

        Args:
            values: A number or an array.
            unit: The unit of `values`.

        Returns:
            The values in `get_unit(unit)`.
        """
        _, factor, offset = find_conversion(unit, self.system)
        return values * factor + offset

    def convert_strength[T: (float, Floats)](self, values: T) -> T:
        """Convert strengths for display.

        Args:
            values: A number or an array, in the model's unit.

        Returns:
            The values in `strength_unit`.
        """
        return self.convert(values, self.target_unit)

    def convert_column(self, column: Column) -> Column:
        """Describe a column after conversion.

        Args:
            column: An input of the model.

        Returns:
            `column` if it is not converted. Otherwise, its name has lost the original unit, and
            its `label` has the displayed one.
        """
        unit = get_display_unit(column)
        if (displayed_unit := self.get_unit(unit)) == unit:
            return column
        return replace(column, name=_remove_unit(column.name), unit=displayed_unit)

    def get_header(self, column: Column) -> str:
        """Name a converted column so that a table reader recognises its unit.

        Args:
            column: An input of the model.

        Returns:
            The column's name, with the displayed unit if it is converted.
        """
        displayed = self.convert_column(column)
        return column.name if displayed is column else f"{displayed.name} ({displayed.unit})"

    def convert_mixes(self, schema: Schema, mixes: Floats) -> Floats:
        """Convert every input for display.

        Args:
            schema: The inputs.
            mixes: [..., inputs], in the model's units.

        Returns:
            [..., inputs], in the units of `convert_column`.
        """
        conversions = [find_conversion(get_display_unit(c), self.system) for c in schema.inputs]
        factors, offsets = np.array([conversion[1:] for conversion in conversions]).T
        converted: Floats = mixes * factors + offsets
        return converted


def _remove_unit(name: str) -> str:
    """Remove the unit from a header such as "Cement (kg/m3)" or "cement_kg_m3"."""
    name = _BRACKETS_PATTERN.sub(lambda match: "" if find_unit(match[0]) else match[0], name)
    return (remove_units(name) if find_unit(name) else name).strip(" _,") or name
