"""The settings of `suggest`. This module imports no torch, so that `--help` is fast."""

from dataclasses import dataclass, field
from typing import Any

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.mix_design.trials.settings import TrialSettings


@dataclass
class SuggestSettings(TrialSettings):
    """The settings of `suggest`: `TrialSettings`, and where to read and write.

    Attributes:
        run: The run directory or model file of the strength model, or None for a first round.
        device: The device on which to predict.
        out: The output directory. The default is a new directory under runs/.
        overwrite: Whether to replace a round in `out`.
    """

    # OmegaConf cannot validate the union types of these fields, so the mix_design parsers do.
    strength: Any = None
    age: Any = DEFAULT_AGE_DAYS
    step: Any = None
    air: Any = None
    either: Any = None
    exposure: Any = None
    pending: Any = None
    limits: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    least_dose: dict[str, Any] = field(default_factory=dict)
    # On a command line, tables and models are paths.
    ranges: str | None = None
    candidates: str | None = None
    materials: str | None = None
    exposure_rules: str | None = None
    properties: list[str] = field(default_factory=list)

    run: str | None = None
    device: str = "auto"
    out: str | None = None
    overwrite: bool = False
