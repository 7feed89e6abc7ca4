from .components import EnsembleComponent as EnsembleComponent
from .components import predict_weighted_sum as predict_weighted_sum

DEFAULT_LEVEL: float
