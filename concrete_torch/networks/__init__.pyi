from .lm import LMProgress as LMProgress
from .lm import fit_lm as fit_lm
from .results import LMResult as LMResult
from .results import WeightSearchResult as WeightSearchResult
from .stack import Networks as Networks
from .weight_search import search_weights as search_weights
