"""A model's inputs and target: their names, roles and units."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_roles import AGGREGATES, MATERIALS, RECYCLED_AGGREGATES
from concrete_torch.data.columns import Missing
from concrete_torch.data.units import UNKNOWN, get_base_factor, get_unit_kind
from concrete_torch.errors import InputError
from concrete_torch.io.cells import CellColumn


@dataclass(frozen=True)
class Column:
    """One input of a model.

    Attributes:
        name: The column's name in the training table.
        role: One of `column_roles.ROLES`, or None.
        unit: A key of `units.UNITS`, `units.UNKNOWN`, or None if the column is unitless.
        categories: The sorted labels of a categorical input; empty for a numeric one.
        missing: The treatment of missing cells, or None for the role's default. A model file
            stores the resulting fill value instead.
    """

    name: str
    role: str | None = None
    unit: str | None = None
    categories: tuple[str, ...] = ()
    missing: Missing | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        """The name, followed by the unit if the name does not include it."""
        unit = "" if self.unit == UNKNOWN else self.unit or ""
        has_unit = "(" in self.name or unit.lower() in self.name.lower()
        return self.name if has_unit else f"{self.name} ({unit})"


class Property(NamedTuple):
    """A measurable property of concrete.

    Attributes:
        label: The display name.
        unit_kind: The kind of unit in which it is measured, if there is only one.
        max_value: The physical upper bound, in the base unit of `unit_kind`.
        min_value: The physical lower bound.
        is_strength: Whether it is a strength, which normally increases with age.
    """

    label: str
    unit_kind: str | None = None
    max_value: float = math.inf
    min_value: float = 0.0
    is_strength: bool = False


COMPRESSIVE = "compressive_strength"
OTHER_PROPERTY = "other"
PROPERTIES = {
    # The upper bounds exceed any normally cured concrete.
    COMPRESSIVE: Property("Strength", "strength", 400.0, is_strength=True),
    "tensile_strength": Property("Tensile strength", "strength", 100.0, is_strength=True),
    "flexural_strength": Property("Flexural strength", "strength", 100.0, is_strength=True),
    "modulus": Property("Modulus", "strength", 150_000.0),
    "slump": Property("Slump", "length", 305.0),  # the height of the cone
    "flow": Property("Flow", "length"),
    "chloride_charge": Property("Chloride charge", "charge"),
    "shrinkage": Property("Shrinkage", min_value=-math.inf),
    OTHER_PROPERTY: Property("", min_value=-math.inf),
}


@dataclass(frozen=True)
class Target:
    """The quantity that a model predicts.

    Attributes:
        name: The target column's name.
        kind: A key of `PROPERTIES`.
        unit: The unit of the target's values, if known.
        days: The age of every test, if the table has no age column and states one.
    """

    name: str
    kind: str = COMPRESSIVE
    unit: str | None = None
    days: float | None = None

    @property
    def label(self) -> str:
        """The name, followed by the unit if the name does not include it."""
        return Column(self.name, unit=self.unit).label

    @property
    def title(self) -> str:
        """The property's name for an axis or a heading."""
        return PROPERTIES[self.kind].label or re.sub(r"\s*[(\[].*", "", self.name) or self.name

    @property
    def noun(self) -> str:
        """The property's name for use inside a sentence."""
        return PROPERTIES[self.kind].label.lower() or self.title

    @property
    def full_noun(self) -> str:
        """`noun`, with "compressive" spelled out."""
        return "compressive strength" if self.kind == COMPRESSIVE else self.noun

    @property
    def is_strength(self) -> bool:
        """Whether the target is a compressive, tensile or flexural strength."""
        return PROPERTIES[self.kind].is_strength

    @property
    def bounds(self) -> tuple[float, float]:
        """The minimum and maximum physically possible values, in `unit`."""
        limits = PROPERTIES[self.kind]
        if limits.unit_kind is None or get_unit_kind(self.unit) != limits.unit_kind:
            return limits.min_value, math.inf
        return limits.min_value, limits.max_value / get_base_factor(self.unit)


class UnusedColumn(NamedTuple):
    """A column of the training table that is not an input.

    Attributes:
        name: The column's name.
        constant: Its only value, if it was left out for being constant.
    """

    name: str
    constant: float | str | None = None


@dataclass(frozen=True)
class Schema:
    """The inputs and the target of a model.

    Attributes:
        inputs: The input columns, in the order of the model's arrays.
        target: The predicted quantity.
        within_mix: The names of inputs that are not part of the composition, such as the age.
        unused: The other columns of the training table, which new data may also have.
    """

    inputs: tuple[Column, ...]
    target: Target
    within_mix: tuple[str, ...] = ()
    unused: tuple[UnusedColumn, ...] = ()

    @property
    def names(self) -> list[str]:
        """The names of the inputs."""
        return [column.name for column in self.inputs]

    def get_indices(self, roles: Collection[str]) -> tuple[int, ...]:
        """Find inputs by role.

        Args:
            roles: The roles to select.

        Returns:
            The indices of the inputs that have one of `roles`.
        """
        return tuple(index for index, column in enumerate(self.inputs) if column.role in roles)

    @property
    def age_index(self) -> int | None:
        """The index of the age input, or None if there is none."""
        return next(iter(self.get_indices(["age"])), None)

    def get_mass_indices(self, roles: Collection[str]) -> tuple[int, ...]:
        """Find the inputs that can be summed after multiplication by `mass_factors`.

        Args:
            roles: The roles to select.

        Returns:
            The indices of the inputs that have one of `roles` and are masses.
        """
        return tuple(index for index in self.get_indices(roles) if self.mass_factors[index])

    @cached_property
    def mass_factors(self) -> tuple[float, ...]:
        """The factor that converts each input to kg/m³, or 0 if the input is not a mass.

        Contents that share the cement's inconvertible unit, such as grams in a batch, have 1.
        """
        cement_unit = next((c.unit for c in self.inputs if c.role in ("cement", "binder")), None)

        def get_factor(column: Column) -> float:
            kind = get_unit_kind(column.unit or "kg/m³")
            if kind == "content" or (kind == "volume_content" and column.role == "water"):
                return get_base_factor(column.unit)
            return float(column.unit == cement_unit)

        return tuple(get_factor(c) if c.role in MATERIALS else 0.0 for c in self.inputs)

    @property
    def composition_indices(self) -> tuple[int, ...]:
        """The indices of the inputs that identify a mix."""
        return tuple(index for index, name in enumerate(self.names) if name not in self.within_mix)

    @property
    def required_indices(self) -> tuple[int, ...]:
        """The indices of the inputs in which a missing cell does not default to zero."""
        aggregates = () if self.get_indices(RECYCLED_AGGREGATES) else AGGREGATES
        return self.get_indices(["cement", "water", "age", *aggregates])

    def find_rows_without_composition(
        self, values: Floats, excluded_indices: Collection[int] = ()
    ) -> Mask:
        """Find the rows in which every composition input is missing.

        Args:
            values: The inputs, [rows, inputs].
            excluded_indices: Inputs to disregard.

        Returns:
            A mask, [rows].
        """
        indices = [index for index in self.composition_indices if index not in excluded_indices]
        return np.asarray(np.isnan(values[:, indices]).all(1) & bool(indices))

    def serialize(self) -> str:
        """Format the schema for hashing.

        Run directories store a hash of this text, so its format must not change.

        Returns:
            The text.
        """
        inputs = tuple(
            {"name": c.name, "role": c.role, "unit": c.unit, "categories": c.categories}
            for c in self.inputs
        )
        target = {key: getattr(self.target, key) for key in ("name", "kind", "unit", "days")}
        unused = ", ".join(f"Unused(name={c.name!r}, constant={c.constant!r})" for c in self.unused)
        return (
            f"{{'inputs': {inputs}, 'target': {target}, 'within_mix': {self.within_mix}, "
            f"'unused': ({unused}{',' * (len(self.unused) == 1)})}}"
        )

    def to_frame(self, values: Floats) -> pd.DataFrame:
        """Convert an array to a frame; the inverse of `to_values`.

        Args:
            values: The inputs, [rows, inputs], with no missing category.

        Returns:
            A frame with named columns and category labels.
        """
        frame = pd.DataFrame(values, columns=self.names)
        for column in self.inputs:
            if column.categories:
                frame[column.name] = np.array(column.categories)[frame[column.name].astype(int)]
        return frame

    def to_values(self, frame: pd.DataFrame) -> Floats:
        """Convert a frame to an array.

        Args:
            frame: The inputs, with columns in the schema's order.

        Returns:
            [rows, inputs]. Missing cells are NaN. Categories are coded from 0, unseen ones as -1.

        Raises:
            InputError: If a numeric column holds text or infinity.
        """
        values = np.empty(frame.shape, order="F")
        for index, column in enumerate(self.inputs):
            cells = frame.iloc[:, index]
            if column.categories:
                labels = CellColumn(cells.astype(object).where(cells.notna(), "")).get_labels()
                codes = pd.Index(column.categories).get_indexer(pd.Index(labels))
                values[:, index] = np.where(pd.isna(labels), np.nan, codes)
                continue
            try:
                values[:, index] = cells.to_numpy(dtype=float, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise InputError(f"Column '{column.name}' must hold numbers: {error}.") from error
            if np.isinf(values[:, index]).any():
                raise InputError(f"Column '{column.name}' holds infinity. Correct or empty it.")
        return values
