"""Conversion of a model's inputs, in any unit, to the mass and volume of each material."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import POWDERS
from concrete_torch.data.schema import Column, Schema
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.mix_design.materials.catalog import Material, MaterialProperty

DEFAULT_CONTENT_UNIT = "kg/m³"
# Prevents a division by zero, as in a ratio to the binder of a mix that has none.
MIN_DENOMINATOR = 1e-9


class DosingBasis(StrEnum):
    """What a dose is relative to: 1 m³ of concrete, or 1 kg of binder or of cement."""

    CONCRETE = "concrete"
    BINDER = "binder"
    CEMENT = "cement"


class Dosing(NamedTuple):
    """How a kind of unit measures a material.

    Attributes:
        basis: What the amount is relative to.
        litres: The litres in one base unit, or None if the unit measures a mass.
    """

    basis: DosingBasis
    litres: float | None = None


_DOSING_BY_UNIT_KIND = {
    "content": Dosing(DosingBasis.CONCRETE),
    "volume_content": Dosing(DosingBasis.CONCRETE, 1.0),
    "volume_share": Dosing(DosingBasis.CONCRETE, 1000.0),
    "binder_share": Dosing(DosingBasis.BINDER),
    "binder_dose": Dosing(DosingBasis.BINDER, 1.0),
    "cement_share": Dosing(DosingBasis.CEMENT),
    "cement_dose": Dosing(DosingBasis.CEMENT, 1.0),
}


def get_dosing(column: Column) -> Dosing | None:
    """Look up how a column's unit measures a material.

    Args:
        column: An input of the model. With no unit, it is in kg/m³.

    Returns:
        The dosing, or None if the unit is not an amount of material.
    """
    return _DOSING_BY_UNIT_KIND.get(get_unit_kind(column.unit or DEFAULT_CONTENT_UNIT) or "")


def is_mass_content(column: Column) -> bool:
    """Check whether a column is a mass per volume of concrete.

    Args:
        column: An input of the model.

    Returns:
        True for a unit such as kg/m³ or lb/yd³, and for no unit.
    """
    return get_dosing(column) == Dosing(DosingBasis.CONCRETE)


class ContentConverter:
    """Converts mixes in the model's units to masses, volumes, carbon and cost.

    Results have a column for each input: 0 if it is not a material, and NaN if it is unknown.

    Args:
        schema: The model's schema.
        materials: The material of each input that is one, by index.

    Attributes:
        schema: The model's schema.
        materials: The materials, in ascending order of index.
        indices: The keys of `materials`.
        kilograms_per_unit: [inputs], the kg in one unit of each column, per its dosing basis.
    """

    def __init__(self, schema: Schema, materials: Mapping[int, Material]) -> None:
        self.schema = schema
        self.materials = dict(sorted(materials.items()))
        self.indices = list(self.materials)
        self.kilograms_per_unit = np.zeros(len(schema.inputs))
        self._specific_gravities = self.get_property(MaterialProperty.SPECIFIC_GRAVITY)
        self._is_cement = self.get_role_weights(["cement"]) > 0
        self._is_powder = self.get_role_weights(POWDERS) > 0
        self._is_per_cement = np.zeros(len(schema.inputs), bool)
        self._is_per_binder = np.zeros(len(schema.inputs), bool)
        for index in self.indices:
            column = schema.inputs[index]
            if (dosing := get_dosing(column)) is None:
                self.kilograms_per_unit[index] = np.nan
                continue
            self.kilograms_per_unit[index] = get_base_factor(column.unit)
            if dosing.litres is not None:
                self.kilograms_per_unit[index] *= dosing.litres * self._specific_gravities[index]
            self._is_per_cement[index] = dosing.basis is DosingBasis.CEMENT
            self._is_per_binder[index] = dosing.basis is DosingBasis.BINDER

    @property
    def content_unit(self) -> str:
        """The unit in which sums of contents are given: the cement column's, or else kg/m³."""
        cement = self.schema.inputs[self.schema.get_indices(["cement"])[0]]
        return cement.unit if cement.unit and is_mass_content(cement) else DEFAULT_CONTENT_UNIT

    def compute_masses(self, mixes: Floats) -> Floats:
        """Compute the mass of each material.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes, inputs], in kg/m³.
        """
        masses = _multiply(mixes, self.kilograms_per_unit)
        per_cement, per_binder = self._is_per_cement, self._is_per_binder
        if per_cement.any():
            cement = masses[:, self._is_cement].sum(1, keepdims=True)
            masses[:, per_cement] = _multiply(masses[:, per_cement], cement)
        if per_binder.any():
            # An addition that is dosed as a fraction of the binder is itself part of that binder.
            absolute_mass = masses[:, self._is_powder & ~per_binder].sum(1, keepdims=True)
            fraction = masses[:, self._is_powder & per_binder].sum(1, keepdims=True)
            binder = absolute_mass / np.maximum(1 - fraction, MIN_DENOMINATOR)
            masses[:, per_binder] = _multiply(masses[:, per_binder], binder)
        return masses

    def compute_volumes(self, mixes: Floats) -> Floats:
        """Compute the absolute volume of each material.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes, inputs], in m³.
        """
        return _multiply(self.compute_masses(mixes), 1 / (1000 * self._specific_gravities))

    def compute_total(self, material_property: MaterialProperty, mixes: Floats) -> Floats:
        """Compute the carbon or the cost of 1 m³: the sum of mass × property.

        Args:
            material_property: A property per kg.
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes], NaN where a mix contains a material whose property is unknown.
        """
        values = self.get_property(material_property)
        totals: Floats = _multiply(self.compute_masses(mixes), values).sum(1)
        return totals

    def get_property(self, material_property: MaterialProperty) -> Floats:
        """Collect one property of all materials.

        Args:
            material_property: The property to collect.

        Returns:
            [inputs], NaN for an unknown value and for an input that is not a material.
        """
        values = np.full(len(self.schema.inputs), np.nan)
        values[self.indices] = [
            getattr(material, material_property) for material in self.materials.values()
        ]
        return values

    def get_role_weights(self, roles: Collection[str]) -> Floats:
        """Build the coefficients that sum the materials of some roles.

        Args:
            roles: The roles to include.

        Returns:
            [inputs], 1 for each material with one of `roles`, and otherwise 0.
        """
        columns = enumerate(self.schema.inputs)
        return np.array(
            [index in self.materials and column.role in roles for index, column in columns], float
        )

    def is_per_concrete(self, index: int) -> bool:
        """Check whether a material's mass follows from its column alone.

        Args:
            index: The index of the material's input.

        Returns:
            False if it is dosed relative to the cement or binder, or in an unknown unit.
        """
        is_relative = self._is_per_cement[index] or self._is_per_binder[index]
        return bool(not is_relative and np.isfinite(self.kilograms_per_unit[index]))


class MassExpression(NamedTuple):
    """A weighted sum of the materials' masses, or a ratio of two such sums.

    Attributes:
        numerator: [inputs], the coefficient of each mass.
        denominator: [inputs], the coefficients of the divisor, or None for a sum.
    """

    numerator: Floats
    denominator: Floats | None = None

    def evaluate(self, masses: Floats) -> Floats:
        """Evaluate the expression.

        Args:
            masses: [mixes, inputs], in kg/m³.

        Returns:
            [mixes], the value for each mix.
        """
        total: Floats = _multiply(masses, self.numerator).sum(1)
        if self.denominator is None:
            return total
        return total / np.maximum(_multiply(masses, self.denominator).sum(1), MIN_DENOMINATOR)


def _multiply(amounts: Floats, factors: Floats) -> Floats:
    """Multiply with 0 × NaN = 0, so that an absent material needs no properties."""
    return np.where((amounts == 0) | (factors == 0), 0.0, amounts * factors)
