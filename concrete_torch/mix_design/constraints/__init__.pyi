from .base import CandidateMixes as CandidateMixes
from .base import Constraint as Constraint
from .base import ConstraintKind as ConstraintKind
from .base import compute_total_violation as compute_total_violation
from .limits import Limit as Limit
