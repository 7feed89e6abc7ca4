"""Architectures: the widths of a network's hidden layers."""

from collections import defaultdict
from collections.abc import Sequence

from concrete_torch.errors import InputError
from concrete_torch.kernels.layout import Architecture


def as_architecture(hidden: Sequence[int] | int) -> Architecture:
    """Validate the widths of hidden layers.

    Args:
        hidden: The widths, or one width.

    Returns:
        The widths as a tuple of integers.

    Raises:
        InputError: There is no width, or one is not a positive integer.
    """
    widths = [hidden] if isinstance(hidden, int) else list(hidden)
    if not widths or any(width != int(width) or width < 1 for width in widths):
        raise InputError(f"hidden must list at least one whole, positive width; got {widths}.")
    return tuple(int(width) for width in widths)


def format_architecture(hidden: Sequence[int]) -> str:
    """Format hidden widths as a label.

    Args:
        hidden: The widths, such as (4, 3).

    Returns:
        The label, such as "4-3".
    """
    return "-".join(map(str, hidden))


def group_by_architecture(architectures: Sequence[Architecture]) -> dict[Architecture, list[int]]:
    """Map each distinct architecture to the indices at which it occurs."""
    groups = defaultdict(list)
    for index, hidden in enumerate(architectures):
        groups[hidden].append(index)
    return groups
