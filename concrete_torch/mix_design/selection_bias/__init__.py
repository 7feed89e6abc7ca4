"""Estimation and correction of the bias that arises when a search selects the best prediction."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
