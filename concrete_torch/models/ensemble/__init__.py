"""The stacked ensemble: the fitted model, and the fitting and weighting of its base models."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
