"""Rules for optional materials: minimum doses, and mutually exclusive materials."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.prediction_input import parse_mix_settings
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.mix_design.materials.contents import ContentConverter
from concrete_torch.mix_design.specification.settings import Quantity

# A material is rare if a smaller fraction of the mixes contain it.
_RARE_FRACTION = 0.05
# The default minimum dose is this quantile of the non-zero doses in the training data.
_MIN_DOSE_QUANTILE = 0.05


class DoseRules(NamedTuple):
    """The rules for optional materials.

    Attributes:
        min_doses: [inputs]. A material's content is either 0 or at least this.
        explicit_indices: The materials whose minimum dose the user set.
        exclusive_indices: The materials of which a mix may contain at most one.
    """

    min_doses: Floats
    explicit_indices: tuple[int, ...] = ()
    exclusive_indices: tuple[int, ...] = ()


def is_rare(amounts: Floats) -> bool:
    """Return whether fewer than 5% of `amounts` are non-zero."""
    return bool(np.mean(amounts != 0) < _RARE_FRACTION)


def parse_dose_rules(
    least_dose: Mapping[str, Quantity],
    either: Sequence[str] | None,
    converter: ContentConverter,
    training_inputs: Floats,
) -> DoseRules:
    """Parse the settings `least_dose` and `either`, with defaults from `training_inputs`."""
    schema = converter.schema
    min_doses = np.zeros(len(schema.inputs))
    compositions = np.unique(training_inputs[:, converter.indices], axis=0)
    for index, amounts in zip(converter.indices, compositions.T, strict=True):
        if amounts.any() and not amounts.all():
            doses = amounts[amounts > 0]
            min_doses[index] = np.quantile(doses, _MIN_DOSE_QUANTILE, method="higher")

    overrides = parse_mix_settings(least_dose, schema, "least_dose")
    for index, dose in overrides.items():
        max_dose = training_inputs[:, index].max()
        if index not in converter.materials or not 0 <= dose <= max_dose:
            raise InputError(
                f"least_dose.{schema.names[index]} needs a material, and a dose up to the "
                f"{max_dose:g} tested; got {dose:g}."
            )
        min_doses[index] = dose

    exclusive_names = dict.fromkeys(to_string_list(either), 0)
    exclusive_indices = tuple(parse_mix_settings(exclusive_names, schema, "either"))
    are_materials = set(exclusive_indices) <= set(converter.materials)
    if either and (len(exclusive_indices) < 2 or not are_materials):
        raise InputError(
            f"either takes two or more materials, as in either=[slag,fly_ash]; got {either}."
        )
    explicit_indices = tuple(index for index, dose in overrides.items() if dose)
    return DoseRules(min_doses, explicit_indices, exclusive_indices)
