from .codes import DesignCode as DesignCode
from .codes import Standard as Standard
from .display_units import DisplayUnits as DisplayUnits
from .settings import MixSettings as MixSettings
from .settings import SearchBudget as SearchBudget
from .settings import SearchSettings as SearchSettings
from .settings import Specification as Specification
from .strength import StrengthRequirement as StrengthRequirement
