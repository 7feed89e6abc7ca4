from .calibration import Calibration as Calibration
from .domain import Domain as Domain
