"""Adam with decoupled weight decay, on one tensor. It avoids the slow import of `torch.optim`."""

import torch
from torch import Tensor

from concrete_torch.runtime.devices import get_scalar_tensor

_BETA_1 = 0.9
_BETA_2 = 0.98


class Adam:
    """The AdamW optimiser, with betas of 0.9 and 0.98.

    Args:
        parameters: The tensor to update in place.
        weight_decay: The decoupled weight decay, which the learning rate scales.
    """

    def __init__(self, parameters: Tensor, weight_decay: float = 0.0) -> None:
        self.parameters, self.weight_decay = parameters.detach(), weight_decay
        self.mean, self.mean_square = torch.zeros_like(parameters), torch.zeros_like(parameters)
        self.step_count = 0

    def step(self, gradient: Tensor, learning_rate: float) -> None:
        """Update the parameters once.

        Args:
            gradient: The loss's gradient, in the parameters' shape.
            learning_rate: This step's learning rate.
        """
        self.step_count += 1
        self.mean.lerp_(gradient, 1 - _BETA_1)
        # The constant keeps the divisor of a zero gradient positive, and not subnormal.
        square = torch.addcmul(get_scalar_tensor(1e-16), gradient, gradient)
        self.mean_square.lerp_(square, 1 - _BETA_2)
        if self.weight_decay:
            self.parameters.mul_(1 - learning_rate * self.weight_decay)
        bias_correction = (1 - _BETA_2**self.step_count) ** 0.5 / (1 - _BETA_1**self.step_count)
        self.parameters.addcmul_(
            self.mean, self.mean_square.rsqrt(), value=-learning_rate * bias_correction
        )
