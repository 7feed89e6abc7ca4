from .proposals import Design as Design
from .proposals import Step as Step
from .recommendation import Recommendation as Recommendation
from .recommendation import build_recommendation as build_recommendation
from .savings import compute_savings as compute_savings
from .savings import evaluate_training_mixes as evaluate_training_mixes
from .summary import DesignSummary as DesignSummary
from .summary import summarize_design as summarize_design
