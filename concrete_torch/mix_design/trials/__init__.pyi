from .results import Purpose as Purpose
from .settings import TrialSettings as TrialSettings
from .suggestion import suggest_trials as suggest_trials
