from .model import Prediction as Prediction
from .model import StrengthModel as StrengthModel
from .model import load as load
from .stacking import solve_stacking_weights as solve_stacking_weights
