"""Activation functions of hidden units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from concrete_torch.errors import require_choice


@dataclass(frozen=True, eq=False)
class Activation:
    """An activation function g(z).

    Attributes:
        name: "tanh", "logistic" or "relu".
        apply_: Overwrites a tensor z with g(z), and returns it.
        minimum: The lower bound of g.
    """

    name: str
    apply_: Callable[[Tensor], Tensor]
    minimum: float

    def compute_derivative(self, output: Any) -> Any:
        """Compute g'(z), for tanh and the logistic function only.

        Args:
            output: g(z), as a tensor or a kernel's `Value`.

        Returns:
            g'(z), in the same type and shape.
        """
        return (1 - output) * (output - self.minimum)

    @property
    def active_half_width(self) -> float:
        """The |z| within which a sigmoidal unit is not saturated, as in MATLAB's initnw."""
        return 4 / (1 - self.minimum)


# Searches and LM take these two. Only Adam trains ReLU networks.
ACTIVATIONS = {
    "tanh": Activation("tanh", lambda z: z.tanh_(), -1.0),
    "logistic": Activation("logistic", lambda z: z.sigmoid_(), 0.0),
}
RELU = Activation("relu", lambda z: z.relu_(), 0.0)


def get_activation(name: str) -> Activation:
    """Look up an activation function.

    Args:
        name: A key of `ACTIVATIONS`.

    Returns:
        The activation.

    Raises:
        InputError: `name` is not a key.
    """
    require_choice("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]
