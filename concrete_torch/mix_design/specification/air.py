"""The air content of a design, and the resulting loss of strength."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from concrete_torch.data import ENTRAPPED_AIR
from concrete_torch.errors import InputError
from concrete_torch.mix_design.specification.exposure_classes import ExposureClass
from concrete_torch.mix_design.specification.input_ranges import InputRanges
from concrete_torch.mix_design.specification.quantities import parse_number
from concrete_torch.mix_design.specification.settings import Quantity

# ACI's rule of thumb: each added 1% of air reduces the strength by about 5%.
STRENGTH_LOSS_PER_AIR = 5.0
AIR_TOLERANCE = 1e-9
_MAX_AIR_FRACTION = 0.12


class AirReduction(NamedTuple):
    """A lower air `fraction` that is allowed from a cylinder `strength`, in the model's unit."""

    fraction: float
    strength: float


class AirRequirement(NamedTuple):
    """The air that exposure classes require, as fractions of the volume.

    Attributes:
        minimum: The minimum, after any reduction for a high specified strength.
        default: The content before that reduction, which applies unless the user sets one.
        exposure_class: The class with the highest minimum.
        unmet_reduction: A reduction for which the specified strength is too low.
    """

    minimum: float
    default: float
    exposure_class: ExposureClass
    unmet_reduction: AirReduction | None = None


class AirContent(NamedTuple):
    """The air content of every mix in a design.

    Attributes:
        fraction: The content, as a fraction of the volume.
        input_indices: The model's inputs that take the content, in per cent.
    """

    fraction: float
    input_indices: tuple[int, ...] = ()

    @property
    def unmodeled_fraction(self) -> float:
        """The air above the entrapped 2%, if the model has no air input; otherwise 0."""
        return 0.0 if self.input_indices else max(0.0, self.fraction - ENTRAPPED_AIR)

    @property
    def strength_factor(self) -> float:
        """The factor on the model's predictions: 1 − 5 × `unmodeled_fraction`."""
        return 1 - STRENGTH_LOSS_PER_AIR * self.unmodeled_fraction

    @property
    def input_values(self) -> dict[int, float]:
        """The value of each air input, by index."""
        return dict.fromkeys(self.input_indices, round(100 * self.fraction, 9))

    @property
    def calculation(self) -> str:
        """The calculation of `strength_factor`, as text."""
        return (
            "Correction for air: the model has no air input, so its training mixes are assumed to "
            f"contain {ENTRAPPED_AIR:.0%}. Each added 1% reduces the strength by about "
            f"{STRENGTH_LOSS_PER_AIR:g}%, so with {100 * self.fraction:g}% air every strength here "
            f"is the model's times 1 − {STRENGTH_LOSS_PER_AIR:g} × {self.unmodeled_fraction:.3g} = "
            f"{self.strength_factor:.3g}."
        )


class _AirSetting(NamedTuple):
    label: str  # for error messages
    fraction: float


def resolve_air_content(
    ranges: InputRanges,
    air: Quantity | None,
    fixed_values: Mapping[int, float],
    requirement: AirRequirement | None,
) -> AirContent:
    """Take the content from `air` or a fixed air input, else from `requirement`, else use 2%.

    Raises:
        InputError: If the settings disagree, violate `requirement`, or are outside the range of
            the model's air input.
    """
    indices = ranges.schema.get_indices(["air"])
    settings = [
        _AirSetting(f"fixed.{ranges.schema.names[index]}={value:g}", value / 100)
        for index, value in sorted(fixed_values.items())
        if index in indices
    ]
    if air is not None:
        fraction = parse_number(air, None, "air")
        # With an air input, its training range is checked below instead.
        if not 0 <= fraction <= (1 if indices else _MAX_AIR_FRACTION):
            raise InputError(
                f"air must be between 0 and {_MAX_AIR_FRACTION:.0%}, as 0.02 or 2%; got {air}."
            )
        settings.append(_AirSetting(f"air={air}", fraction))
    if requirement is not None:
        for setting in settings:
            _require_min_air(setting, requirement)
        label = f"The {100 * requirement.default:g}% air of {requirement.exposure_class.name}"
        settings = settings or [_AirSetting(label, requirement.default)]
    if settings and np.ptp([setting.fraction for setting in settings]) > AIR_TOLERANCE:
        labels = " and ".join(setting.label for setting in settings)
        raise InputError(f"{labels} disagree. A mix has one air content, so set only one.")

    default = _AirSetting(f"The default air of {ENTRAPPED_AIR:.0%}", ENTRAPPED_AIR)
    label, fraction = settings[0] if settings else default
    for index in indices:
        minimum, maximum = float(ranges.lower[index]), float(ranges.upper[index])
        if not settings and minimum == maximum:
            fraction = minimum / 100
        if not minimum - AIR_TOLERANCE <= 100 * fraction <= maximum + AIR_TOLERANCE:
            raise InputError(
                f"{label} is outside the tested air contents, {minimum:g}% to {maximum:g}%. Set a "
                f"value in that range, such as air={(minimum + maximum) / 2:g}%."
            )
    return AirContent(fraction, indices)


def _require_min_air(setting: _AirSetting, requirement: AirRequirement) -> None:
    if setting.fraction >= requirement.minimum - AIR_TOLERANCE:
        return
    message = (
        f"{requirement.exposure_class.name} needs {100 * requirement.minimum:g}% air, more than "
        f"{setting.label}."
    )
    if reduction := requirement.unmet_reduction:
        message += (
            f" It allows {100 * reduction.fraction:g}% from strength={reduction.strength:.4g} with "
            "specimen=cylinder."
        )
    raise InputError(message)
