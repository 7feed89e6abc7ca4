"""The inputs of a mix, and the range that each may take."""

from typing import NamedTuple, Self

from concrete_torch.arrays import Floats
from concrete_torch.data.schema import Schema
from concrete_torch.models.ensemble.model import StrengthModel


class InputRanges(NamedTuple):
    """The range of each input, before any limit applies.

    Attributes:
        schema: The inputs and the target.
        lower: [inputs], the smallest value of each input.
        upper: [inputs], the largest value of each input.
        reference_inputs: [rows, inputs], typical mixes, such as a model's training rows.
    """

    schema: Schema
    lower: Floats
    upper: Floats
    reference_inputs: Floats

    @classmethod
    def from_model(cls, model: StrengthModel) -> Self:
        """Take the ranges of a model's training data.

        Args:
            model: A fitted model.

        Returns:
            The ranges, with the training rows as reference.
        """
        domain = model.domain
        tensors = domain.input_min, domain.input_max, domain.training_inputs
        return cls(model.schema, *(tensor.numpy() for tensor in tensors))
