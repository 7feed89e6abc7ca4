"""The settings of a design: the keywords of `propose_mixes` and of the `design` command.

This module imports neither torch nor pandas, so that `--help` starts quickly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.errors import InputError
from concrete_torch.models import DEFAULT_LEVEL

if TYPE_CHECKING:
    import pandas as pd

    from concrete_torch.estimators.strength import StrengthRegressor
    from concrete_torch.models.ensemble.model import StrengthModel

# A number, or text with a unit such as "5000 psi" or "30%".
type Quantity = float | str
# One bound, or a (minimum, maximum) pair in which None means unbounded.
type Bounds = Quantity | Sequence[Quantity | None]
type TableSource = str | Path | pd.DataFrame
type ModelSource = StrengthRegressor | StrengthModel | str | Path
type PropertySources = ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource]
type MixSource = TableSource | pd.Series
# A mapping has contents by name, and may have the keys "file", "sheet" and "row".
type CurrentMixSource = MixSource | Mapping[str, Quantity | MixSource]
# The value of any field of `Specification`.
type SettingValue = (
    Bounds | Mapping[str, Bounds] | PropertySources | CurrentMixSource | SearchBudget | None
)


@dataclass
class SearchBudget:
    """The number of independent runs in each round of a search. The best runs continue.

    Attributes:
        main_runs: For the search that finds the proposals.
        pilot_runs: For the short search on which the selection bias is estimated.
        auxiliary_runs: The searches for the Pareto front, for a step from the current mix and for
            the strongest mix use multiples of it.

    Raises:
        InputError: If a list is empty, increases, or has a count below 1.
    """

    main_runs: list[int] = field(
        default_factory=lambda: [48, 40, 32, 24, 16, 16, 12, 12, 8, 8, 6, 6, 4, 4, 4, 4]
    )
    pilot_runs: list[int] = field(default_factory=lambda: [40, 32, 16])
    auxiliary_runs: list[int] = field(default_factory=lambda: [4, 4, 3, 2, 2, 2])

    def __post_init__(self) -> None:
        for name, counts in vars(self).items():
            if min(counts, default=0) < 1 or list(counts) != sorted(counts, reverse=True):
                raise InputError(
                    f"budget.{name} must list run counts of at least 1 that never increase, such "
                    f"as [16,8,8,4]; got {list(counts)}."
                )


@dataclass(kw_only=True)
class SearchSettings:
    """How to search for mixes.

    Attributes:
        optimizer: The name of an optimiser that `minimize` accepts.
        seed: The seed of every random draw.
        budget: The number of runs in each round.
    """

    optimizer: str = "ga"
    seed: int = 0
    budget: SearchBudget = field(default_factory=SearchBudget)


@dataclass(kw_only=True)
class MixSettings:
    """The settings that do not depend on a strength requirement.

    Numbers are in the model's units, unless they are text with a unit.

    Attributes:
        air: The air content, such as 0.04 or "4%". The default is 2%, or the exposure class's.
        limits: Bounds by name: `{"cement": (200, None), "water_binder.max": 0.45}`.
        fixed: Values of inputs that the search must not vary, by name.
        materials: A table of carbon factors, prices, specific gravities and roles.
        objective: "carbon" or "cost".
        level: The coverage of the prediction intervals.
        properties: Models of other properties, such as slump.
        exposure: One or more exposure classes, such as "XC4".
        exposure_rules: A table of exposure classes that replaces the built-in one.
        either: Materials of which a mix may contain at most one.
        least_dose: By material, the minimum content of a mix that contains it.
        units: "si" or "us", the units of all results. The default is the model's.
    """

    air: Quantity | None = None
    limits: Mapping[str, Bounds] = field(default_factory=dict)
    fixed: Mapping[str, Quantity] = field(default_factory=dict)
    materials: TableSource | None = None
    objective: str = "carbon"
    level: float = DEFAULT_LEVEL
    properties: PropertySources | None = None
    exposure: str | Sequence[str] | None = None
    exposure_rules: TableSource | None = None
    either: Sequence[str] | None = None
    least_dose: Mapping[str, Quantity] = field(default_factory=dict)
    units: str | None = None


@dataclass
class Specification(SearchSettings, MixSettings):
    """All settings of a design: those below, and those of `MixSettings` and `SearchSettings`.

    Attributes:
        strength: The specified strength, or one for each age.
        age: The age of each strength, in days unless it has a unit.
        code: "aci", "en", or "none" to take `strength` as the mean. The default is "en" with an EN
            exposure class, and otherwise "aci".
        deviation: The plant's standard deviation of strength between batches.
        tests: The number of tests behind `deviation`. The default is a full record.
        specimen: "cube" or "cylinder", the kind of specimen in the training table.
        widen: How far a mix may exceed each reference range, as a fraction of its width, or "all".
        proposals: The maximum number of mixes to propose.
        today: The current mix, from which the design proposes steps.
    """

    strength: Quantity | Sequence[Quantity]
    age: Quantity | Sequence[Quantity] = DEFAULT_AGE_DAYS
    code: str | None = None
    deviation: Quantity | None = None
    tests: int | None = None
    specimen: str | None = None
    widen: Quantity = 0
    proposals: int = 5
    today: CurrentMixSource | None = None
