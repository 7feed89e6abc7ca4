"""Exceptions for invalid requests, and the checks that raise them."""

from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """A setting or a file cannot be used. Commands print its message and no traceback."""


class GraphCaptureError(OSError):
    """CUDA could not capture a graph. The process must end, and a run can then be resumed."""


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """Test whether an exception means that the GPU has no free memory.

    Args:
        error: Any exception. torch's allocator, the driver and each CUDA library use a different
            type or message.

    Returns:
        Whether it is an out-of-memory error.
    """
    text = str(error)
    is_named = type(error).__name__ == "OutOfMemoryError" or "_ALLOC_FAILED" in text
    return isinstance(error, RuntimeError) and (is_named or "CUDA error: out of memory" in text)


def format_suggestion(word: str, choices: Collection[str]) -> str:
    """Suggest the closest valid name for a misspelled one.

    Args:
        word: The invalid name.
        choices: The valid names. Case is ignored.

    Returns:
        " Did you mean '...'?" with a leading space, or "" if no choice is close.
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Validate that a parameter is one of a set of strings.

    Args:
        name: The parameter's name, for the error message.
        value: Its value.
        choices: The valid values.

    Raises:
        InputError: `value` is not in `choices`.
    """
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got '{value}'.")


def require_at_least(name: str, value: float, minimum: float) -> None:
    """Validate a parameter's lower bound.

    Args:
        name: The parameter's name, for the error message.
        value: Its value.
        minimum: The lowest valid value.

    Raises:
        InputError: `value` is below `minimum`, or is NaN.
    """
    if not value >= minimum:
        raise InputError(f"{name} must be at least {minimum}; got {value}.")


def get_first_line(error: Exception) -> str:
    """Shorten an exception's message, which can be many lines long in torch.

    Args:
        error: The exception.

    Returns:
        The first line of its message.
    """
    return str(error).strip().partition("\n")[0]
