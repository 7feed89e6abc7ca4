from .folds import assign_folds as assign_folds
from .mixes import find_mixes as find_mixes
from .mixes import merge_groups as merge_groups
