"""The keywords of `suggest_trials` and of the `suggest` command. It imports no torch or pandas."""

from collections.abc import Sequence
from dataclasses import dataclass

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.mix_design.specification.settings import MixSettings, Quantity, TableSource


@dataclass(kw_only=True)
class TrialSettings(MixSettings):
    """The settings of a round of trials: those below, and those of `MixSettings`.

    Attributes:
        strength: The mean strength to reach, or one for each age. A model requires it.
        age: The age of each strength, in days unless it has a unit.
        count: The number of trials.
        step: The largest difference of any content from the nearest tested mix, as a fraction of
            that content's range. The default is 30%, or 60% with `ranges`, or more if the limits
            need it.
        ranges: A table with a row for each material, and the columns `min` and `max`.
        candidates: A table of mixes to select from.
        pending: Tables of mixes that are cast but not yet tested, such as batch sheets.
        optimizer: The name of an optimiser that `minimize` accepts.
        seed: The seed of every random draw.
    """

    strength: Quantity | Sequence[Quantity] | None = None
    age: Quantity | Sequence[Quantity] = DEFAULT_AGE_DAYS
    count: int = 6
    step: Quantity | None = None
    ranges: TableSource | None = None
    candidates: TableSource | None = None
    pending: TableSource | Sequence[TableSource] | None = None
    optimizer: str = "ga"
    seed: int = 0
