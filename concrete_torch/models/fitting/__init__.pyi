from .cache import FitCache as FitCache
from .callback import FitCallback as FitCallback
from .row_limits import RowLimits as RowLimits
from .training_set import TrainingSet as TrainingSet
