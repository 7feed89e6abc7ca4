from .analysis import SweepAnalysis as SweepAnalysis
from .analysis import analyze_sweep as analyze_sweep
from .configurations import Configuration as Configuration
from .configurations import SweepMetric as SweepMetric
from .records import ConvergenceCurve as ConvergenceCurve
from .records import SweepRun as SweepRun
