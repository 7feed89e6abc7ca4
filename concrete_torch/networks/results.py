"""The result types of `search_weights` and `fit_lm`."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor, nn

from concrete_torch.errors import InputError
from concrete_torch.networks.conversion import convert_to_module_weights, create_modules
from concrete_torch.networks.module_stack import ModuleStack
from concrete_torch.networks.stack import Networks


@dataclass(frozen=True)
class TrainedStack:
    """Trained weights, as stacked networks or as modules."""

    _trained: Networks | ModuleStack
    _original: ModuleStack | None  # the caller's modules, if they were converted to `Networks`

    @property
    def networks(self) -> Networks:
        """The trained networks. A `module` that is not a perceptron has only `modules`."""
        if isinstance(self._trained, ModuleStack):
            raise InputError(
                "The module is not a multilayer perceptron; use the result's `modules`."
            )
        return self._trained

    @cached_property
    def modules(self) -> list[nn.Module]:
        """One new `torch.nn.Module` for each trained network, in evaluation mode."""
        if isinstance(self._trained, ModuleStack):
            return self._trained.to_modules()
        if self._original is None:
            return create_modules(self._trained)
        weights = convert_to_module_weights(self._trained)
        return replace(self._original, weights=weights).to_modules()


@dataclass(frozen=True)
class WeightSearchResult(TrainedStack):
    """The result of `search_weights`. `networks` and `modules` hold each run's best weights.

    Attributes:
        rmse: Each run's lowest RMSE on its training rows, [runs].
        evaluations: The number of networks that each run evaluated.
    """

    rmse: Tensor
    evaluations: int


@dataclass(frozen=True)
class LMResult(TrainedStack):
    """The result of `fit_lm`. `networks` and `modules` hold the trained weights.

    Attributes:
        rmse: Each network's RMSE on its training rows, [networks].
        validation_rmse: The same on its validation rows, or NaN without any.
        epochs: The number of accepted steps, [networks].
        stop_reasons: For each network, "non_finite", "goal", "epochs", "gradient", "damping" or
            "validation".
    """

    rmse: Tensor
    validation_rmse: Tensor
    epochs: Tensor
    stop_reasons: tuple[str, ...]
