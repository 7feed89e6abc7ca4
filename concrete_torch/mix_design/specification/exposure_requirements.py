"""The strength, air content and design code that exposure classes require."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.column_names import normalize_name
from concrete_torch.data.schema import Target
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError, require_choice
from concrete_torch.mix_design.specification.air import AirReduction, AirRequirement
from concrete_torch.mix_design.specification.codes import Standard
from concrete_torch.mix_design.specification.exposure_classes import ExposureClass
from concrete_torch.mix_design.specification.strength import (
    StrengthRequirement,
    build_requirement,
    get_specified_at_28_days,
    sort_requirements,
)
from concrete_torch.models.ensemble.model import StrengthModel

_CYLINDER_TO_CUBE_RATIO = 0.8
_RELATIVE_TOLERANCE = 1e-6


class Specimen(StrEnum):
    """The shape of a test specimen. The values are those of `specimen=`."""

    CYLINDER = "cylinder"
    CUBE = "cube"

    @property
    def other(self) -> "Specimen":
        """The other shape."""
        return Specimen.CUBE if self is Specimen.CYLINDER else Specimen.CYLINDER


class ExposureStrength(NamedTuple):
    """The minimum specified strength at 28 days that an exposure class requires.

    Attributes:
        minimum: The strength, in the unit of the model's target.
        exposure_class: The class that requires it.
        specimen: The shape that `minimum` refers to, or None if either shape satisfies it.
        unconverted_mpa: The class's strength on the other shape, if `minimum` derives from it.
        is_governing: Whether it is above the user's specified strength, and replaces that.
        is_checked: False with `code=none`, or if it would govern but 28 days were never tested.
        is_against_mean: Whether the design is for a mean strength, which `minimum` is not.
    """

    minimum: float
    exposure_class: ExposureClass
    specimen: Specimen | None
    unconverted_mpa: float | None = None
    is_governing: bool = False
    is_checked: bool = True
    is_against_mean: bool = False

    @property
    def specimen_description(self) -> str:
        """The shape of the specimens, with any conversion."""
        if self.specimen is None:
            return "cubes or cylinders"
        if self.unconverted_mpa is None:
            return f"{self.specimen}s"
        return (
            f"{self.specimen}s, from {self.unconverted_mpa:.3g} MPa on {self.specimen.other}s, "
            f"taking a cylinder as {_CYLINDER_TO_CUBE_RATIO} of a cube"
        )


def resolve_specimen(setting: str | None, target: Target) -> Specimen | None:
    """Return the shape from `setting`, else from the name of `target`, else None."""
    if setting is not None:
        name = str(setting).lower().removesuffix("s")
        require_choice("specimen", name, list(Specimen))
        return Specimen(name)
    text = normalize_name(target.name)
    is_cube = bool(re.search(r"\b(?:f ?c)?cubes?\b", text))
    is_cylinder = bool(re.search(r"\b(?:f ?c)?cyl", text))
    if is_cube == is_cylinder:
        return None
    return Specimen.CUBE if is_cube else Specimen.CYLINDER


def select_standard(classes: Sequence[ExposureClass]) -> Standard:
    """Return the standard whose margin applies when `code` is not set."""
    has_en_class = any(exposure_class.standard is Standard.EN for exposure_class in classes)
    return Standard.EN if has_en_class else Standard.ACI


def find_air_requirement(
    classes: Sequence[ExposureClass],
    target: Target,
    requirements: Sequence[StrengthRequirement] = (),
    specimen: Specimen | None = None,
) -> AirRequirement | None:
    """Return the strictest air requirement of `classes`, with any reduction for `requirements`.

    An unknown `specimen` counts as a cube, which needs the higher strength for a reduction.
    """
    mpa_per_unit = get_base_factor(target.unit)
    specified = get_specified_at_28_days(item for item in requirements if not item.is_mean)
    cylinder_mpa = specified * mpa_per_unit
    if specimen is not Specimen.CYLINDER:
        cylinder_mpa *= _CYLINDER_TO_CUBE_RATIO
    is_inch_pound = bool(requirements) and requirements[0].code.is_inch_pound
    candidates = []
    for exposure_class in classes:
        if (nominal := exposure_class.rules.get("least_air")) is None:
            continue
        minimum, unmet_reduction = nominal, None
        threshold = exposure_class.get_strength("reduced_air_from", is_inch_pound)
        if threshold is not None:
            reduced = exposure_class.rules["reduced_air"]
            if cylinder_mpa >= threshold * (1 - _RELATIVE_TOLERANCE):
                minimum = min(nominal, reduced)
            else:
                unmet_reduction = AirReduction(reduced, threshold / mpa_per_unit)
        candidates.append(AirRequirement(minimum, nominal, exposure_class, unmet_reduction))
    if not candidates:
        return None
    strictest = max(candidates, key=lambda candidate: candidate.minimum)
    return strictest._replace(default=max(candidate.default for candidate in candidates))


def apply_exposure_strength(
    classes: Sequence[ExposureClass],
    model: StrengthModel,
    requirements: tuple[StrengthRequirement, ...],
    specimen: Specimen | None,
) -> tuple[tuple[StrengthRequirement, ...], ExposureStrength | None]:
    """Increase the 28-day requirement to the minimum of `classes`, if it is lower.

    Returns:
        The updated requirements, and the highest minimum of `classes` if they have one.

    Raises:
        InputError: If `specimen` is None and the minimum for either shape would govern.
    """
    unit, code = model.schema.target.unit, requirements[0].code
    candidates = [
        candidate
        for shape in (Specimen if specimen is None else [specimen])
        for exposure_class in classes
        if (candidate := _find_class_strength(exposure_class, shape, code.is_inch_pound, unit))
    ]
    if not candidates:
        return requirements, None
    strictest = max(candidates, key=lambda candidate: candidate.minimum)
    if requirements[0].is_mean:
        return requirements, strictest._replace(is_checked=False, is_against_mean=True)
    if strictest.minimum <= get_specified_at_28_days(requirements) * (1 + _RELATIVE_TOLERANCE):
        return requirements, strictest._replace(specimen=specimen)
    try:
        governing = build_requirement(model, strictest.minimum, DEFAULT_AGE_DAYS, code)
    except InputError:
        return requirements, strictest._replace(is_checked=False)
    if specimen is None:
        cylinder, cube = (
            candidate.minimum
            for candidate in candidates
            if candidate.exposure_class is strictest.exposure_class
        )
        raise InputError(
            f"{strictest.exposure_class.name} needs {cylinder:.4g} {unit} on cylinders, or "
            f"{cube:.4g} on cubes. Set specimen=cylinder or specimen=cube to state which the "
            "training table has."
        )
    other_ages = [item for item in requirements if item.age.days != governing.age.days]
    return sort_requirements([*other_ages, governing]), strictest._replace(is_governing=True)


def _find_class_strength(
    exposure_class: ExposureClass, specimen: Specimen, is_inch_pound: bool, unit: str | None
) -> ExposureStrength | None:
    """Return the class's minimum on `specimen`, converted from the other shape if necessary."""
    mpa_per_unit = get_base_factor(unit)
    if (mpa := exposure_class.get_strength(f"least_{specimen}", is_inch_pound)) is not None:
        return ExposureStrength(mpa / mpa_per_unit, exposure_class, specimen)
    if (mpa := exposure_class.get_strength(f"least_{specimen.other}", is_inch_pound)) is None:
        return None
    factor = 1 / _CYLINDER_TO_CUBE_RATIO if specimen is Specimen.CUBE else _CYLINDER_TO_CUBE_RATIO
    return ExposureStrength(mpa * factor / mpa_per_unit, exposure_class, specimen, mpa)
