"""The formats of numbers in a design's messages, tables and batch sheets."""

from concrete_torch.mix_design.constraints.reference_ranges import ReferenceRange
from concrete_torch.mix_design.specification.display_units import DisplayUnits

# Strengths from this value are in psi or a similar unit, and need no decimals.
_MIN_INTEGER_STRENGTH = 150


def format_strength(strength: float, units: DisplayUnits) -> str:
    """Format a strength.

    Args:
        strength: A strength in the model's unit.
        units: The displayed units.

    Returns:
        The value with one decimal in MPa or ksi, and with none in psi.
    """
    strength = units.convert_strength(strength)
    decimals = 0 if abs(strength) >= _MIN_INTEGER_STRENGTH else 1
    return f"{strength:z.{decimals}f}"


def format_required_strength(strength: float, units: DisplayUnits) -> str:
    """Format a specified or required strength.

    Args:
        strength: A strength in the model's unit.
        units: The displayed units.

    Returns:
        The value with up to four significant digits.
    """
    return format_number(units.convert_strength(strength))


def format_number(value: float, digits: int = 4) -> str:
    """Format a number without an exponent.

    Args:
        value: The number to format.
        digits: The number of significant digits. Larger integers keep all of theirs.

    Returns:
        The value, with at most four decimals.
    """
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:.0f}"
    return f"{round(value, 4):z.{digits}g}"


def format_range(reference_range: ReferenceRange) -> str:
    """Format the ends of a reference range.

    Args:
        reference_range: The range to format.

    Returns:
        Text such as "150 to 190", without the unit.
    """
    minimum, maximum = max(0, reference_range.minimum), reference_range.maximum
    return f"{format_number(minimum, 3)} to {format_number(maximum, 3)}"
