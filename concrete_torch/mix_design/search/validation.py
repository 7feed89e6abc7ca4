"""Checks that every mix in a search space can be batched, evaluated and limited."""

from collections.abc import Sequence

import numpy as np

from concrete_torch.data.column_names import infer_addition_role, quote_names
from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.limits import InputColumn, Limit
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.materials.contents import DosingBasis, get_dosing
from concrete_torch.mix_design.materials.roles import UNSPECIFIC_ROLES
from concrete_torch.mix_design.search.space import MixSpace
from concrete_torch.mix_design.specification.exposure_classes import ExposureClass

# In m³. Outside this range, the contents are not in the assumed units.
_MIN_MEDIAN_YIELD, _MAX_MEDIAN_YIELD = 0.85, 1.15
# No binder, water or admixture has a specific gravity outside this range; steel and foam do.
_MIN_PASTE_GRAVITY, _MAX_PASTE_GRAVITY = 0.95, 4.0
# In kg/m³. A smaller content changes a typical water/binder by less than about 0.01.
_NEGLIGIBLE_CONTENT = 8.0


def validate_space(space: MixSpace, required_properties: Sequence[MaterialProperty]) -> None:
    """Raise `InputError` unless `space` defines every input, mass and required property."""
    _require_units(space)
    _require_properties(space, required_properties)
    _require_determined_inputs(space)
    require_free_aggregate(space)
    _require_plausible_yield(space)


def require_free_aggregate(space: MixSpace) -> None:
    """Raise `InputError` unless an aggregate can vary to fill the cubic metre."""
    if not space.free_aggregate_indices:
        raise InputError(
            "At least one aggregate must be free to vary, so that the mix yields 1 m³. Remove an "
            "aggregate from fixed or limits."
        )


def require_specific_roles(
    space: MixSpace, limits: Sequence[Limit], classes: Sequence[ExposureClass]
) -> None:
    """Raise `InputError` if a limit, a class or the water/binder depends on an unknown role.

    Args:
        space: Only the materials that a mix of this space may contain are checked.
        limits: The user's limits.
        classes: The exposure classes that apply.
    """
    converter = space.converter

    def is_on_single_material(limit: Limit) -> bool:
        quantity = limit.quantity
        return isinstance(quantity, InputColumn) and quantity.input_index in converter.materials

    masses = converter.compute_masses(np.minimum(space.training_inputs, space.upper))
    binder_classes = [item.name for item in classes if item.depends_on_binder]
    addition_classes = [item.name for item in classes if item.depends_on_addition_kind]
    sum_limits = [limit.name for limit in limits if not is_on_single_material(limit)]
    for index in space.used_indices:
        column, material = space.schema.inputs[index], converter.materials[index]
        dependents = []
        if column.role == "other_binder":
            # Training also assigns this role to any unnamed part of a total, including a filler.
            is_cementitious = material.role or infer_addition_role(column.name)
            dependents = addition_classes if is_cementitious else binder_classes
        elif (
            column.role in UNSPECIFIC_ROLES
            and material.role is None
            and _MIN_PASTE_GRAVITY <= material.specific_gravity <= _MAX_PASTE_GRAVITY
        ):
            dependents = binder_classes or sum_limits
            if not dependents and (masses[:, index] > _NEGLIGIBLE_CONTENT).any():
                dependents = ["water_binder"]
        if dependents:
            raise InputError(
                f"The role of '{column.name}' is unknown, and it affects "
                f"{quote_names(dependents)}. Set it in the column 'role' of materials=FILE, such "
                "as slag, fly_ash, silica_fume, pozzolan, filler, fine_aggregate, admixture or "
                f"other_material. Or exclude the material with fixed.{column.name}=0."
            )


def _require_units(space: MixSpace) -> None:
    for index in space.used_indices:
        column = space.schema.inputs[index]
        if (dosing := get_dosing(column)) is None:
            cause = "is unknown" if column.unit == "unknown" else f"is only {column.unit}"
            raise InputError(
                f"The unit of '{column.name}' {cause}, so its mass cannot be computed. Train "
                f"again with data.units.{column.name}=UNIT, such as kg/m3, l/m3, ml/kg, "
                "'% of binder', '% of cement' or '% by volume'."
            )
        if column.role == "cement" and dosing.basis is not DosingBasis.CONCRETE:
            raise InputError(
                f"A design needs the cement in each m³, but '{column.name}' is in {column.unit}. "
                "Train again on a table that has it in kg/m³ or lb/yd³."
            )


def _require_properties(space: MixSpace, properties: Sequence[MaterialProperty]) -> None:
    for material_property in properties:
        is_missing = np.isnan(space.converter.get_property(material_property))
        if names := [space.schema.names[i] for i in space.used_indices if is_missing[i]]:
            raise InputError(
                f"No {material_property.label} is known for {quote_names(names)}. Set it in a "
                "table with the columns material, carbon, price, specific_gravity and role "
                "(materials=FILE), or exclude the material with fixed.NAME=0. If it is not a "
                "material, train again with data.roles.condition=NAME."
            )


def _require_determined_inputs(space: MixSpace) -> None:
    determined_indices = {*space.converter.indices, *space.derived_inputs, space.schema.age_index}
    names = [
        name
        for index, name in enumerate(space.schema.names)
        if index not in determined_indices and space.upper[index] > space.lower[index]
    ]
    if names:
        raise InputError(
            f"The model also takes {quote_names(names)}, which a mix does not determine. Set each "
            "with fixed.NAME=VALUE."
        )


def _require_plausible_yield(space: MixSpace) -> None:
    volumes = np.nansum(space.converter.compute_volumes(space.training_inputs), axis=1)
    if space.air.input_indices:
        volumes += space.get_air_fractions(space.training_inputs)
    if not _MIN_MEDIAN_YIELD < (median_yield := np.median(volumes)) < _MAX_MEDIAN_YIELD:
        raise InputError(
            f"The median yield of the tested mixes is {median_yield:.2f} m³, not 1. Either an "
            "ingredient has no role, or a content is in another unit. Train again with "
            "data.roles.ROLE=NAME or data.units.NAME=UNIT."
        )
