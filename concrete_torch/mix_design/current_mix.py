"""The mix that is in use (the setting `today`), normalised for comparison with the proposals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_names import quote_names
from concrete_torch.data.units import get_unit_kind
from concrete_torch.errors import InputError
from concrete_torch.mix_design.current_mix_reader import MixValues, read_current_mix
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.problem import MixProblem
from concrete_torch.mix_design.search.space import MixSpace
from concrete_torch.mix_design.specification.settings import CurrentMixSource

# The uncertainty of a yield that is computed from typical specific gravities, in m³.
_YIELD_TOLERANCE = 0.005


class CurrentMix(NamedTuple):
    """The mix that is in use.

    Attributes:
        mix: [1, inputs], scaled to yield 1 m³.
        original_yield: Its yield before scaling, in m³.
        is_outside_domain: Whether it is outside the strength model's training data.
        omitted_indices: The optional materials that its source does not list, which count as 0.
    """

    mix: Floats
    original_yield: float = 1.0
    is_outside_domain: bool = False
    omitted_indices: tuple[int, ...] = ()

    @property
    def has_yield_error(self) -> bool:
        """Whether the original yield differs significantly from 1 m³."""
        return abs(self.original_yield - 1) > _YIELD_TOLERANCE


def load_current_mix(problem: MixProblem, source: CurrentMixSource | None) -> CurrentMix | None:
    """Read the current mix and scale it to 1 m³, so that its yield does not distort the saving.

    Args:
        problem: The problem whose materials and fixed inputs apply.
        source: The setting `today`.

    Returns:
        The mix, or None if `source` is None or an empty mapping.

    Raises:
        InputError: If the mix is incomplete or invalid, or a material's properties are unknown.
    """
    if source is None or (isinstance(source, Mapping) and not source):
        return None
    mix_values = read_current_mix(source, problem.model.schema, problem.space.converter.indices)
    return normalize_current_mix(problem, mix_values)


def normalize_current_mix(problem: MixProblem, mix_values: MixValues) -> CurrentMix:
    """Validate the values of a current mix, add the fixed inputs, and scale it to 1 m³."""
    space, (values, omitted_indices) = problem.space, mix_values
    mix = np.where(space.lower == space.upper, space.lower, np.nan)[None]
    mix[0, list(values)] = list(values.values())
    _validate_mix(problem, mix)
    mix = np.nan_to_num(mix)

    scaled_mix, original_yield = _normalize_yield(space, mix)
    space.update_derived_inputs(mix)
    space.update_derived_inputs(scaled_mix)
    result = CurrentMix(scaled_mix, original_yield, omitted_indices=tuple(omitted_indices))
    # An insignificant rescaling could move a training mix just outside an input's range.
    candidates = problem.create_candidates(scaled_mix if result.has_yield_error else mix)
    _, is_outside = candidates.domain_result
    return result._replace(is_outside_domain=bool(is_outside[0]))


def _validate_mix(problem: MixProblem, mix: Floats) -> None:
    """Validate `mix` [1, inputs], in which NaN is a value that was not set."""
    converter, names, amounts = problem.space.converter, problem.space.schema.names, mix[0]
    if missing := [names[index] for index in converter.indices if np.isnan(amounts[index])]:
        raise InputError(
            f"Today's mix also needs {quote_names(missing)}, in its table or as today.NAME=VALUE."
        )
    amount_indices = (*converter.indices, *problem.space.air.input_indices)
    if negative := [names[index] for index in amount_indices if amounts[index] < 0]:
        raise InputError(
            f"Today's mix has a negative {quote_names(negative)}. Correct it in today."
        )
    data = [
        converter.compute_volumes(mix)[0],
        converter.get_property(MaterialProperty.CARBON),
        converter.get_property(problem.objective.material_property),
    ]
    is_incomplete = np.isnan(np.array(data)).any(0) & (amounts != 0)
    if incomplete := [names[index] for index in converter.indices if is_incomplete[index]]:
        raise InputError(
            f"Today's mix contains {quote_names(incomplete)}, for which a unit or a property is "
            "unknown. Set properties with materials=FILE, and a unit with data.units.NAME=UNIT "
            "when training."
        )


def _normalize_yield(space: MixSpace, mix: Floats) -> tuple[Floats, float]:
    """Return a copy of `mix` that yields 1 m³, and the factor by which it was divided.

    Air and other fractions of the volume do not change, and relative doses follow the binder.
    """
    converter = space.converter
    fraction_indices = [
        index
        for index in converter.indices
        if get_unit_kind(space.schema.inputs[index].unit) == "volume_share"
    ]
    volumes = converter.compute_volumes(mix)[0]
    available_volume = 1 - space.get_air_fractions(mix)[0] - volumes[fraction_indices].sum()
    content_volume = volumes.sum() - volumes[fraction_indices].sum()
    if min(available_volume, content_volume) <= 0:
        raise InputError("Today's mix is all air or has no contents. Correct its values in today.")
    scaled_indices = [
        index
        for index in converter.indices
        if converter.is_per_concrete(index) and index not in fraction_indices
    ]
    factor = content_volume / available_volume
    scaled_mix = mix.copy()
    scaled_mix[:, scaled_indices] /= factor
    return scaled_mix, float(factor)
