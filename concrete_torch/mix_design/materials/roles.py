"""The role of each material in a design, which may be more specific than its role in training."""

from dataclasses import replace

from concrete_torch.data.column_names import infer_addition_role
from concrete_torch.data.column_roles import AGGREGATES
from concrete_torch.data.schema import Column, Schema
from concrete_torch.errors import InputError
from concrete_torch.mix_design.materials.catalog import MaterialCatalog
from concrete_torch.mix_design.materials.contents import get_dosing

UNSPECIFIC_ROLES = (None, "other_material", "other_binder")
_ESSENTIAL_ROLES = {"cement": ("cement",), "water": ("water",), "aggregate": AGGREGATES}


def resolve_roles(schema: Schema, catalog: MaterialCatalog) -> Schema:
    """Refine the roles of a schema. The model keeps its schema, so predictions do not change.

    Args:
        schema: The model's schema.
        catalog: The materials, whose table may state roles.

    Returns:
        A copy of `schema` with each role that `catalog` states or an addition's name implies.

    Raises:
        InputError: If several rows of `catalog` match a column equally well.
    """

    def resolve_role(column: Column) -> str | None:
        if column.role in ("age", "category", "air"):
            return column.role
        if stated_role := catalog.get_stated_role(column.name):
            return stated_role
        is_amount = column.role is not None or get_dosing(column) is not None
        if column.role in UNSPECIFIC_ROLES and is_amount:
            return infer_addition_role(column.name) or column.role
        return column.role

    inputs = tuple(replace(column, role=resolve_role(column)) for column in schema.inputs)
    return replace(schema, inputs=inputs)


def require_essential_roles(schema: Schema) -> None:
    """Raise `InputError` unless `schema` has the contents of cement, water and aggregate."""
    missing = [name for name, roles in _ESSENTIAL_ROLES.items() if not schema.get_indices(roles)]
    if missing:
        raise InputError(
            "A design needs the contents of cement, water and aggregate, not ratios; the model "
            f"has no {' or '.join(missing)} content. If a column contains it, train again with "
            f"data.roles.{missing[0]}=NAME."
        )
