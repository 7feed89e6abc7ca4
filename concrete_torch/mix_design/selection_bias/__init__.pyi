from .allowance import Allowance as Allowance
from .estimation import correct_selection_bias as correct_selection_bias
from .estimation import estimate_bias_factor as estimate_bias_factor
