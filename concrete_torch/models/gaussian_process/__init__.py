"""Exact Gaussian process inference, and the ensemble's Gaussian process."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
