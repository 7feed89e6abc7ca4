from .estimators.strength import StrengthRegressor as StrengthRegressor
from .mix_design.design import propose_mixes as propose_mixes
from .mix_design.trials.suggestion import suggest_trials as suggest_trials
from .models.ensemble.model import load as load
from .networks.lm import fit_lm as fit_lm
from .networks.weight_search import search_weights as search_weights
from .optimizers.loop import minimize as minimize
from .runtime.process import tune_process as tune_process

__version__: str
