from .fitting import SourceTable as SourceTable
from .fitting import fit_prior as fit_prior
from .model import Prior as Prior
from .model import PriorInputs as PriorInputs
from .selection import build_source_table as build_source_table
from .selection import select_prior as select_prior
