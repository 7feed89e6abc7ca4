from .explanation import Explanation as Explanation
from .explanation import explain_model as explain_model
from .partial_dependence import compute_partial_dependence as compute_partial_dependence
from .sensitivity import compute_pawn_indices as compute_pawn_indices
from .shapley import compute_shapley_values as compute_shapley_values
