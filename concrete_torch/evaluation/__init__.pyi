from .cross_validation import EvaluationPlan as EvaluationPlan
from .cross_validation import ModelEntry as ModelEntry
from .cross_validation import evaluate_models as evaluate_models
from .results import Evaluation as Evaluation
from .results import ModelResult as ModelResult
from .splits import EvaluationProtocol as EvaluationProtocol
from .splits import Split as Split
from .splits import build_cross_validation_protocol as build_cross_validation_protocol
