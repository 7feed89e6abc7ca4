"""The limits that exposure classes put on a mix. Of several classes, the strictest rule applies."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.column_roles import ADMIXTURES, BINDERS
from concrete_torch.mix_design.constraints.limits import Limit
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.materials.contents import (
    MIN_DENOMINATOR,
    ContentConverter,
    MassExpression,
)
from concrete_torch.mix_design.specification.air import AirRequirement
from concrete_torch.mix_design.specification.codes import Standard
from concrete_torch.mix_design.specification.exposure_classes import (
    ADDITION_CAPS,
    K_VALUE_ROLES,
    ExposureClass,
)
from concrete_torch.mix_design.specification.exposure_requirements import ExposureStrength

# Assumed for an admixture whose water_fraction the user does not set.
_DEFAULT_WATER_FRACTION = 0.7


@dataclass(frozen=True)
class _CountedAddition:
    """An addition that counts as `k_value` × its mass, up to `max_fraction` of the cement."""

    name: str
    k_value: float
    max_fraction: float
    mass: MassExpression = field(compare=False)

    @property
    def description(self) -> str:
        text = "other additions" if self.name == "other" else self.name.replace("_", " ")
        if self.k_value != 1:
            text = f"{self.k_value:g} × {text}"
        if math.isfinite(self.max_fraction):
            text += f" up to {self.max_fraction:.0%} of the cement"
        return text


@dataclass(frozen=True)
class _CountedBinder:
    """The equivalent binder of the k-value concept: cement + Σ k × min(addition, f × cement)."""

    additions: tuple[_CountedAddition, ...]
    cement: MassExpression = field(compare=False)

    @property
    def description(self) -> str:
        return " + ".join(["cement", *(addition.description for addition in self.additions)])

    def evaluate(self, masses: Floats) -> Floats:
        binder = cement = self.cement.evaluate(masses)
        for addition in self.additions:
            mass = addition.mass.evaluate(masses)
            if math.isfinite(addition.max_fraction):
                mass = np.minimum(mass, addition.max_fraction * cement)
            binder = binder + addition.k_value * mass
        return binder


@dataclass(frozen=True)
class _CountedWaterBinder:
    """Water over counted binder. Admixture water counts above `threshold` l/m³ of admixtures."""

    binder: _CountedBinder
    threshold: float
    water_fractions: tuple[tuple[str, float], ...]  # by admixture name
    water: MassExpression = field(compare=False)
    admixture_water: MassExpression = field(compare=False)
    admixture_litres: MassExpression = field(compare=False)

    @property
    def description(self) -> str:
        if math.isinf(self.threshold):
            return self.binder.description
        terms = ", ".join(f"{fraction:.0%} of '{name}'" for name, fraction in self.water_fractions)
        return (
            f"{self.binder.description}; above {self.threshold:g} l/m³ of liquid admixtures, the "
            f"water includes {terms}"
        )

    def evaluate(self, masses: Floats) -> Floats:
        is_counted = self.admixture_litres.evaluate(masses) > self.threshold + 1e-9
        admixture_water = np.where(is_counted, self.admixture_water.evaluate(masses), 0)
        binder = np.maximum(self.binder.evaluate(masses), MIN_DENOMINATOR)
        return (self.water.evaluate(masses) + admixture_water) / binder


@dataclass(frozen=True, kw_only=True)
class ExposureLimit(Limit):
    """A limit that comes from an exposure class.

    Attributes:
        exposure_class: The class that sets the limit.
    """

    exposure_class: ExposureClass

    @property
    def description(self) -> str:
        """The limit, followed by the name of its class."""
        return f"{super().description} ({self.exposure_class.name})"


class ExposureRules(NamedTuple):
    """The strictest requirement of each kind among some exposure classes.

    Attributes:
        classes: The classes that apply, which may be none.
        limits: The limits on water/binder, binder content and additions.
        air: The minimum air content, if any class has one.
        strength: The minimum strength, if any class has one and the design specifies a strength.
    """

    classes: tuple[ExposureClass, ...]
    limits: tuple[ExposureLimit, ...]
    air: AirRequirement | None
    strength: ExposureStrength | None = None

    @property
    def class_names(self) -> str:
        """The names of the classes, separated by commas."""
        return ", ".join(exposure_class.name for exposure_class in self.classes)

    @property
    def binder_definitions(self) -> dict[str, str]:
        """By class name, how each class that sets a limit counts the binder and the water."""
        definitions: dict[str, str] = {}
        for limit in self.limits:
            # The description of a ratio includes that of its binder, so it has priority.
            if isinstance(limit.quantity, _CountedWaterBinder):
                definitions[limit.exposure_class.name] = limit.quantity.description
            elif isinstance(limit.quantity, _CountedBinder):
                definitions.setdefault(limit.exposure_class.name, limit.quantity.description)
        return definitions

    @property
    def unchecked_requirements(self) -> list[str]:
        """The requirements of the classes that the design does not check."""
        items = []
        if self.strength and self.strength.is_against_mean:
            items.append("the minimum specified strength, which needs a code's margin")
        elif self.strength and not self.strength.is_checked:
            items.append(
                f"the minimum strength at {DEFAULT_AGE_DAYS:g} days, an age that was never tested"
            )
        for exposure_class in self.classes:
            items += exposure_class.unchecked_requirements
        if any(map(_omits_admixture_water, self.classes)):
            items.append("the water in admixtures (exposure_rules has no admixture_water_above)")
        return list(dict.fromkeys(items))


def build_exposure_limits(
    classes: Sequence[ExposureClass], converter: ContentConverter
) -> tuple[ExposureLimit, ...]:
    """Return the strictest limit that `classes` put on each quantity.

    Standards count the binder differently, so each definition of it is a separate quantity.
    """
    strictest: dict[Hashable, ExposureLimit] = {}
    for exposure_class in classes:
        for key, limit in _generate_class_limits(exposure_class, converter):
            previous = strictest.setdefault(key, limit)
            if limit.minimum > previous.minimum or limit.maximum < previous.maximum:
                strictest[key] = limit
    return tuple(strictest.values())


def _omits_admixture_water(exposure_class: ExposureClass) -> bool:
    return (
        exposure_class.standard is Standard.EN
        and "most_water_binder" in exposure_class.rules
        and "admixture_water_above" not in exposure_class.rules
    )


def _generate_class_limits(
    exposure_class: ExposureClass, converter: ContentConverter
) -> Iterator[tuple[Hashable, ExposureLimit]]:
    """Yield each limit of a class, with a key that is equal for limits on the same quantity."""
    rules = exposure_class.rules
    binder = _build_counted_binder(exposure_class, converter)
    if (maximum := rules.get("most_water_binder")) is not None:
        ratio = _build_counted_water_binder(exposure_class, converter, binder)
        limit = ExposureLimit(
            "water/counted binder", ratio, None, maximum=maximum, exposure_class=exposure_class
        )
        yield ratio, limit
    if (minimum := rules.get("least_cement")) is not None:
        limit = ExposureLimit(
            "counted binder", binder, "kg/m³", minimum=minimum, exposure_class=exposure_class
        )
        yield binder, limit
    for column, cap in ADDITION_CAPS.items():
        if column in rules and (weights := converter.get_role_weights(cap.roles)).any():
            fraction = MassExpression(weights, converter.get_role_weights(BINDERS))
            name = f"{cap.label} in the binder"
            limit = ExposureLimit(
                name, fraction, None, maximum=rules[column], exposure_class=exposure_class
            )
            yield column, limit


def _build_counted_binder(
    exposure_class: ExposureClass, converter: ContentConverter
) -> _CountedBinder:
    additions = []
    for name, roles in K_VALUE_ROLES.items():
        k_value = exposure_class.rules.get(f"k_{name}", 0)
        max_fraction = exposure_class.rules.get(f"counted_{name}", math.inf)
        if k_value and (weights := converter.get_role_weights(roles)).any():
            additions.append(_CountedAddition(name, k_value, max_fraction, MassExpression(weights)))
    return _CountedBinder(tuple(additions), MassExpression(converter.get_role_weights(["cement"])))


def _build_counted_water_binder(
    exposure_class: ExposureClass, converter: ContentConverter, binder: _CountedBinder
) -> _CountedWaterBinder:
    fractions = converter.get_property(MaterialProperty.WATER_FRACTION)
    fractions = np.nan_to_num(fractions, nan=_DEFAULT_WATER_FRACTION)
    fractions *= converter.get_role_weights(ADMIXTURES)
    gravities = np.nan_to_num(converter.get_property(MaterialProperty.SPECIFIC_GRAVITY), nan=1)
    # An admixture with a water fraction of 0 is a powder, and adds no liquid volume.
    is_liquid = fractions > 0
    threshold = exposure_class.rules.get("admixture_water_above", math.inf)
    return _CountedWaterBinder(
        binder,
        threshold if is_liquid.any() else math.inf,
        tuple(
            (converter.schema.names[index], fractions[index]) for index in is_liquid.nonzero()[0]
        ),
        water=MassExpression(converter.get_role_weights(["water"])),
        admixture_water=MassExpression(fractions),
        admixture_litres=MassExpression(is_liquid / gravities),
    )
