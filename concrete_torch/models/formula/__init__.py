"""Explicit formulas: their representation, their notation and their fitting to a table."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
