"""The bounds of the search space: the inputs' ranges, narrowed by fixed values and limits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_names import quote_names
from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.limits import InputColumn, Limit
from concrete_torch.mix_design.materials.contents import ContentConverter, MassExpression

# Accepts a value that was rounded in a unit conversion.
_RELATIVE_TOLERANCE = 1e-9


class _InputBound(NamedTuple):
    input_index: int
    minimum: float
    maximum: float


def compute_bounds(
    converter: ContentConverter,
    input_min: Floats,
    input_max: Floats,
    fixed_values: Mapping[int, float],
    limits: Sequence[Limit],
    exclusive_indices: Sequence[int],
) -> tuple[Floats, Floats]:
    """Narrow the range of each input.

    Args:
        converter: The materials and their units.
        input_min: [inputs], the smallest value of each input.
        input_max: [inputs], the largest value of each input.
        fixed_values: By index, the value of each fixed input.
        limits: Only those that bound a single input, or require a sum of 0, have an effect.
        exclusive_indices: Mutually exclusive materials. A mandatory one excludes the others.

    Returns:
        The lower and upper bounds, each [inputs].

    Raises:
        InputError: If the range of an input becomes empty.
    """
    names = converter.schema.names
    lower, upper = input_min.copy(), input_max.copy()

    def apply_bound(bound: _InputBound, label: str) -> None:
        index, minimum, maximum = bound
        tolerance = _RELATIVE_TOLERANCE * abs(upper[index])
        if maximum < lower[index] - tolerance or minimum > upper[index] + tolerance:
            raise InputError(
                f"{label} cannot be met: the tested mixes and the other limits allow only "
                f"{lower[index]:g} to {upper[index]:g} for '{names[index]}'."
            )
        lower[index], upper[index] = np.clip((minimum, maximum), lower[index], upper[index])

    for index, value in fixed_values.items():
        apply_bound(_InputBound(index, value, value), f"fixed.{names[index]}={value:g}")
    for limit in limits:
        for bound in _generate_input_bounds(limit, converter):
            apply_bound(bound, f"The limit {limit.description}")

    mandatory_indices = [index for index in exclusive_indices if lower[index] > 0]
    if len(mandatory_indices) > 1:
        raise InputError(
            "either cannot be met: by the tested mixes and the limits, a mix needs all of "
            f"{quote_names([names[index] for index in mandatory_indices])}."
        )
    if mandatory_indices:
        upper[[index for index in exclusive_indices if index not in mandatory_indices]] = 0
    return lower, upper


def _generate_input_bounds(limit: Limit, converter: ContentConverter) -> Iterator[_InputBound]:
    """Yield the bounds on single inputs that `limit` implies."""
    quantity, indices = limit.quantity, limit.input_indices
    if isinstance(quantity, InputColumn):
        yield _InputBound(quantity.input_index, limit.minimum, limit.maximum)
    elif limit.maximum == 0:
        yield from (_InputBound(index, 0, 0) for index in indices)
    elif isinstance(quantity, MassExpression) and quantity.denominator is None:
        index = indices[0]
        if len(indices) == 1 and converter.is_per_concrete(index):
            factor = quantity.numerator[index] * converter.kilograms_per_unit[index]
            yield _InputBound(index, limit.minimum / factor, limit.maximum / factor)
