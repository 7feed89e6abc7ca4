"""The correction of a prediction for the bias of selecting the best of many mixes."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.mix_design.selection_bias.surrogates import SurrogateEnsemble


class BoundSide(IntEnum):
    """The side of a bound. The value is the sign of an optimistic prediction error."""

    LOWER = 1
    UPPER = -1


@dataclass(frozen=True)
class Allowance:
    """allowance = max(side × (prediction − surrogate mean), 0) + bias_factor × surrogate std.

    It is small where many training mixes agree, and large next to a single outlier.

    Attributes:
        surrogates: The models that were fitted to halves of the training mixes.
        bias_factor: The expected overestimate of a selected mix, in surrogate standard deviations.
        side: The side of the bound that the allowance applies to.
    """

    surrogates: SurrogateEnsemble
    bias_factor: float
    side: BoundSide = BoundSide.LOWER

    def compute_terms(self, inputs: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """Compute the two terms of the allowance.

        Args:
            inputs: [mixes, inputs], in the model's units.
            predicted: [mixes], the model's predictions.

        Returns:
            The model's optimism over the surrogate mean, and the surrogate std, each [mixes].
        """
        surrogate_predictions = self.surrogates.predict(inputs)
        optimism = np.maximum(self.side * (predicted - surrogate_predictions.mean(1)), 0)
        return optimism, surrogate_predictions.std(1)

    def compute_total(self, inputs: Floats, predicted: Floats) -> Floats:
        """Compute the allowance.

        Args:
            inputs: [mixes, inputs], in the model's units.
            predicted: [mixes], the model's predictions.

        Returns:
            [mixes], in the unit of the model's target.
        """
        optimism, surrogate_std = self.compute_terms(inputs, predicted)
        return optimism + self.bias_factor * surrogate_std
