"""Conformal prediction intervals, and the distance from the training data that scales them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
