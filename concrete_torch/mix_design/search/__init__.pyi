from .optimization import SearchResult as SearchResult
from .optimization import search_mixes as search_mixes
from .pareto import ParetoFront as ParetoFront
from .pareto import find_pareto_front as find_pareto_front
from .space import MixSpace as MixSpace
from .steps import Step as Step
