"""The standard sums and ratios of a mix, such as water/binder and paste volume."""

from typing import NamedTuple

import numpy as np

from concrete_torch.data.column_roles import (
    ADMIXTURES,
    AGGREGATES,
    BINDERS,
    FINE_AGGREGATES,
    POWDERS,
    RECYCLED_AGGREGATES,
)
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.materials.contents import ContentConverter, MassExpression

# The roles that `other_binder` covers in a limit, because training assigns it to all three.
OTHER_POWDERS = ("other_binder", "pozzolan", "filler")
# The proportions that every design reports, by column name.
PROPORTION_LABELS = {
    "water_binder": "water/binder",
    "paste": "paste (l/m³)",
    "sand_ratio": "sand ratio",
    "replacement_share": "replacement share",
    "admixture_share": "admixture/binder",
}


class RatioRoles(NamedTuple):
    """The roles whose masses are summed in each part of a ratio."""

    numerator: tuple[str, ...]
    denominator: tuple[str, ...]


def get_ratio_roles(converter: ContentConverter) -> dict[str, RatioRoles]:
    """Return the definition of each ratio, by its name in `limits`."""
    natural_roles = ("coarse_aggregate", "fine_aggregate")
    replaced_roles = [
        natural
        for natural, recycled in zip(natural_roles, RECYCLED_AGGREGATES, strict=True)
        if converter.get_role_weights([recycled]).any()
    ]
    return {
        "water_binder": RatioRoles(("water",), BINDERS),
        "water_cement": RatioRoles(("water",), ("cement",)),
        "replacement_share": RatioRoles(BINDERS[1:], BINDERS),
        "admixture_share": RatioRoles(ADMIXTURES, BINDERS),
        "sand_ratio": RatioRoles(FINE_AGGREGATES, AGGREGATES),
        "recycled_share": RatioRoles(
            RECYCLED_AGGREGATES, (*RECYCLED_AGGREGATES, *replaced_roles, "aggregate")
        ),
        **{f"{role}_share": RatioRoles((role,), BINDERS) for role in BINDERS},
        "filler_share": RatioRoles(("filler",), POWDERS),
        "other_binder_share": RatioRoles(OTHER_POWDERS, POWDERS),
    }


def build_proportion(converter: ContentConverter, name: str) -> MassExpression:
    """Build a named ratio, or "paste": the litres of powders, water and admixtures, without air."""
    if name == "paste":
        litres_per_kg = np.nan_to_num(1 / converter.get_property(MaterialProperty.SPECIFIC_GRAVITY))
        is_paste = converter.get_role_weights((*POWDERS, "water", *ADMIXTURES))
        return MassExpression(litres_per_kg * is_paste)
    return MassExpression(*map(converter.get_role_weights, get_ratio_roles(converter)[name]))


def build_water_reducer_dose(converter: ContentConverter) -> MassExpression:
    """Build the dose in per cent of the binder. With no superplasticizer, all admixtures count."""
    weights = converter.get_role_weights(["superplasticizer"])
    if not weights.any():
        weights = converter.get_role_weights(ADMIXTURES)
    return MassExpression(100 * weights, converter.get_role_weights(BINDERS))
