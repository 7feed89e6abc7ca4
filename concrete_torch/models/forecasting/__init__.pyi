from .forecast import EarlyResults as EarlyResults
from .forecast import Forecast as Forecast
from .forecast import compute_forecast as compute_forecast
