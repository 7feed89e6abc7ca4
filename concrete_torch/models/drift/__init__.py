"""The level of the results over time, so that a model predicts for the latest materials."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
