from .analysis import DriftAnalysis as DriftAnalysis
from .analysis import analyze_drift as analyze_drift
from .change_points import Shift as Shift
from .change_points import find_shifts as find_shifts
