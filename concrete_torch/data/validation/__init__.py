"""Validation of rows: physical bounds, contradictions, and values that deserve a check."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
