"""The level of the results in each period of a training table, as a model stores it."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.data.schema import Target


@dataclass(frozen=True)
class LevelHistory:
    """How much higher each period's results were than the latest period's, for the same inputs.

    Attributes:
        starts: The first day of each period, from 1970, or the index of each file. Increasing.
        end: The last day of casting, or the index of the last file.
        offsets: For each period, a log ratio or a difference in the target's unit. The last is 0.
        mean_offset: The mean over the training rows. It is the offset of a row without a date.
        is_relative: Whether the offsets are log ratios.
        are_dates: Whether the periods are dates, rather than files.
        measured_targets: [rows], the results of the domain's rows as they were measured. The
            domain itself holds them adjusted to the latest level.
    """

    starts: tuple[float, ...]
    end: float
    offsets: tuple[float, ...]
    mean_offset: float
    is_relative: bool
    are_dates: bool
    measured_targets: Tensor

    def adjust_to_latest(self, results: Floats, times: Floats) -> Floats:
        """Convert results to what they would be at the latest level.

        Args:
            results: [rows], in the target's unit.
            times: [rows], each result's day of casting or file index, or NaN.

        Returns:
            [rows], the adjusted results.
        """
        return self._add_offsets(results, -self._get_offsets(times))

    def adjust_from_latest(self, predicted: Floats, times: Floats) -> Floats:
        """Convert predictions to the level of each row's period. Later times are not changed.

        Args:
            predicted: [..., rows], at the latest level.
            times: [rows], each row's day of casting or file index, or NaN.

        Returns:
            The adjusted predictions, in the shape of `predicted`.
        """
        return self._add_offsets(predicted, self._get_offsets(times))

    def describe(self, target: Target) -> str:
        """State which materials the predictions are for.

        Args:
            target: The model's target.

        Returns:
            One sentence, for display only.
        """
        if self.is_relative:
            size = f"{abs(np.expm1(-self.mean_offset)):.1%}"
        else:
            size = f"{abs(self.mean_offset):.3g} {target.unit or ''}".rstrip()
        source = "the last training file"
        if self.are_dates:
            source = f"{np.datetime64(int(self.end), 'D')}, the last day of casting"
        return (
            f"Predictions are for the materials of {source}: {target.noun} is {size} "
            f"{'below' if self.mean_offset > 0 else 'above'} the training table's average for the "
            "same mix."
        )

    def _get_offsets(self, times: Floats) -> Floats:
        periods = (np.searchsorted(self.starts, times, "right") - 1).clip(min=0)
        return np.where(np.isnan(times), self.mean_offset, np.array(self.offsets)[periods])

    def _add_offsets(self, values: Floats, offsets: Floats) -> Floats:
        return values * np.exp(offsets) if self.is_relative else values + offsets
