from .fitting import fit_forest as fit_forest
from .fitting import flatten_trees as flatten_trees
from .model import Forest as Forest
