"""Regression models, with one subpackage for each concept.

`ensemble` combines the base models in `gaussian_process`, `neural` and `trees`. `fitting` holds
their shared training inputs, and `uncertainty` their prediction intervals. Modules that predict
import neither scikit-learn nor scipy, so that the `predict` command starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The default coverage probability of a prediction interval.
DEFAULT_LEVEL = 0.9
