from .least_squares import FactorTable as FactorTable
from .least_squares import FormulaFits as FormulaFits
from .least_squares import FormulaFitter as FormulaFitter
from .least_squares import Penalties as Penalties
from .search import eliminate_terms as eliminate_terms
from .search import search_formulas as search_formulas
